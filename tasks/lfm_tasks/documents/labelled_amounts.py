"""Pair each amount in a line with its label."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..notation.amounts import Amount
from .document import Line, Span
from .glossary import concepts_in
from .labels import MIN_SENTENCE_WORDS, Label, label_of
from .roles import TOTALS, role_of


@dataclass(frozen=True, slots=True)
class LabelledAmount:
    amount: Amount
    span: Span
    label: Label
    role: str | None
    is_in_table: bool
    is_in_sentence: bool
    is_last: bool  # No other sum of money follows it under the same label.

    @property
    def is_sum(self) -> bool:
        """Whether it stands by itself right after a word such as "Total"."""
        return self.role in TOTALS and self.label.is_adjacent and self.span.end == len(self.span.line.text)


def looks_like_money(amount: Amount) -> bool:
    return not amount.is_percent and (amount.decimals in (2, 3) or bool(amount.currency))


def labelled_amounts(line: Line, is_in_table: bool) -> Iterator[LabelledAmount]:
    money = [amount for amount in line.amounts if looks_like_money(amount)]
    spans = [Span(line, amount.start, amount.end) for amount in line.amounts]
    labels = [label_of(span, prefer_header=len(money) > 1 and _has_bare_neighbour(span, money)) for span in spans]
    for index, (amount, span, label) in enumerate(zip(line.amounts, spans, labels, strict=True)):
        cell = next(cell for cell in line.cells if cell.end > amount.start)
        later = zip(line.amounts[index + 1 :], labels[index + 1 :], strict=True)
        is_last = not any(other in money and theirs.concepts == label.concepts for other, theirs in later)
        # A suggested tip comes with the total that it would give.
        is_in_sentence = len(cell.text.split()) >= MIN_SENTENCE_WORDS or (
            len(money) > 1 and "tip" in concepts_in(line.text)
        )
        yield LabelledAmount(amount, span, label, role_of(label.concepts), is_in_table, is_in_sentence, is_last)


def _has_bare_neighbour(span: Span, money: list[Amount]) -> bool:
    """Whether another amount stands beside it with no label between, as in the row of a table."""
    gaps = (
        span.line.text[min(span.end, other.end) : max(span.start, other.start)]
        for other in money
        if other.start != span.start
    )
    return any(not re.search(r"[^\W\d]{2}", gap) for gap in gaps)
