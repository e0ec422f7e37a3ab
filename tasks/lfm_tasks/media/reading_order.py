"""A page's words as text, in the order in which a person reads them."""

from .words import PageWords


def reading_order(words: PageWords) -> str:
    return "\n".join(row.text for row in words)
