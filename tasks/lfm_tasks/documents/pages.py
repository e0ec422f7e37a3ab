"""Find the pages of a long document that are worth searching for its single values."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from .document import Line
from .glossary import OWN_WORD, concepts_in, is_general
from .labels import MAX_HEADER_WORDS
from .roles import TOTALS, role_of, wanted_role
from .subject import Subject

MAX_UNFILTERED_PAGES = 6
PAGES_PER_FIELD = 2  # From each end of those that suit the field best.


def lines_that_matter(lines: Sequence[Line], subjects: Iterable[Subject], table: set[int]) -> list[Line]:
    """Keep the first pages, the last, the end of the `table` of items, and those whose labels suit a field."""
    pages = {number: list(group) for number, group in groupby(lines, lambda line: line.page)}
    if len(numbers := list(pages)) <= MAX_UNFILTERED_PAGES:
        return list(lines)
    kept = {*numbers[:2], numbers[-1]}
    if table:
        kept.update(numbers[numbers.index(lines[max(table)].page) :][:2])
    labels = {number: _labels(line for line in page if line.index not in table) for number, page in pages.items()}
    texts = {number: " ".join(line.text for line in page).casefold() for number, page in pages.items()}
    for subject in subjects:
        scores = {number: _suitability(subject, labels[number], texts[number]) for number in numbers}
        top = max(scores.values())
        best = [number for number, score in scores.items() if score == top > 0]
        kept.update(best[:PAGES_PER_FIELD], best[-PAGES_PER_FIELD:])
    return [line for line in lines if line.page in kept]


def _labels(lines: Iterable[Line]) -> set[tuple[str, ...]]:
    """The concepts of the short texts that stand before a colon, a number or the end of a cell."""
    texts = (re.split(r"[:\d]", cell)[0] for line in lines for cell in line.text.split("  "))
    return {concepts_in(text) for text in texts if len(text.split()) <= MAX_HEADER_WORDS}


def _suitability(subject: Subject, labels: set[tuple[str, ...]], text: str) -> float:
    if subject.kind in ("number", "integer") and (role := wanted_role(subject)):
        roles = set(map(role_of, labels))
        return (role in roles) + 2 * bool(roles & set(TOTALS)) + len(roles & {"net", "subtotal", "tax"}) / 4
    wanted = subject.wanted
    shared = (sum(0.4 if is_general(concept) else 1 for concept in label if concept in wanted) for label in labels)
    mentions = sum(concept[1:] in text for concept in wanted if concept.startswith(OWN_WORD))
    return max(shared, default=0) + mentions / 2
