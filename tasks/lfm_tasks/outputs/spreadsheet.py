"""Rows as CSV for Excel. The last column holds the whole row as JSON, which a spreadsheet does not reformat."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import OutputError, warn
from . import csv_cells, rows
from .base import IS_SHORT, Change, Record, not_ours
from .cells import parse_cell
from .csv_cells import TRAILING
from .reformatting import Conventions
from .rows import NAMING_COLUMNS, WHOLE_ROW, Row
from .shared_file import MAX_LINE_CHARACTERS, SharedFile

MAX_TITLE_LINES = 50
Cells = dict[str, str]  # By column. A repeated or empty name is made unique by a NUL and a number.


class CsvOutput:
    """A record's number is its position below the header. Titles, columns and rows that the user added are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = SharedFile(path)
        self._title: list[str] = []  # The lines above the header.
        self._header: list[str] = []
        self._delimiter = ","
        self._conventions = Conventions()
        self._count = 0
        self._ends_cleanly = True

    def read(self) -> Iterator[Record]:
        self._file.accept()
        self._find_header()
        self._count, self._conventions = 0, Conventions(decimal_comma=self._delimiter == ";")
        yield from (self._record(cells) for cells, _ in self._records(self._body()))

    def read_new(self) -> Iterable[Record] | None:
        if not self._header or not self._ends_cleanly or (lines := self._file.new_lines()) is None:
            return None
        return (self._record(cells) for cells, _ in self._records(lines))

    def open(self) -> None:
        if not self._header:
            self._rewrite([*NAMING_COLUMNS, *TRAILING])

    def write(self, written: Sequence[tuple[Row, int | None]], *, is_durable: bool) -> list[int]:
        records, header = [csv_cells.all_cells(self._with_order(row)) for row, _ in written], self._header
        for cells in records:
            header = self._header_with(cells, header)
        if header != self._header or not self._ends_cleanly or not self._file.encoding.startswith("utf-8"):
            self._rewrite(header)
        text = "".join(self._line([cells.get(name, "") for name in header]) for cells in records)
        self._file.append(text, is_durable=is_durable)
        first, self._count = self._count + 1, self._count + len(written)
        return list(range(first, self._count + 1))

    def apply(self, change_of: Callable[[int], Change | None]) -> None:
        header = self._header
        for change in map(change_of, range(1, self._count + 1)):
            if isinstance(change, dict):
                header = self._header_with(csv_cells.all_cells(change), header)
        self._rewrite(header, change_of)

    def has_changed(self) -> bool:
        return self._file.has_changed()

    def close(self) -> None:
        self._file.sync()

    def column_names(self, fields: Iterable[str]) -> dict[str, str]:
        return {field: csv_cells.column_name(field) for field in fields}

    def parse(self, cell: Any, schema: Mapping[str, Any]) -> Any:
        text, conventions = csv_cells.unescape_formulas(cell or ""), self._conventions
        return parse_cell(text, schema, decimal_comma=conventions.decimal_comma, day_first=conventions.day_first)

    def is_same(self, cell: Any, value: Any) -> bool:
        texts = [csv_cells.cell_text(value)]
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            texts.append(csv_cells.cell_text(", ".join(value)))  # Format 1 joined every such list.
        unescape = csv_cells.unescape_formulas
        return any(self._conventions.is_reformatted(unescape(cell or ""), unescape(text)) for text in texts)

    def _record(self, cells: Cells) -> Record:
        self._count += 1
        row = rows.loads(text := csv_cells.stored_json(cells))
        written = csv_cells.visible_cells(row) if row else {}
        if not row:
            self._refuse_damaged(cells, text)
        elif written.keys() - cells.keys():
            cells = self._respell(cells, written)
        edits: dict[str, Any] = {
            column: cell or None
            for column, cell in cells.items()
            if cell != written.get(column, "") and csv_cells.is_editable(column)
        }
        if row:
            for column, own in written.items():
                if column in edits or len(cells.get(column, "")) == len("2024-12-31"):
                    self._conventions.learn(cells[column], own, row.get("day_first"))
            edits |= dict.fromkeys(csv_cells.own_columns(row) - cells.keys())  # The user has deleted these.
            self._conventions.learn_from_seconds(cells.get("seconds", ""), str(row["seconds"]))
        if not row and WHOLE_ROW not in cells:
            edits[IS_SHORT] = next(reversed(cells), None)
        return Record(self._count, row, edits, text)

    def _with_order(self, row: Row) -> Row:
        order = self._conventions.reformatted_order
        return row if order is None else rows.changed(row, day_first=order)

    def _refuse_damaged(self, cells: Cells, text: str) -> None:
        """A row that was only cut short is answered again. Other damage would double the row, or shift its values."""
        where = f"In {self.path}, row {self._count} below the header ({next(iter(cells.values()), '')[:80]!r})"
        if any("mtime_ns" in cell for name, cell in cells.items() if not name.startswith(WHOLE_ROW)):
            raise OutputError(
                f"{where} has its cells in the wrong columns. Look for a stray quote, or put quotes around a cell "
                f"that has {self._delimiter!r} in it."
            )
        if "mtime_ns" in text and text.count("{") == text.count("}") and text.endswith("}"):
            raise OutputError(f"{where} has a damaged {WHOLE_ROW} cell. Undo the change to it, or empty that cell.")
        if text:
            warn(f"{where} is cut short, so it is left out until a run answers its file again.")

    def _respell(self, cells: Cells, names: Collection[str]) -> Cells:
        """Take a column such as Total for ours, if the file has no `total`."""
        ours = {name.casefold(): name for name in names if name not in self._header}
        spelling = {
            old: ours.pop(old.casefold()) for old in self._header if old not in names and old.casefold() in ours
        }
        self._header = [spelling.get(name, name) for name in self._header]
        return {spelling.get(name, name): cell for name, cell in cells.items()}

    def _header_with(self, cells: Cells, header: list[str]) -> list[str]:
        """Return the header with the columns that these cells need. Fields go before `value`."""
        if not (new := [name for name in cells if name not in header]):
            return header
        new = [
            name for name in new if name not in (*NAMING_COLUMNS, *TRAILING) or name == rows.STATUS
        ]  # Others were deleted.
        last = [name for name in new if name.startswith(WHOLE_ROW) or "\0" in name]
        fields = [name for name in new if name not in last][: max(0, rows.MAX_FIELD_COLUMNS - len(header))]
        position = header.index("value" if "value" in header else WHOLE_ROW)
        return [*header[:position], *fields, *header[position:], *last]

    def _rewrite(self, header: list[str], change_of: Callable[[int], Change | None] = lambda number: None) -> None:
        def lines() -> Iterator[str]:
            yield from self._title
            yield self._line([name.partition("\0")[0] for name in header])
            for number, (cells, text) in enumerate(self._records(self._body()), 1):
                if (change := change_of(number)) == "remove":
                    continue
                if change or header != self._header:
                    cells = _changed(cells, self._with_order(change) if isinstance(change, dict) else change, header)
                elif text.endswith("\r\n") and len(cells) == len(header):
                    yield text  # Writing it out again would take most of the time.
                    continue
                yield self._line([cells.pop(name, "") for name in header] + [*cells.values()])

        # Without the byte order mark, Excel reads the file in the local code page.
        self._file.replace(lines(), "utf-8-sig")
        self._header, self._ends_cleanly = header, True

    def _line(self, cells: Sequence[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerow(cells)
        return text.getvalue()

    def _find_header(self) -> None:
        self._title, self._header = [], []
        for line in islice(self._file.lines(), MAX_TITLE_LINES):
            if found := re.search(rf'(?:^|([,;\t|]) ?)"? *{WHOLE_ROW} *"?(?:([,;\t|])|\s*$)', line, re.I):
                self._delimiter = found[1] or found[2] or ","
                self._header = _unique([name.strip() for name in next(csv.reader([line], delimiter=self._delimiter))])
                self._respell({}, (*NAMING_COLUMNS, *TRAILING))
                return
            self._title.append(line)
        if "".join(self._title).strip():
            raise not_ours(self.path, f"it has no column {WHOLE_ROW}")
        self._title = []

    def _body(self) -> Iterator[str]:
        """The lines below the header."""
        for number, line in enumerate(self._file.lines()):
            if number > len(self._title):
                yield line
            elif number == len(self._title):
                self._ends_cleanly = line.endswith("\n")

    def _records(self, lines: Iterable[str]) -> Iterator[tuple[Cells, str]]:
        """Yield each record's cells, and its text."""
        if not self._header:
            return
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        # A line that is added after the last one becomes a record of its own only if the last one was whole.
        end_mark, taken = "\0end", list[str]()

        def marked() -> Iterator[str]:
            for line in lines:
                self._ends_cleanly = line.endswith("\n")
                taken.append(line)
                yield line
            taken.clear()
            yield end_mark

        try:
            for cells in csv.reader(marked(), delimiter=self._delimiter):
                if cells and cells[-1].endswith(end_mark):
                    self._ends_cleanly &= cells == [end_mark]
                    if cells == [end_mark]:
                        return
                    cells[-1] = cells[-1].removesuffix(end_mark)
                extra = len(cells) - len(self._header)
                names = _unique([*self._header, *[""] * extra]) if extra > 0 else self._header
                yield dict(zip(names, cells, strict=False)), "".join(taken)
                taken.clear()
        except csv.Error as error:
            raise OutputError(f"{self.path} is no longer valid CSV ({error}). Save it again as CSV.") from None


def _changed(cells: Cells, change: Change | None, header: list[str]) -> Cells:
    row = rows.loads(csv_cells.stored_json(cells))
    old = csv_cells.all_cells(row) if row else {}
    cells = {name: old[name] for name in header if name in old} | cells  # An empty new cell would read as an edit.
    if change == "release":
        return cells | {name: "" for name in header if name.startswith(WHOLE_ROW) or name == rows.STATUS}
    if isinstance(change, dict):
        # A cell whose value stays the same keeps the form that the spreadsheet gave it.
        new = csv_cells.all_cells(change)
        is_rewritten = (name for name in header if not row or name.startswith(WHOLE_ROW) or name == rows.STATUS)
        names = {*is_rewritten, *(name for name in header if new.get(name, "") != old.get(name, ""))}
        return cells | {name: new.get(name, "") for name in names}
    return cells


def _unique(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    unique = []
    for name in (name.partition("\0")[0] for name in names):
        seen[name] += 1
        unique.append(name if name and seen[name] == 1 else f"{name}\0{seen[name]}")
    return unique
