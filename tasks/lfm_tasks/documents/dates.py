"""The dates and times that a field might mean."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .candidates import Candidate
from .document import Line, Span
from .glossary import concepts_in, is_general
from .labels import MIN_SENTENCE_WORDS, Label, best_label_clues, label_clues
from .subject import Kind, Subject
from .values import values_in


def date_candidates(lines: Sequence[Line], subject: Subject, kind: Kind, table: set[int]) -> Iterator[Candidate]:
    """A text field gets the date as it is printed. `table` has the indices of the lines of items."""
    wanted = [*subject.wanted, "time" if kind == "time" else "date"]
    is_own_date = all(is_general(concept) or concept == "document" for concept in wanted)
    wanted = list(dict.fromkeys([*wanted, *["document"] * is_own_date]))
    found = [one for line in lines for one in values_in(Span(line, 0, len(line.text)), kind)]
    for index, printed in enumerate(found):
        [span] = printed.spans
        cell = next(cell for cell in span.line.cells if cell.end > span.start)
        clues = best_label_clues(span, wanted)
        if "due" in wanted and "due" in concepts_in(_sentence_around(span, cell)):
            clues = label_clues(wanted, Label(("due",)))  # Terms of payment are often a sentence.
        clues |= {
            "date": 1,
            "own date": is_own_date,
            "in the table": span.line.index in table,
            "earlier of several": "due" in wanted and "discount" in concepts_in(cell.text) and _has_later(span),
            "first date": index == 0 and is_own_date,
            "with a time": is_own_date and any(date.time for date in span.line.dates),
            "in a list of dates": is_own_date and len(span.line.dates) > 1 and cell.text != span.text,
            "in a sentence": is_own_date and len(cell.text.split()) >= MIN_SENTENCE_WORDS,
            "later page": is_own_date and span.line.page != lines[0].page,
        }
        yield Candidate(replace(printed, value=span.text) if subject.kind == "text" else printed, clues)


def _sentence_around(span: Span, cell: Span) -> str:
    """Return the words of the date's sentence, up to the next number. In German, the verb comes after the date."""
    text = span.line.text
    before = re.split(r"(?<=[a-z]{4})\. ", text[cell.start : span.start])[-1]
    after = text[span.end : cell.end]
    return before + " " + ("" if ":" in after else re.split(r"[\d.]", after)[0])


def _has_later(span: Span) -> bool:
    """Paying by the earlier of two dates earns a discount, and the later one is when the bill is due."""
    return max(span.line.dates, key=lambda one: one.date).start != span.start
