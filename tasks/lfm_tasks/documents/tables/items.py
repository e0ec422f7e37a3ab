"""Find the name, quantity and unit price that go with each price of a bill."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from ...notation.amounts import Amount
from ..document import Line, Span
from .header import Header
from .purchases import TIMES, Entry, Purchases
from .sums import factors, kind_of_line
from .wrapping import gap_between, wraps

FULL_SHARE = 0.75  # The names' column is taken to reach at least this far towards the next one.
MAX_LINES_ABOVE = 4
_UNITS = r"(?i:kgs?|lbs?|ltr|pcs?|pkt|stk|std|szt|nos|each|units?|unit[eé]s?|hours?|hrs|st[uü]ck|was|now|for|eur|usd)"
_WORD = re.compile(rf"(?<![^\W\d])(?!{_UNITS}\b)(?:[^\W\d_]{{3}}|[^\W\d_]{{2}}(?= \w\w)|[\u3040-\ud7af])")
_COUNT_AFTER = re.compile(rf"(?: {TIMES} ?|  )(\d{{1,2}}(?:[.,]\d)?)(?=  |$)")
_COUNT_BEFORE = re.compile(
    rf"(\d{{1,2}}(?:[.,]0+)?) ?(?:{TIMES} ?|of: |\s+)(?!{_UNITS}\b|%)|(\d+) ?{TIMES} |(\d\d?[.,]\d)  "
)
_CODE_BEFORE = re.compile(r"\*?\d{5,} |[-*] ")
_AFTER_NAME = re.compile(rf"(?:[ .:_]{{2,}}+|[ :]|(?<= )(?:\d{{6,}}+|{TIMES}))++$")


@dataclass(slots=True)
class Item:
    entry: Entry
    lines: list[Line]  # Those that hold its values, from the top down.
    name: list[Span] = field(default_factory=list)
    position: Span | None = None
    quantity: Span | None = None
    unit_price: Span | None = None
    is_product: bool = False


def items_of(purchases: Purchases) -> list[Item]:
    items = [Item(entry, [entry.line]) for entry in purchases.entries]
    taken = {item.entry.line for item in items}
    taken |= {line for item in items if item.entry.header for line in item.entry.header.lines}
    _mark_positions(items)
    step = _side_of_names(items, taken)
    for item in items:
        _add_name_line(item, step, taken)
        _add_factors(item, taken)
        item.name = [span for line in item.lines if (span := _name_in(line, item))]
    _add_wrapped_lines([item for item in items if item.name], taken)
    return items


def _mark_positions(items: list[Item]) -> None:
    """Numbers that count up from line to line are no quantities."""
    numbers = [found for item in items if (found := re.match(r"(\d{1,4})[.)]? ", item.entry.line.text))]
    counted = [int(found[1]) for found in numbers]
    if len(counted) == len(items) > 2 and counted == [counted[0] * step for step in range(1, len(items) + 1)]:
        for item, found in zip(items, numbers, strict=True):
            if not item.entry.header or item.entry.header.roles[0] != "quantity":
                item.position = Span(item.entry.line, 0, found.end() - 1)


def _free(line: Line, step: int, taken: set[Line]) -> Line | None:
    """The line above or below, if it is close and belongs to nothing else."""
    other = next(line.neighbours(step), None)
    if not other or other in taken or gap_between(line, other) > 1.5:
        return None
    return None if other.amounts and kind_of_line(other) in ("closing", "aside") else other


def _side_of_names(items: list[Item], taken: set[Line]) -> int:
    """Where names have lines of their own, return 1 if those are below the prices and -1 if above."""

    def lined_up(step: int) -> int:
        lines = [(_free(item.entry.line, step, taken), item) for item in nameless]
        places = [name.place for line, item in lines if line and (name := _name_in(line, item))]
        return max((sum(abs(a.left - b.left) < 2 * a.height for b in places) for a in places[:5]), default=0)

    nameless = [item for item in items if not _name_in(item.entry.line, item)]
    return 1 if lined_up(1) > lined_up(-1) else -1


def _add_name_line(item: Item, step: int, taken: set[Line]) -> None:
    line, header = item.entry.line, item.entry.header
    above = _free(line, -1, taken)
    if header and above and header.number_under("quantity", above) and not header.number_under("quantity", line):
        step = -1  # The price is printed lower than the rest of its row.
    elif _name_in(line, item):
        return
    for direction in (step, -step):
        other = _free(line, direction, taken)
        if other and not _name_in(other, item):  # A line of codes or factors may lie between.
            other = _free(other, direction, taken)
        if other and _name_in(other, item):
            item.lines.insert(direction > 0, other)
            taken.add(other)
            return


def _add_factors(item: Item, taken: set[Line]) -> None:
    """Find the quantity and unit price by arithmetic, on the item's lines or on one beside them."""
    price, header = item.entry.price, item.entry.header
    near = (_free(item.lines[-1], 1, taken), _free(item.lines[0], -1, taken))
    for line in (item.entry.line, *item.lines, *(line for line in near if line and re.search(TIMES, line.text))):
        amounts = [one for one in line.amounts if one is not price and _role(one, line, header) != "code"]
        if item.position and line is item.entry.line:
            amounts = [one for one in amounts if one.start > 0]
        if pairs := list(factors(price.value, amounts)):
            pair = max(pairs, key=lambda pair: _likelihood(pair[0], pair[1], line, header))
            item.quantity, item.unit_price = (Span(line, amount.start, amount.end) for amount in pair)
            item.is_product = True
            if line not in taken:
                item.lines.append(line)
                taken.add(line)
            return
    _add_unchecked_factors(item)


