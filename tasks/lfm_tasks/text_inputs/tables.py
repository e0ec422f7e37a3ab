"""Read a table as spreadsheets save it: with commas, semicolons or tabs, or as a Markdown table."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

DELIMITERS = "\t;|,"  # If several fit equally well, the first is taken, because text and numbers often hold commas.
SUM_HEADING = re.compile("((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """The rows and columns that are not empty. All rows have the same length."""

    rows: list[Row]
    delimiter: str


def read_table(text: str) -> Table:
    """Take the delimiter that a `sep=` line names, or else the one that splits the most rows."""
    delimiters = DELIMITERS
    if named := re.match(r'\s*"?sep=(.)"?[,;\t ]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiters, text = named[1], "\n" * named[0].count("\n") + text[named.end() :]
    delimiter = max(delimiters, key=lambda delimiter: _fit(_rows(text, delimiter)))
    rows = _rows(text, delimiter)
    if broken := next((row for row in rows[-1:] if row.cells[-1].endswith("\0")), None):
        raise ValueError(f"Line {broken.line} opens a quote that is never closed.")
    if delimiter == "|":
        rows = [row for row in rows if not re.fullmatch("[-:]+", "".join(row.cells))]
    used = sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})
    return Table([Row(line, [cells[i] if i < len(cells) else "" for i in used]) for line, cells in rows], delimiter)


def heading_key(cell: str) -> str:
    """A column's name without case, spacing or punctuation, so that "File name" equals "file_name"."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def _rows(text: str, delimiter: str) -> list[Row]:
    # The last line is a marker. It comes back as a row of its own, unless an open quote takes it into a cell.
    reader = csv.reader(io.StringIO(text + "\n\0"), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if cells != ["\0"] and any(cells := [cell.strip() for cell in cells]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line} is not a row of a table ({error}).") from None
    return rows


def _fit(rows: list[Row]) -> tuple[int, int]:
    """How many rows are split, and how many of those have the same length. A split inside quotes does not count."""
    split = [cells for _, cells in rows if len(cells) > 1 and not any(cell.count('"') % 2 for cell in cells)]
    return len(split), max(Counter(map(len, split)).values(), default=0)
