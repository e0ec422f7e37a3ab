"""Find the printed label of a value: the words before it or above it, and the heading of its block."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from ..notation.currencies import find_currencies
from .document import Line, Span
from .glossary import OWN_WORD, concepts_in, is_general, is_specific

PARTIES = ("seller", "customer")
MAX_LABEL_WORDS = 7
MAX_HEADER_WORDS = 5
MIN_SENTENCE_WORDS = 9
MAX_TABLE_ROWS = 12  # A header is looked for this far above a value.
MAX_BLOCK_LINES = 7
MAX_GAP = 3.0  # In line heights. A wider gap ends a block.
_SHORT_HEADINGS = {"customer": "to|an|à|aan|para|for", "seller": "from|von|de|van|da"}
_SALUTATION = re.compile(
    r"(Herrn?|Frau|Familie|Mrs?|Ms|Miss|Mme|Monsieur|Madame|Sra?|Exm[oa]|Sig|Dhr|Mevr|De heer)\b\.?(?: |$)"
)
_VALUE = re.compile(r"\d(?:[^\s:]*\d)?|\s{2}")  # A label ends at a number, or at the end of its cell.


@dataclass(frozen=True, slots=True)
class Label:
    concepts: tuple[str, ...] = ()
    is_adjacent: bool = True  # No other value stands between it and its own.


def label_of(span: Span, wanted: Collection[str] = (), *, prefer_header: bool = False) -> Label:
    """Return the nearest label that says something: one with a known concept, or with one of the `wanted` ones."""
    nearest, *further = list(_labels_before(span)) or [Label()]
    is_in_phrase = (
        nearest.concepts and nearest.is_adjacent and not any(cell.start == span.start for cell in span.line.cells)
    )
    header = Label() if is_in_phrase and not prefer_header else header_of(span, may_skip_values=prefer_header)
    choices = [header, nearest] if prefer_header else [nearest, header]
    if not nearest.is_adjacent and not prefer_header:
        choices.reverse()
    telling = (
        label
        for label in (*choices, *further)
        if any(concept in wanted or not concept.startswith(OWN_WORD) for concept in label.concepts)
    )
    return next(telling, nearest)


def best_label_clues(span: Span, wanted: Collection[str]) -> dict[str, float]:
    """Words in the value's own cell are its label. Otherwise it may be on the left, above or on the right."""
    line, nearest = span.line, next(_labels_before(span), Label())
    *_, cell = (cell for cell in line.cells if cell.start <= span.start)
    labels = [label_of(span, wanted)]
    if cell.start == span.start and not line.text[: span.start].rstrip().endswith(":"):
        labels.append(header_of(span, may_skip_values=False))
        rest = line.text[span.end :]
        if (
            span == cell
            and cell in line.cells[-2:-1]
            and not re.search(r"[\d:]", rest)
            and not any(c[0] != OWN_WORD for c in nearest.concepts)
        ):
            labels.append(Label(_concepts(rest)))
    labels = [label if label.is_adjacent else Label() for label in labels]
    clues = [label_clues(wanted, label) for label in labels]
    return max(clues, key=lambda found: 0 if found["other label"] else found["label"])


def label_clues(wanted: Collection[str], label: Label) -> dict[str, float]:
    """Compare a label's concepts with those of a field."""
    weights = {concept: 0.4 if is_general(concept) else 0.7 if concept == "document" else 1.0 for concept in wanted}
    shared = set(label.concepts) & set(weights)
    qualifiers = [concept for concept in wanted if not is_general(concept) and concept != "document"]
    is_qualified = bool(set(qualifiers) & shared)
    others = [concept for concept in label.concepts if concept not in weights and concept != "document"]
    has_other = any(map(is_specific, others))
    lacks_qualifier = bool(qualifiers) and not is_qualified
    return {
        "label": sum(weights[concept] for concept in shared) / (sum(weights.values()) or 1),
        "other label": has_other and not is_qualified,
        "mixed label": has_other and is_qualified,
        "wordy label": min(sum(concept.startswith(OWN_WORD) for concept in others), 3) / 3,
        "distant label": not label.is_adjacent,
        "qualifier missing": lacks_qualifier and any(map(is_specific, qualifiers)),
        "own word missing": lacks_qualifier and not any(map(is_specific, qualifiers)),
    }


