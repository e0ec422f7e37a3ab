"""Find the lines of a bill that carry the prices of what was bought."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import accumulate, islice

from ...notation.amounts import Amount
from ..document import Document, Line, Span
from ..glossary import concepts_in
from .header import Header, header_at
from .sums import LineKind, factors, is_printed_below, is_sum, kind_of_line

MAX_EXTRAS = Decimal("1.3")  # Tax and charges raise a total to at most this many times the sum of the prices.
MAX_EXTRA_LINES = 3
MAX_TABLES = 8  # A table in several parts is looked for from each of the first few runs.
MAX_SECTIONS = 12
MIN_PROSE_WORDS = 13
_AFTER_PRICE = re.compile(r"(\s*(\S{1,2}|[A-Z]{3}|\d+([.,]\d+)? ?%)(?!\S)){0,3}\s*")  # Such as a tax code.
TIMES = r"(?:(?<![^\W\d])[xX](?![^\W\d])|[\u00d7@*à])"


@dataclass(frozen=True, slots=True)
class Entry:
    """A line with a price. `is_product` is whether its own quantity and unit price give that price."""

    line: Line
    price: Amount
    header: Header | None
    label: LineKind
    is_product: bool

    @property
    def span(self) -> Span:
        return Span(self.line, self.price.start, self.price.end)


@dataclass(slots=True)
class Purchases:
    """Entries that follow one another. `closing` is the line that ended them, such as a subtotal."""

    entries: list[Entry] = field(default_factory=list)
    header: Header | None = None
    closing: Line | None = None
    parts_add_up: bool = False  # It was joined from sections that each give their subtotal.

    @property
    def total(self) -> Decimal:
        return sum((entry.price.value for entry in self.entries), Decimal(0))

    @property
    def adds_up(self) -> bool:
        """Whether the sum of the prices is printed below them, perhaps only with tax and charges added."""
        total = self.total
        if self.parts_add_up or is_printed_below(total, self.entries[-1].line):
            return True
        for line in (self.closing, *islice(self.closing.neighbours(1), MAX_EXTRA_LINES)) if self.closing else ():
            if not line.amounts or is_sum(line):
                break
            if is_printed_below(total := total + line.amounts[-1].value, line):
                return True
        return False

    @property
    def is_closed_by_sum(self) -> bool:
        return bool(self.closing and is_sum(self.closing))

    @property
    def score(self) -> float:
        """How much the entries look like a bill's purchases."""
        count = len(self.entries)
        products = sum(entry.is_product for entry in self.entries) / count
        items = sum(entry.label == "item" for entry in self.entries)
        signs = 2 * bool(self.header) + self.adds_up * min(count + 0.5, 3) + self.is_closed_by_sum + products
        return signs + math.log(items + 0.5) / 2 if signs or items > 2 else 0


def find_purchases(document: Document) -> Purchases | None:
    """Return the best reading. If the prices under a header give no printed sum, OCR may have garbled the header."""
    has_cents = any(amount.decimals == 2 for line in document.lines for amount in line.amounts)
    readings: list[Purchases] = []
    for use_headers in (True, False):
        runs = [_trimmed(run) for run in _runs(document, use_headers=use_headers, has_cents=has_cents) if run.entries]
        readings += [*runs, *_joined(runs)]
        if any(run.header and run.adds_up for run in readings):
            break
    readings = [run for run in readings if has_cents or run.header or (run.closing and run.adds_up)]
    best = max(readings, key=lambda run: run.score, default=None)
    return best if best and best.score >= 1 else None


