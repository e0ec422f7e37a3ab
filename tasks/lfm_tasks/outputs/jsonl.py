"""Rows as lines of JSON."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..errors import OutputError
from . import rows
from .base import Appender, not_ours, replace_file
from .rows import Row

ROW_START = b'{"format": %d, "file": ' % rows.FORMAT
MAX_LINE_BYTES = 2**26


class JsonlOutput:
    """A row's number is that of its line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines = self._length = 0
        self._appender: Appender | None = None

    def read(self) -> Iterator[tuple[int, Row, str | bytes]]:
        self._lines = self._length = found = 0
        for number, line in enumerate(self._raw_lines(), 1):
            if row := rows.loads(line):
                found += 1
                yield number, row, line
            elif line.removeprefix(codecs.BOM_UTF8).strip():
                if b"}\r{" in line:  # This line may hold many rows, so it must not be dropped as a partial row.
                    raise OutputError(f"Line {number} of {self.path} has old Mac line ends. Save it with Unix ones.")
                if not line.endswith(b"\n") and (found or ROW_START.startswith(line[: len(ROW_START)])):
                    return  # The last row was only partly written.
                if not found:
                    raise not_ours(self.path, f"line {number} is not a row")
                raise OutputError(f"Line {number} of {self.path} is not a result row. Mend or delete that line.")
            self._lines, self._length = number, self._length + len(line)

    def open(self) -> None:
        self._appender = Appender(self.path, self._length)

    def add(self, row: Row, replacing: Iterable[int]) -> int:
        assert self._appender
        self._appender.append(rows.dumps(row).encode() + b"\n")
        self._lines += 1
        return self._lines

    def remove(self, is_dropped: Callable[[int], bool]) -> None:
        self.close()
        replace_file(self.path, (line for number, line in enumerate(self._raw_lines(), 1) if not is_dropped(number)))

    def close(self) -> None:
        if self._appender:
            self._appender.close()

    def _raw_lines(self) -> Iterator[bytes]:
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from iter(lambda: file.readline(MAX_LINE_BYTES), b"")