def party_of(span: Span, ends_block: Callable[[str], bool] = lambda text: False) -> str | None:
    """Return "seller" or "customer" if the span stands after or under a heading such as "Bill to"."""
    line = span.line
    before = [Span(line, cell.start, min(cell.end, span.start)) for cell in line.cells if cell.start < span.start]
    own = _heading_party(before[-1].text) if before else None
    phrase_start = before[-1].start if before and before[-1].end >= span.start - 1 else span.start
    if own == "customer" or _SALUTATION.match(line.text, phrase_start):
        return "customer"
    # In a form, the heading stands above the labels and not above the values.
    column = before[-1] if before and before[-1].text.endswith(":") else span
    place = column.place
    for cell in islice(cells_in_column(column, -1), MAX_BLOCK_LINES):
        if ends_block(cell.text):
            break
        if abs(cell.place.left - place.left) < 4 * place.height or cell.place.shared_width(span.place) > 0:
            heading = cell.text.partition(":")[0]
            if party := _heading_party(heading):
                return party
    return own


def cells_in_column(span: Span, step: int) -> Iterator[Span]:
    """Yield the cells under the span, or for a step of -1 above it, until a wide gap ends the block."""
    last = place = span.place
    for line in span.line.neighbours(step):
        if max(line.place.top - last.bottom, last.top - line.place.bottom) > MAX_GAP * place.height:
            return
        cell = max(line.cells, key=lambda cell: cell.place.shared_width(place))
        if cell.place.shared_width(place) > 0:
            yield cell
            last = cell.place


def _heading_party(text: str) -> str | None:
    for party, words in _SHORT_HEADINGS.items():
        if re.fullmatch(rf"({words})\s*:?", text, re.IGNORECASE):
            return party
    if _SALUTATION.match(text):
        return "customer"
    concepts = concepts_in(text)
    if concepts == ("customer",):  # The customer's number often stands above their name.
        return "customer"
    is_heading = not re.search(r"\d", text) and not any(
        c.startswith(OWN_WORD) or c in ("number", "staff") for c in concepts
    )
    return next((party for party in PARTIES[::-1] if party in concepts), None) if is_heading else None


def _labels_before(span: Span) -> Iterator[Label]:
    """Yield the stretches of words to the left of the span, nearest first."""
    text = span.line.text[: span.start]
    for currency in find_currencies(span.line.text):
        text = text[: currency.start] + " " * len(text[currency.start : currency.end]) + text[currency.end :]
    edges = [0, *(edge for found in _VALUE.finditer(text) for edge in found.span()), len(text)]
    stretches = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if _concepts(text[start:end])]
    for index, (start, end) in reversed(list(enumerate(stretches))[-3:]):
        concepts = _concepts(text[start:end])
        first = start
        for earlier_start, earlier_end in reversed(stretches[:index]):
            # In "Order 12 of 3 May" and "Total with 7% tax", the words before the number still belong to the label.
            is_fragment = all(map(is_general, concepts)) and ":" not in text[first:end]
            is_same_cell = "  " not in span.line.text[earlier_end:first]
            if not (is_same_cell and (is_fragment or text[first] == "%" or text[first : first + 2] == " %")):
                break
            concepts, first = _concepts(text[earlier_start:earlier_end]) + concepts, earlier_start
        skipped = re.sub(r"[\d.,]+ ?%", "", text[end:])
        yield Label(concepts, is_adjacent=not re.search(r"\d", skipped))


def header_of(span: Span, *, may_skip_values: bool) -> Label:
    """Return the label above the span. In a table, other values may stand between."""
    for cell in islice(cells_in_column(span, -1), MAX_TABLE_ROWS if may_skip_values else 1):
        next_cell = next((other for other in cell.line.cells if other.start > cell.start), cell)
        prices = _count_prices(cell.line, cell.start, next_cell.end)  # Those would be the values that it names.
        if not prices and not re.search(r"\d{2}", re.sub(r"[\d.,]+ ?%", "", cell.text)) and _concepts(cell.text):
            return Label(_concepts(cell.text) if len(cell.words) <= MAX_HEADER_WORDS else ())
        if prices and _count_prices(cell.line) != _count_prices(span.line):  # It is a row of another table.
            break
    above = next(span.line.neighbours(-1), None)
    if above and len(above.cells) == len(span.line.cells) == 1 and span.text == span.line.text:
        is_label = len(above.words) <= MAX_HEADER_WORDS and not re.search(r"\d{2}", above.text)
        return Label(_concepts(above.text) if is_label else ())
    return Label()


def _count_prices(line: Line, start: int = 0, end: float = math.inf) -> int:
    return sum(start <= one.start < end and one.decimals == 2 and not one.is_percent for one in line.amounts)


def _concepts(text: str) -> tuple[str, ...]:
    return concepts_in(" ".join(text.split()[-MAX_LABEL_WORDS:]))