def _add_unchecked_factors(item: Item) -> None:
    """Without arithmetic, go by the columns, or by the forms "2 Coffee" and "Coffee x 2"."""
    header, own = item.entry.header, item.entry.line
    for line in item.lines:
        if header and (line is own or len(line.cells) > 1):
            role = "quantity" if "quantity" in header.roles else "unit"
            item.quantity = item.quantity or header.number_under(role, line)
            item.unit_price = item.unit_price or header.number_under("unit_price", line)
        if not item.quantity and not (header and "quantity" in header.roles):
            text = line.text[: item.entry.price.start] if line is own else line.text
            may_lead = not item.position and not (header and header.roles[0] == "code")
            if count := _COUNT_AFTER.search(text) or (may_lead and _COUNT_BEFORE.match(text)):
                item.quantity = Span(line, *count.span(count.lastindex or 0))


def _likelihood(quantity: Amount, unit_price: Amount, line: Line, header: Header | None) -> tuple[int, bool, bool, int]:
    headed = (_role(quantity, line, header) == "quantity") + (_role(unit_price, line, header) == "unit_price")
    is_money = bool(unit_price.currency) or (unit_price.decimals >= 2 and not quantity.currency)
    return headed, is_money, quantity.start < unit_price.start, quantity.start + unit_price.start


def _role(amount: Amount, line: Line, header: Header | None) -> str | None:
    return header.role_at(Span(line, amount.start, amount.end)) if header else None


def _name_in(line: Line, item: Item) -> Span | None:
    """The line's name: the cell under the heading for names or with the most letters, without the numbers around it."""
    header = item.entry.header
    spans = (item.entry.span, item.position, item.quantity, item.unit_price)
    values = [span for span in spans if span and span.line is line]
    if header and "code" in header.roles and len(line.cells) > 1:  # A code may be too close to the name to be a cell.
        words = [Span(line, start, start + len(word.text)) for start, word in line.words[:2]]
        values += [word for word in words if re.search(r"\d", word.text) and header.is_under("code", word)]
    values += [Span(line, date.start, date.end) for date in line.dates if date.start == 0]
    names = [name for cell in line.cells if _WORD.search((name := _without(cell, values)).text)]
    if header and "name" in header.roles and names:
        under = [name for name in names if header.role_at(name) == "name"]
        names = under or [
            name for name in names if header.column_of(name) <= header.roles.index("name") or " " in name.text
        ]
        names = [name for name in names if not re.fullmatch(r"\(\w+\)|\S*\d\S*", name.text)] or under
    return max(names, key=lambda name: sum(map(str.isalpha, name.text)), default=None)


def _without(cell: Span, values: list[Span]) -> Span:
    line, start, end = cell.line, cell.start, cell.end
    for value in sorted(values, key=lambda value: value.start):
        if start <= value.start < end:
            if _WORD.search(line.text, start, value.start):
                end = value.start
                if rate := re.search(r" \d\d?([.,]\d+)? ?% $", line.text[start:end]):
                    end = start + rate.start()
            else:
                start = value.end
    if start > cell.start and (rest := re.match(rf"\s*({TIMES}|of:)?\s*", line.text[start:end])):
        start += rest.end()
    if code := _CODE_BEFORE.match(line.text, start, end):
        start = code.end()
    if rest := _AFTER_NAME.search(line.text, start, end):
        end = rest.start()
    return Span(line, start, max(start, end))


def _add_wrapped_lines(items: list[Item], taken: set[Line]) -> None:
    """A name continues on the next line where that line's first word had no room."""
    if not items:
        return
    left = median(item.name[0].place.left for item in items)
    limit = min((_cells_after(item.name[0]) or [item.entry.span])[0].place.left for item in items)
    right = max(*(item.name[0].place.right for item in items), left + FULL_SHARE * (limit - left))
    for item in items:
        above = _lines_above(item, taken)
        first, *rest = [*above, *item.name]
        is_note_smaller = item.entry.header and item.name[0].place.height < 0.9 * first.place.height
        if above and (is_note_smaller or all(wraps(*pair, right) for pair in pairwise([first, *rest]))):
            item.name = [first]
            while rest and wraps(item.name[-1], rest[0], right):
                item.name.append(rest.pop(0))
            item.lines[:0] = [span.line for span in above]
            taken.update(item.lines)
    for item in items:
        below = max(item.lines, key=lambda line: line.index)
        while (more := _text_beside(below, 1, item, taken)) and wraps(item.name[-1], more, right):
            item.name.append(more)
            item.lines.append(below := more.line)
            taken.add(below)


def _lines_above(item: Item, taken: set[Line]) -> list[Span]:
    """A price may be beside the middle or the end of its text. A wider gap then shows where the text starts."""
    spans = [item.name[0]]
    while len(spans) <= MAX_LINES_ABOVE and (more := _text_beside(spans[0].line, -1, item, taken)):
        before = next(more.line.neighbours(-1), None)
        is_start = not before or gap_between(before, more.line) > max(gap_between(more.line, spans[0].line), 0) + 0.2
        is_sentence_start = item.name[0].text[0].islower() and more.text[0].isupper()
        if (is_start and item.entry.header) or (is_sentence_start and (is_start or before in taken)):
            return [more, *spans[:-1]]
        spans.insert(0, more)
    return []


def _text_beside(line: Line, step: int, item: Item, taken: set[Line]) -> Span | None:
    """The text in the column of names on the line above or below, if that line can't be a row of its own."""
    if not (other := _free(line, step, taken)):
        return None
    text, left = other.cells[-1], item.name[0].place.left
    has_number_before = len(other.cells) > 1 and not item.entry.header
    is_own_row = has_number_before or (text.place.left > left + text.place.height) or kind_of_line(other) == "closing"
    return None if is_own_row else text


def _cells_after(name: Span) -> list[Span]:
    return [cell for cell in name.line.cells if cell.start >= name.end]
