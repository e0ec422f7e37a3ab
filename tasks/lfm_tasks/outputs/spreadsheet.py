"""Rows as CSV for Excel. The last column holds the whole row as JSON, which a spreadsheet does not reformat."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import OutputError
from . import rows
from .base import Appender, not_ours, replace_file
from .rows import Row

LEADING = ("file", "page", "task")
WHOLE_ROW = "llm_lfm_row"
TRAILING = ("value", "error", "confidence", "model", "seconds", "format", WHOLE_ROW)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# If Excel expects semicolons, it splits cells at semicolons and line breaks, even inside quotes.
_INNER_FORMULA = re.compile(r'(?<=[;\r\n])(?=[ "]*[=+@]|[ "]*-[^ ])')
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")


class CsvOutput:
    """A row's number is its position below the header. Columns and edits that the user made are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._header: list[str] = []
        self._delimiter = ","
        self._count = self._length = self._read_bytes = 0
        self._at_line_end = True
        self._appender: Appender | None = None

    def read(self) -> Iterator[tuple[int, Row, str | bytes]]:
        records = self._records()
        self._header = next(records, [])
        self._count, self._length = 0, self._read_bytes
        size, column = (self.path.stat().st_size, self._header.index(WHOLE_ROW)) if self._header else (0, 0)
        for number, cells in enumerate(records, 1):
            is_last = self._read_bytes >= size
            if len(cells) > column and (row := rows.loads(cells[column])):
                if is_last and self._ends_inside_quotes():
                    return
                yield number, row, cells[column]
            elif is_last and any(cells) and (not self._at_line_end or self._ends_inside_quotes()):
                return  # The last row was only partly written.
            self._count, self._length = number, self._read_bytes

    def open(self) -> None:
        if not self._header:
            self._rewrite([*LEADING, *TRAILING])
        self._appender = Appender(self.path, self._length)

    def add(self, row: Row, replacing: Iterable[int]) -> int:
        cells: dict[str, Any] = {
            _escape_formulas(f"value.{name}" if name in (*LEADING, *TRAILING) else name): value
            for name, value in rows.fields(row["value"])
        }
        room = max(0, rows.MAX_FIELD_COLUMNS - len(self._header))
        if new_names := [name for name in cells if name not in self._header][:room]:
            column = self._header.index("value" if "value" in self._header else WHOLE_ROW)
            self._rewrite([*self._header[:column], *new_names, *self._header[column:]])
            self.open()
        cells |= {name: row.get(name) for name in (*LEADING, *TRAILING)}
        cells |= {"confidence": rows.confidence(row), WHOLE_ROW: rows.dumps(row).replace(";", "\\u003b")}
        assert self._appender
        self._appender.append(self._line([_escape_formulas(_cell_text(cells.get(name))) for name in self._header]))
        self._count += 1
        return self._count

    def remove(self, is_dropped: Callable[[int], bool]) -> None:
        self._rewrite(self._header, is_dropped)

    def close(self) -> None:
        if self._appender:
            self._appender.close()

    def _rewrite(self, header: list[str], is_dropped: Callable[[int], bool] = lambda number: False) -> None:
        self.close()
        records = self._records()
        old = next(records, [])
        start = next((n for n, (a, b) in enumerate(zip(old, header, strict=False)) if a != b), len(old))
        gap = [""] * (len(header) - len(old))
        kept = (cells[:start] + gap + cells[start:] for n, cells in enumerate(records, 1) if not is_dropped(n))
        # Without the byte order mark, Excel reads the file in the local code page.
        replace_file(self.path, chain([codecs.BOM_UTF8], map(self._line, chain([header], kept))))
        self._header, self._length = header, self.path.stat().st_size

    def _line(self, cells: Sequence[str]) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerow(cells)
        return text.getvalue().encode(errors="backslashreplace")

    def _records(self) -> Iterator[list[str]]:
        self._read_bytes = 0
        if not self.path.exists() or not self.path.stat().st_size:
            return
        csv.field_size_limit(max(csv.field_size_limit(), 2**26))
        with self.path.open("rb") as file:
            line = file.readline(2**20).decode("utf-8-sig", "replace")
            fitting = (char for char in ",;\t" if WHOLE_ROW in (name.strip('"\r\n') for name in line.split(char)))
            if (delimiter := next(fitting, None)) is None:
                raise not_ours(self.path, f"its first line has no column {WHOLE_ROW}")
            self._delimiter = delimiter
            file.seek(0)
            try:
                yield from csv.reader(map(self._decoded, file), delimiter=self._delimiter)
            except csv.Error as error:
                message = f"{self.path} is no longer valid CSV ({error}). Save it again as CSV UTF-8."
                raise OutputError(message) from None

    def _decoded(self, line: bytes) -> str:
        encoding = "utf-8" if self._read_bytes else "utf-8-sig"
        self._read_bytes += len(line)
        self._at_line_end = line.endswith(b"\n")
        try:
            return line.decode(encoding)
        except UnicodeDecodeError:
            if self._at_line_end:
                raise OutputError(f"{self.path} was saved in a local code page. Save it as CSV UTF-8.") from None
            return line.decode(encoding, "replace")

    def _ends_inside_quotes(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(self._length)
            return file.read().count(b'"') % 2 == 1


def _cell_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _escape_formulas(text: str) -> str:
    """Put an apostrophe before what looks like a formula, so that a spreadsheet shows it and does not run it."""
    text = _INNER_FORMULA.sub("'", text.replace("\0", "\ufffd"))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