def _runs(document: Document, *, use_headers: bool, has_cents: bool) -> Iterator[Purchases]:
    run, header, total = Purchases(), None, Decimal(0)
    for line in document.lines:
        if header and line.index <= header.lines[-1].index:
            continue
        if found := header_at(line):
            priced = _with_price_column(found)
            if priced and run.header and priced.roles == run.header.roles:  # The next page repeats the header.
                header = priced
            elif priced or (len(line.cells) > 2 and sum(map(bool, found.roles)) > 1):
                yield replace(run, closing=line)
                header = priced if use_headers else None
                run, total = Purchases(header=header), Decimal(0)
        elif not _is_prose(line) and line.amounts:
            entry = _entry(line, header, has_cents=has_cents)
            label = entry.label if entry else kind_of_line(line)
            repeats_sum = total and any(amount.value == total for amount in line.amounts)
            is_bare = len(run.entries) > 1 and not re.search(r"[^\W\d]{3}", line.text)
            if entry and _is_row(entry) and not (repeats_sum and is_sum(line)):
                entry = replace(entry, label="item")
            elif label == "aside":
                continue
            elif label == "closing" or (repeats_sum and (is_sum(line) or is_bare)) or _is_among_sums(entry, run):
                if run.entries and (entry or any(amount.decimals == 2 for amount in line.amounts)):
                    yield replace(run, closing=line)
                    run, total = Purchases(), Decimal(0)
                continue
            if entry:
                run.entries.append(entry)
                total += entry.price.value
    yield run


def _is_prose(line: Line) -> bool:
    """Pages of terms and conditions mention many amounts, and reading those is slow."""
    return len(line.cells) == 1 and len(line.words) >= MIN_PROSE_WORDS


def _is_row(entry: Entry) -> bool:
    """A line that fills the table's columns is an item whatever its words, as "VAT return" may be."""
    line, header = entry.line, entry.header
    is_full = header and header.number_under("quantity", line) and line.place.left < header.headings[0].place.right
    return entry.is_product or bool(is_full and not is_sum(line) and entry.label != "aside")


def _is_among_sums(entry: Entry | None, run: Purchases) -> bool:
    """Shipping or a discount is no item where its label is set off to the right, as those of the sums are."""
    if not entry or not run.entries or entry.label != "adjustment":
        return False
    name = max(run.entries[-1].line.cells, key=lambda cell: sum(map(str.isalpha, cell.text))).place
    return entry.line.place.left > name.left + 6 * name.height


def _with_price_column(header: Header) -> Header | None:
    """Return the header with the role "price" on just the column of line amounts, or None if it lists no purchases."""
    roles = header.roles
    kinds = {"name", "quantity", "unit_price", "price", "debit"} & set(roles)
    if len(kinds) < 2 or kinds == {"name", "quantity"}:
        return None
    amounts = [index for index, role in enumerate(roles) if role in ("price", "debit")]
    start = max((index for index, role in enumerate(roles) if role in ("unit_price", "discount")), default=-1)
    if amounts:  # A net amount comes right after the unit price, and before the tax and the gross amount.
        column = next((index for index in amounts if index > start >= 0), amounts[-1])
    else:
        column = max(index for index, role in enumerate(roles) if role == "unit_price")
        column += roles[column + 1 : column + 2] == [None] and "quantity" in roles
    others = [replace(heading, role="amount") if heading.role == "price" else heading for heading in header.headings]
    others[column] = replace(others[column], role="price")
    return replace(header, headings=tuple(others))


def _entry(line: Line, header: Header | None, *, has_cents: bool) -> Entry | None:
    numbers = [amount for amount in line.amounts if not amount.is_percent]
    if header:
        numbers = [one for one in numbers if header.role_at(Span(line, one.start, one.end)) == "price"]
    cells = {(cell.start, cell.end) for cell in line.cells}
    is_whole_allowed = header or not has_cents
    prices = [
        one
        for one in numbers
        if one.decimals == 2 or one.currency or (is_whole_allowed and (one.start, one.end) in cells)
    ]
    if not prices:
        return None
    for price in reversed(prices[-3:]):  # The tax may follow the price.
        pairs = factors(price.value, [amount for amount in line.amounts if amount.start < price.start])
        if any(price is prices[-1] or 1 not in (first.value, second.value) for first, second in pairs):
            return Entry(line, price, header, kind_of_line(line), is_product=True)
    price = prices[-1]
    before, after = line.text[: price.start], line.text[price.end :]
    is_last = _AFTER_PRICE.fullmatch(after) or (header and re.match(r"\s\s|\s?\S{0,2}\s\W*\d", after))
    is_factor = re.search(rf"^[\W\d]*\d ?\w{{0,3}}\s*{TIMES}\s*$", before) or after.startswith("/")
    return Entry(line, price, header, kind_of_line(line), is_product=False) if is_last and not is_factor else None


