"""Rows as lines of JSON."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import OutputError
from . import rows
from .base import Change, Record, not_ours
from .rows import Row
from .shared_file import SharedFile

ROW_START = '{"format": '
_ROW_END = re.compile(r'("checksum": \w+|"job": "\w+~?")}\s*$')  # In formats 2 and 1.
_KEYS = Row.__required_keys__ | Row.__optional_keys__


class JsonlOutput:
    """A record's number is that of its line. A person edits `value`, and their own columns are keys of their own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = SharedFile(path)
        self._count = 0
        self._can_append = False

    def read(self) -> Iterator[Record]:
        self._file.accept()
        self._count, last, has_rows = 0, "", False
        for number, last in enumerate(self._file.lines(), 1):
            if row := rows.loads(last):
                has_rows = True
                yield _record(number, row, last)
            elif _is_half_written(last):
                break
            elif last.strip() and not has_rows:
                raise not_ours(self.path, f"line {number} is not a row")
            elif last.strip():
                raise OutputError(f"Line {number} of {self.path} is not a result row. Mend or delete that line.")
            self._count = number
        self._can_append = self._file.encoding.startswith("utf-8") and last.endswith("\n")

    def read_new(self) -> Iterable[Record] | None:
        if not self._can_append or (lines := self._file.new_lines()) is None:
            return None
        first, self._count = self._count + 1, self._count + len(lines)
        found = ((number, rows.loads(line), line) for number, line in enumerate(lines, first))
        return (_record(number, row, line) if row else Record(number, None, {}) for number, row, line in found)

    def open(self) -> None:
        if not self._can_append:
            self.apply(lambda number: None)

    def write(self, written: Sequence[tuple[Row, int | None]], *, is_durable: bool) -> list[int]:
        self._file.append("".join(_line(row) for row, _ in written), is_durable=is_durable)
        first, self._count = self._count + 1, self._count + len(written)
        return list(range(first, self._count + 1))

    def apply(self, change_of: Callable[[int], Change | None]) -> None:
        def lines() -> Iterator[str]:
            for number, line in zip(range(1, self._count + 1), self._file.lines(), strict=False):
                if isinstance(change := change_of(number), dict):
                    yield _line(change)
                elif change != "remove":
                    yield line.rstrip("\r\n") + "\n"

        self._file.replace(lines(), "utf-8")
        self._can_append = True

    def has_changed(self) -> bool:
        return self._file.has_changed()

    def close(self) -> None:
        self._file.sync()

    def column_names(self, fields: Iterable[str]) -> dict[str, str]:
        return {}

    def parse(self, cell: Any, schema: Mapping[str, Any]) -> Any:
        return cell

    def is_same(self, cell: Any, value: Any) -> bool:
        return bool(cell == value)


def _line(row: Row) -> str:
    line = {**row, "value": rows.shown_value(row), **row["columns"]}
    line["checksum"] = line.pop("checksum")  # It comes last, to show that the line is whole.
    return rows.dumps(line) + "\n"


def _record(number: int, row: Row, text: str) -> Record:
    if row["error"] not in (None, row["model_error"]):  # A program has marked the row as failed.
        row["value"] = None if row["value"] == rows.shown_value(row) else row["value"]
        row["model_value"], row["model_error"], text = None, row["error"], ""
    line: Mapping[str, Any] = row
    written = {"value": rows.shown_value(row), **row["columns"]}
    edits = {key: line.get(key) for key in written.keys() | (line.keys() - _KEYS) if line.get(key) != written.get(key)}
    if bool(row["checked"]) != bool(row["corrections"]):
        edits[rows.STATUS] = bool(row["checked"])
    return Record(number, row, edits, text)


def _is_half_written(line: str) -> bool:
    """A row that a person broke while editing it still has its end, and must be mended rather than dropped."""
    start = line.rstrip("\0")[: len(ROW_START)]  # After a power cut, a file may end in zeros.
    return ROW_START.startswith(start) and not line.endswith(("\n", "\r")) and not _ROW_END.search(line[-60:])
