"""Read any table by its header, such as a statement's, a timesheet's or a delivery note's."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ..document import Document, Line, Printed, Span, text_of
from ..glossary import OWN_WORD, concepts_in, is_general
from ..subject import Subject
from ..values import values_in
from .fields import field_roles, named_columns, value_in
from .header import Header, column_role, header_at
from .sums import is_sum, kind_of_line
from .wrapping import gap_between

MAX_GAP = 4  # In heights of the text. A row that is farther from the one before is no part of the table.
MAX_STRAY_LINES = 2  # More lines than this that fit no row end the table on that page.
TYPED_SHARE = 0.7  # A column holds numbers or dates if this share of its cells do.

Cells = dict[int, list[Span]]  # A row's text in each column.


@dataclass(frozen=True, slots=True)
class Grid:
    """`named` counts the fields that a heading names. `score` is higher the better the table suits the list."""

    header: Header
    rows: list[dict[str, Printed]]
    named: int
    is_titled: bool  # Whether its title or header has a word of the list's name.
    score: float


def find_grid(document: Document, fields: Mapping[str, Subject], name: str) -> Grid | None:
    grids: list[Grid] = []
    end = -1
    for line in document.lines:
        if line.index <= end or len(line.cells) < 2 or not (header := header_at(line)):
            continue
        if not (named := named_columns(fields, header)) or not (rows := list(_rows(header))):
            continue
        columns = _with_unnamed(named, fields, header, rows)
        values = [row for cells in rows if (row := _values(cells, columns, fields, header, name))]
        filled = {key for row in values for key in row}
        if len(filled) < max(min(2, len(fields)), len(fields) / 2):
            continue
        above = " ".join(other.text for other in document.lines[max(0, header.lines[0].index - 2) : line.index + 1])
        if len(fields) == 1 and not all(_asks_for_all(field, above) for field in fields.values()):
            continue
        is_titled = any(not is_general(concept) and concept in concepts_in(above) for concept in concepts_in(name))
        count = len(filled & set(named))
        literal = sum(fields[key].name.casefold() in header.headings[named[key]].text.casefold() for key in named)
        score = count + (len(filled) + literal) / 2 + is_titled + len(filled) / len(header.headings) - 1 / len(values)
        grids.append(Grid(header, values, count, is_titled, score))
        end = max(span.line.index for spans in rows[-1].values() for span in spans)
    return max(grids, key=lambda grid: grid.score, default=None)


def _asks_for_all(field: Subject, title: str) -> bool:
    """A column of tests is no list of "abnormal tests": the word that the table lacks chooses among its rows."""
    return all(concept in concepts_in(title) for concept in field.concepts if concept.startswith(OWN_WORD))


def _rows(header: Header) -> Iterator[Cells]:
    """Yield the rows under a header. They go on over the next page if that repeats the header or has rows alike."""
    texts = [heading.text for heading in header.headings]
    row: Cells = {}
    shape: dict[int, bool] = {}  # Whether each column's first cell is a figure.
    last, strays, is_summed = header.lines[-1], 0, False
    for line in last.document.lines[last.index + 1 :]:
        if line.index <= last.index:
            continue
        if line.page > last.page + 1:
            break
        if (other := header_at(line)) and [heading.text for heading in other.headings] == texts:
            if line.page == last.page and is_summed:
                break
            header, last, strays = other, other.lines[-1], 0
            continue
        allowed = MAX_STRAY_LINES if not shape or any(shape.values()) else 0  # Prose would fit a table of text.
        is_near = line.page == last.page and strays <= allowed and gap_between(last, line) <= MAX_GAP
        if not is_near and line.page == last.page:
            continue
        if other and is_near and len(line.cells) > 2 and any(shape.values()) and not re.search(r"\d", line.text):
            break  # Another table starts.
        cells = header.split(line)
        figures = {column: _is_figure(span) for column, span in cells.items()}
        if any(figures.values()) and _is_summary(line, is_summed=is_summed):
            last, is_summed = line if is_near else last, True
            continue
        fits = all(shape.get(column, figure) == figure for column, figure in figures.items())
        agreeing = sum(shape.get(column) == figure for column, figure in figures.items())
        is_alike = fits or agreeing >= max(2, 0.6 * len(cells))
        is_close = bool(row) and is_near and not strays and gap_between(last, line) < 0.8
        is_sparse = len(cells) <= len(row) / 2 or min(cells) > min(row, default=0) or len(cells) == 1
        if is_close and is_sparse and not any((figures[column] or shape[column]) for column in cells.keys() & row):
            for column, span in cells.items():
                row.setdefault(column, []).append(span)
        elif len(cells) > 1 and is_alike and (is_near or (fits and agreeing >= 0.75 * len(row))):
            if row:
                yield row
            row = {column: [span] for column, span in cells.items()}
        else:
            strays += 1
            continue
        shape, last, strays, is_summed = figures | shape, line, 0, False
    if row:
        yield row


def _is_figure(span: Span) -> bool:
    """Whether the text is mostly a number, a date or a time."""
    is_date = any(date.start < span.end and date.end > span.start for date in span.line.dates)
    return bool(re.match(r"\W*([A-Z]{1,3} ?)?\d", span.text) or is_date) and sum(map(str.isalpha, span.text)) < 10


def _is_summary(line: Line, *, is_summed: bool) -> bool:
    """A line such as "Income tax" is a row, unless it follows a sum."""
    is_balance = "balance" in concepts_in(line.text) and len(line.amounts) == 1
    label = kind_of_line(line)
    return is_balance or label == "aside" or (label == "closing" and not line.dates and (is_summed or is_sum(line)))


def _with_unnamed(
    named: dict[str, int], fields: Mapping[str, Subject], header: Header, rows: list[Cells]
) -> dict[str, int]:
    """Give the fields that no heading names the other columns, by type, unless those mean something else."""
    columns, roles = dict(named), field_roles(fields)
    for key, field in fields.items():
        if key in columns or (field.may_be_absent and roles[key] not in ("name", "date")):
            continue
        for column, heading in enumerate(header.headings):
            spans = [row[column][0] for row in rows if column in row]
            fitting = sum(bool(value_in(span, field)) and _is_figure(span) != (field.kind == "text") for span in spans)
            is_other = heading.role and roles[key] and heading.role != roles[key]
            if column not in columns.values() and not is_other and fitting >= TYPED_SHARE * len(rows):
                columns[key] = column
                break
    return columns


def _values(
    cells: Cells, columns: dict[str, int], fields: Mapping[str, Subject], header: Header, name: str
) -> dict[str, Printed]:
    row: dict[str, Printed] = {}
    for key, field in fields.items():
        spans = cells.get(columns.get(key, -1), [])
        if field.kind == "text":
            value = Printed(text_of(spans), tuple(spans)) if spans else None
        elif key in columns and header.roles[columns[key]] == "debit" and column_role(field.name) == "price":
            value = _debit_or_credit(cells, header, f"{name} {field.description}")
        else:
            value = next(filter(None, (value_in(span, field) for span in spans)), None)
        if value and field.accepts(value.value):
            row[key] = replace(value, certainty=value.certainty * 0.9)
    return row


def _debit_or_credit(cells: Cells, header: Header, wording: str) -> Printed | None:
    """One field may stand for both columns. A debit gets a minus only if the user's words ask for signs."""
    for column, spans in cells.items():
        if header.roles[column] in ("debit", "credit") and (values := values_in(spans[0], "number")):
            is_negative = header.roles[column] == "debit" and re.search(r"(?i)negativ|signed|minus", wording)
            return replace(values[0], value=-abs(values[0].value)) if is_negative else values[0]
    return None
