"""Find rows by their words. A query has no operators, so quotes and hyphens are text like any other."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from . import rows
from .rows import Row

_ACCENTS = re.compile("[\u0300-\u036f]")
# Documents print these, and keyboards type the plain ones.
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u2010\u2013\u2014\u2212", '\'\'"""----')


def fold(text: str) -> str:
    """Drop the differences that a search ignores: case, accents and the shapes of quotes and dashes."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN_MARKS)


def text_of(row: Row) -> str:
    """The row's file name, its corrected value, that value as it is printed, and the user's own columns."""
    printed = [found["text"] for found in rows.without_corrected_evidence(row)["evidence"].values()]
    typed = [cell for column, cell in row["columns"].items() if column != rows.STATUS]
    return rows.words([row["file"], row["value"], printed, typed])


def matcher(words: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a text has all the words, in any order. A word may be part of a longer one."""
    wanted = fold(" ".join(words)).split()
    return lambda text: all(map(fold(text).__contains__, wanted))


def matching_rows(found: Iterable[Row], words: Sequence[str]) -> list[Row]:
    """Rows that have the words as whole words come first, so that "cat" lists cats before locations."""
    matches = matcher(words)
    whole = [re.compile(rf"(?<![^\W_]){re.escape(word)}s?(?![^\W_])") for word in fold(" ".join(words)).split()]

    def parts_of_words(row: Row) -> int:
        text = fold(text_of(row))
        return sum(not word.search(text) for word in whole)

    return sorted((row for row in found if matches(text_of(row))), key=parts_of_words)
