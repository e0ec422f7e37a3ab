"""A table's header: its headings, what each column holds, and which words lie under each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice

from ...media.words import Box, enclosing
from ..document import Line, Span
from ..glossary import OWN_WORD, concepts_in, plain_words

MAX_HEADING_WORDS = 6
MAX_CELL_WORDS = 10  # A cell may hold several headings.
MAX_EXTRA_LINES = 3  # A header may have this many more lines, above and below its main one.


@dataclass(frozen=True, slots=True)
class Heading:
    text: str
    place: Box
    role: str | None


@dataclass(frozen=True, slots=True)
class Header:
    headings: tuple[Heading, ...]
    lines: tuple[Line, ...]

    @property
    def roles(self) -> list[str | None]:
        return [heading.role for heading in self.headings]

    def column_of(self, span: Span) -> int:
        """The index of the heading that overlaps the span most, or is nearest to it."""
        place = span.place
        return max(range(len(self.headings)), key=lambda index: self.headings[index].place.shared_width(place))

    def role_at(self, span: Span) -> str | None:
        return self.headings[self.column_of(span)].role

    def is_under(self, role: str, span: Span) -> bool:
        heading = self.headings[self.column_of(span)]
        return heading.role == role and heading.place.shared_width(span.place) > 0

    def number_under(self, role: str, line: Line) -> Span | None:
        """The line's number in a column, unless it is only the end of a long name."""
        starts = {cell.start for cell in line.cells}
        for span in (Span(line, one.start, one.end) for one in line.amounts if not one.is_percent):
            if self.role_at(span) == role if span.start in starts else self.is_under(role, span):
                return span
        return None

    def split(self, line: Line) -> dict[int, Span]:
        """Return the line's text in each column. A cell that runs under several headings is divided among them."""
        pieces: list[Span] = []
        for cell in line.cells:
            place = cell.place
            covered = sum(heading.place.shared_width(place) > 0 for heading in self.headings)
            is_prose = len(line.cells) == 1 and not line.amounts
            pieces += _tokens(cell) if covered > 1 and not is_prose else [cell]
        groups = ((column, list(spans)) for column, spans in groupby(pieces, self.column_of))
        return {column: Span(line, spans[0].start, spans[-1].end) for column, spans in groups}


@lru_cache(maxsize=4096)
def column_role(text: str) -> str | None:
    """Say what a column holds, going by its heading or by a field's name."""
    has, words = set(concepts_in(text)), set(plain_words(text))
    if "tax" in has and not has & {"including", "excluding"}:
        return "tax_rate" if "rate" in has or "%" in text else "tax"
    if words & {"credit", "credito"} or {"paid", "in"} <= words:
        return "credit"
    if role := next((role for role in ("discount", "balance", "debit", "credit", "date") if role in has), None):
        return role
    if "rate" in has and "%" in text:
        return "tax_rate"
    if has & {"price", "rate"} or has >= {"unit", "amount"} or words & {"pu", "each"}:
        return "price" if has & {"total", "subtotal"} or words & {"line", "ext", "extended"} else "unit_price"
    if has & {"quantity", "hours"}:
        return "quantity"
    if has & {"amount", "total", "subtotal", "net", "gross"}:
        return "price"
    if has & {"sku", "number"} and not has & {"description", "name"}:
        return "code"
    if has & {"description", "name", "item"} or words & {"service", "services", "title", "label"}:
        return "name"
    return "unit" if "unit" in has else None


def header_at(line: Line) -> Header | None:
    """Read the line as a header, with the lines around it that belong to it. Return None if it can't be one."""
    if (
        len(line.words) < 2
        or any(len(cell.text.split()) > MAX_CELL_WORDS for cell in line.cells)
        or not _is_headings(line)
    ):
        return None
    columns = [[span] for cell in line.cells for span in _headings_in(cell)]
    if len(columns) < 2 or any(len(spans[0].words) > MAX_HEADING_WORDS for spans in columns):
        return None
    lines = [line]
    for other in (*_extra_lines(line, -1), *_extra_lines(line, 1)):
        lines.append(other)
        for cell in other.cells:
            nearest = max(columns, key=lambda spans: spans[0].place.shared_width(cell.place))
            if nearest[0].place.shared_width(cell.place) > 0:
                nearest.append(cell)
            else:
                columns.append([cell])
    headings = []
    for spans in sorted(columns, key=lambda spans: spans[0].place.left):
        text = " ".join(span.text for span in sorted(spans, key=lambda span: span.line.index))
        headings.append(Heading(text, enclosing(span.place for span in spans), column_role(text)))
    return Header(tuple(headings), tuple(sorted(lines, key=lambda line: line.index)))


def _is_headings(line: Line) -> bool:
    return not re.search(r"\d[-.,:/]?\d(?![\d.,]* ?%)|: ?\w.*: ?\w|(^|  )\d(  |$)", line.text)


def _extra_lines(line: Line, step: int) -> Iterator[Line]:
    """Yield the neighbours that continue the headings, such as "net" under "Price"."""
    for other in islice(line.neighbours(step), MAX_EXTRA_LINES):
        gap = max(other.place.top - line.place.bottom, line.place.top - other.place.bottom)
        if gap > 0.7 * line.place.height or re.search(r"\d|:", other.text):
            return
        unknown = [cell for cell in other.cells if any(one.startswith(OWN_WORD) for one in concepts_in(cell.text))]
        names = [cell for cell in unknown if cell.text[0].isupper() or len(cell.words) > 2]
        if len(names) > len(other.cells) / 3:
            return
        yield (line := other)


def _headings_in(cell: Span) -> list[Span]:
    """Headings that are printed close together, such as "Qty Price", come as one cell."""
    headings: list[Span] = []
    for word in _tokens(cell):
        if headings and not _starts_heading(headings[-1].text, word.text):
            word = Span(cell.line, headings.pop().start, word.end)
        headings.append(word)
    return headings


def _starts_heading(before: str, word: str) -> bool:
    first, second = column_role(before), column_role(word)
    if not first or not second or first == second or {"including", "excluding"} & set(concepts_in(before)):
        return False
    if "quantity" in (first, second) and first != "price":
        return True
    both = concepts_in(f"{before} {word}")
    if "tax" in (first, second):  # "VAT rate" and "VAT amount" are single headings.
        return "price" in both or "subtotal" in both
    return first == "unit_price" and "amount" in concepts_in(word)


def _tokens(cell: Span) -> Sequence[Span]:
    """Split a cell into words, keeping each amount and date whole."""
    line = cell.line
    wholes = [(one.start, one.end) for one in line.amounts] + [(one.start, one.time_end) for one in line.dates]
    tokens: list[Span] = []
    for start, word in line.words:
        if cell.start <= start < cell.end:
            is_joined = tokens and any(first < start < last for first, last in wholes)
            tokens.append(Span(line, tokens.pop().start if is_joined else start, start + len(word.text)))
    return tokens