def _trimmed(run: Purchases) -> Purchases:
    """Choose the entries that give a printed sum. Failing that, keep those in the column of prices."""
    rights = sorted(entry.span.place.right for entry in run.entries)
    edge = rights[len(rights) * 3 // 4]
    aligned = [
        one
        for one in run.entries
        if one.header or one.is_product or one.span.place.right > edge - 2 * one.span.place.height
    ]
    for reading in _readings(replace(run, entries=aligned), run):
        if reading.entries and reading.adds_up:
            return reading
    sums = [at for at, entry in enumerate(aligned) if at and entry.label == "doubtful" and is_sum(entry.line)]
    if sums:
        return replace(run, entries=aligned[: sums[0]], closing=aligned[sums[0]].line)
    while len(aligned) > 1 and aligned[-1].label == "doubtful":
        aligned.pop()
    return replace(run, entries=aligned)


def _readings(run: Purchases, unaligned: Purchases) -> Iterator[Purchases]:
    """Yield the ways to read a run, starting with the likeliest."""
    yield run
    yield unaligned
    entries = run.entries
    closing = max((abs(one.value) for one in run.closing.amounts), default=0) if run.closing else 0
    least = closing / MAX_EXTRAS if run.is_closed_by_sum else Decimal(0)
    for end, total in enumerate(accumulate(entry.price.value for entry in entries[:-1]), 1):
        if entries[end].price.value == total >= least and (end > 1 or least):  # A sum with an unknown label.
            yield replace(run, entries=entries[:end], closing=entries[end].line)
    items = [at for at, entry in enumerate(entries) if entry.label == "item"]
    if items:
        yield replace(run, entries=entries[: items[-1] + 1])
        yield replace(run, entries=[entry for entry in entries if entry.label != "doubtful"])
        yield replace(run, entries=[entries[at] for at in items])
    if 2 < len(entries) < 100:  # One stray amount, such as a footer's.
        for stray in entries:
            if not stray.is_product and run.total - stray.price.value >= least:
                yield replace(run, entries=[entry for entry in entries if entry is not stray])


def _joined(runs: list[Purchases]) -> Iterator[Purchases]:
    """Join the parts of a table that has a subtotal for each section or page."""
    runs = [run for run in runs if any(entry.label == "item" for entry in run.entries)]
    for start, first in enumerate(runs[:MAX_TABLES]):
        end, total, is_continued = start, first.total, True
        for index in range(start + 1, len(runs)):
            run = runs[index]
            total += run.total
            is_continued = is_continued and _continues(runs[index - 1], run)
            if is_continued or (index <= start + MAX_SECTIONS and is_printed_below(total, run.entries[-1].line)):
                end = index
        if len(parts := runs[start : end + 1]) > 1:
            entries = [entry for part in parts for entry in part.entries]
            yield Purchases(entries, first.header, parts[-1].closing, all(part.adds_up for part in parts))


def _continues(before: Purchases, run: Purchases) -> bool:
    header = before.entries[0].header
    is_alike = (header and run.header and header.roles == run.header.roles) or run.entries[0].is_product
    is_copy = [entry.line.text for entry in before.entries] == [entry.line.text for entry in run.entries]
    return bool(is_alike and not is_copy and before.closing and "subtotal" in concepts_in(before.closing.text))
