"""Any other printed text: what stands after a label that suits the field, or what the model quoted."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice

from .candidates import Candidate
from .document import Line, Printed, Span, text_of
from .glossary import concepts_in, is_general
from .labels import Label, cells_in_column, label_clues, party_of
from .subject import Subject

MIN_LIKENESS = 0.75
MAX_WRAPPED_LINES = 5
MAX_SEARCHED_CELLS = 12


def text_candidates(lines: Sequence[Line], subject: Subject) -> Iterator[Candidate]:
    wanted = subject.wanted
    for line in lines:
        for index, cell in enumerate(line.cells):
            title, colon, rest = line.text[cell.start : cell.end].partition(":")
            concepts = concepts_in(title)
            if len(title.split()) > 5 or not set(concepts) & set(wanted):
                continue
            if all(map(is_general, concepts)) and (party := party_of(cell)):
                concepts = (*concepts, party)
            clues = label_clues(wanted, Label(concepts)) | {"text": 1, "after a colon": bool(colon)}
            if rest.strip():
                yield Candidate(_wrapped(Span(line, cell.end - len(rest.lstrip()), cell.end)), clues)
                continue
            beside, below = line.cells[index + 1 : index + 2], list(islice(cells_in_column(cell, 1), 1))
            # A value under its label is a cell for itself, while the label under a label has its own value beside it.
            is_header = bool(beside and below) and not colon and _looks_like_label(beside[0].text, cell.text)
            for value in (*beside, *below):
                is_usual = (value in below) == (is_header or not beside)
                is_label = value.text.endswith(":") or bool(re.match(r"[^\d:]{2,25}: ", value.text))
                yield Candidate(_wrapped(value), clues | {"unusual side": not is_usual, "is a label": is_label})


def snap(lines: Sequence[Line], quoted: str) -> Printed | None:
    """Return the printed words that are most like the quoted text, even across rows. None if nothing is like it."""
    target = _alphanumerics(quoted)
    pairs = {target[start : start + 2] for start in range(len(target) - 1)}

    def shared_pairs(cell: Span) -> int:
        letters = _alphanumerics(cell.text)
        return sum(pair in letters for pair in pairs)

    cells = [cell for line in lines for cell in line.cells]
    best, best_likeness = None, MIN_LIKENESS
    for cell in sorted(cells, key=shared_pairs, reverse=True)[:MAX_SEARCHED_CELLS] if pairs else ():
        above = reversed(list(islice(cells_in_column(cell, -1), MAX_WRAPPED_LINES)))
        for block in ([*above, cell, *islice(cells_in_column(cell, 1), MAX_WRAPPED_LINES)], cell.line.cells):
            for words in _runs_of_words(block, target):
                likeness = likeness_of(text_of(words), quoted)
                if likeness > best_likeness:
                    best, best_likeness = words, likeness
    return Printed(text_of(best).strip(" ,;:"), _joined(best)) if best else None


def likeness_of(text: str, other: str) -> float:
    """From 0 to 1, by letters and digits alone."""
    return SequenceMatcher(None, _alphanumerics(text), _alphanumerics(other), autojunk=False).ratio()


def _runs_of_words(block: list[Span], target: str) -> Iterator[list[Span]]:
    """Yield the runs that start and end near the place where the block's letters match the target's."""
    words = [
        Span(cell.line, cell.start + found.start(), cell.start + found.end())
        for cell in block
        for found in re.finditer(r"[^\s:]+:?", cell.line.text[cell.start : cell.end])
    ]
    owners = [index for index, word in enumerate(words) for _ in _alphanumerics(word.text)]
    match = SequenceMatcher(None, _alphanumerics(text_of(words)), target, autojunk=False).find_longest_match()
    if match.size:
        start = match.a - match.b
        first, last = (owners[max(0, min(at, len(owners) - 1))] for at in (start, start + len(target) - 1))
        for begin in (first, first + 1, max(first - 1, 0)):
            yield from filter(None, (words[begin:end] for end in (last + 1, last, last + 2)))


def _joined(words: list[Span]) -> tuple[Span, ...]:
    """Make one span for each line."""
    starts = {word.line: word.start for word in reversed(words)}
    return tuple({word.line: Span(word.line, starts[word.line], word.end) for word in words}.values())


def _wrapped(value: Span) -> Printed:
    """Add the lines that continue a value: they start right under it, and have no label of their own."""
    height = value.place.height
    spans = [value]

    def continues(cell: Span) -> bool:
        is_aligned = abs(cell.place.left - value.place.left) < height
        is_close = cell.place.top - spans[-1].place.bottom < 0.6 * height
        has_label = ":" in cell.text or (cell != cell.line.cells[0] and value != value.line.cells[0])
        return is_aligned and is_close and not has_label and len(spans[-1].text) > 20

    for cell in islice(cells_in_column(value, 1), MAX_WRAPPED_LINES):
        if not continues(cell):
            break
        spans.append(cell)
    return Printed(text_of(spans), tuple(spans))


def _looks_like_label(text: str, label: str) -> bool:
    """Labels in one row have no digits, and are all in capitals or all not."""
    has_concept = any(concept[0].isalpha() for concept in concepts_in(text))
    return not re.search(r"\d", text) and (has_concept or (text.isupper() and label.isupper()))


def _alphanumerics(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
