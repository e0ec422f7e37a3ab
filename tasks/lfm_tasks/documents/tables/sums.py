"""Tell the lines that sum up or settle a bill from the lines that it lists."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import permutations
from typing import Literal

from ...notation.amounts import Amount
from ..document import Line
from ..glossary import OWN_WORD, concepts_in
from ..roles import PAYMENTS, TOTALS, role_of

CENT = Decimal("0.01")
LINES_BELOW = 40  # A table's sum is looked for in this many lines after it.
SUMS = (*TOTALS, "subtotal", "net")
_CLOSING = (*SUMS, *PAYMENTS, "tax", "change", "balance", "rounding", "tip")
_CLOSING_ALONE = ("amount", "quantity", "points")  # Beside other words they are part of a name, as in "Pens, 5 pcs".

LineKind = Literal["item", "adjustment", "doubtful", "closing", "aside"]


def kind_of_line(line: Line) -> LineKind:
    """Say what a line's words make of its amount. "Gift card" is doubtful, since it may be bought or paid with."""
    concepts = _concepts(line)
    role, own_words = role_of(concepts), sum(concept.startswith(OWN_WORD) for concept in concepts)
    if role == "carried" or re.match(r"(?i)(report|transport|vortrag)\W*\d", line.text):
        return "aside"
    if role in ("discount", "shipping", "fee"):
        return "aside" if "total" in concepts else "adjustment"
    if role not in _CLOSING:
        is_label = role in _CLOSING_ALONE and ("total" in concepts or not (own_words or len(line.amounts) > 1))
        return "closing" if is_label or concepts == ("included",) else "item"
    has_rate = any("%" in cell.text and "tax" in concepts_in(cell.text) for cell in line.cells)
    is_tax = role == "tax" and own_words <= 2 and (concepts[-1] == "tax" or has_rate)
    is_mostly_label = own_words <= 1 < len({*_CLOSING, "including", "excluding"} & set(concepts) - set(PAYMENTS))
    return "closing" if is_tax or is_mostly_label or role == "subtotal" or not own_words else "doubtful"


def is_sum(line: Line) -> bool:
    return role_of(_concepts(line)) in SUMS


def _concepts(line: Line) -> tuple[str, ...]:
    """Currencies and masked card numbers say nothing about a label."""
    text = line.text
    for amount in line.amounts:
        text = text[: amount.start].ljust(amount.end) + text[amount.end :]
    return concepts_in(re.sub(r"\b(EUR|USD|GBP|CHF)\b|[xX*]{3,}", " ", text))


def is_printed_below(total: Decimal, last: Line) -> bool:
    lines = last.document.lines[last.index + 1 : last.index + 1 + LINES_BELOW]
    return any(abs(amount.value) == abs(total) and not amount.is_percent for line in lines for amount in line.amounts)


def factors(price: Decimal, amounts: list[Amount]) -> Iterator[tuple[Amount, Amount]]:
    """Yield each quantity and unit price that give the price, perhaps after a discount that is printed too."""
    numbers = [amount for amount in amounts if not amount.is_percent][-6:]
    for first, second in permutations(numbers, 2):
        full = abs(first.value * second.value)
        others = [abs(amount.value) for amount in amounts if amount.start > max(first.start, second.start)]
        results = [full, *(full - other for other in others), *(full * (1 - other / 100) for other in others)]
        if price and any(abs(result - abs(price)) <= CENT for result in results):
            yield first, second
