"""A text file that a run appends to, while a person may save over it at any moment."""

import io
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ..errors import OutputError
from ..text_files import encoding_of
from .base import ChangedElsewhere, replace_file

SYNC_SECONDS = 1  # A power cut may lose this many seconds of rows. A killed process loses none.
SAVE_SECONDS = 0.3  # Another program's save counts as finished when the file has not changed for this long.
EMPTY_SECONDS = 3  # Many programs empty or remove the file first, so that state is given longer.
BLOCK_BYTES = 2**16
MAX_LINE_CHARACTERS = 2**26
MAX_NEW_BYTES = 2**25  # New lines are read into memory at once.


class SharedFile:
    """Each write raises `ChangedElsewhere`, and writes nothing, if the file is not as it was last read or written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.encoding = "utf-8"
        self._stamp: tuple[int, int, int] | None = None
        self._crc = 0
        self._end = b""  # The last block of the file, as it was at `_stamp`.
        self._was_read = False
        self._synced = time.monotonic()

    def has_changed(self) -> bool:
        return self._current_stamp() != self._stamp

    def accept(self) -> None:
        """Take the file's present content as the one that later writes build on. Call this before reading it."""
        if self._was_read and self.has_changed():
            self._wait_for_save()
        self._was_read, self._stamp, self._crc = True, self._current_stamp(), self._current_crc()
        self._end = b""
        if self._stamp:
            with self.path.open("rb") as file:
                # Only lines with other bytes than ASCII tell encodings apart. A half-written last line would mislead.
                telling = (line for line in file if not line.isascii() and line.endswith((b"\n", b"\r")))
                start, sample = file.readline(BLOCK_BYTES), b"".join(islice(telling, 100))
                self._end = _block_before(file, self._stamp[1])
            is_plain = (start + sample).isascii() and b"\0" not in start
            self.encoding = "utf-8" if is_plain else encoding_of(start + sample)

    def lines(self) -> Iterator[str]:
        """Yield the lines with their own line ends. Bytes that are not valid text are written back unchanged."""
        if self._stamp:
            with self.path.open(encoding=self.encoding, errors="surrogateescape", newline="") as file:
                try:
                    yield from iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
                except UnicodeError:
                    raise OutputError(f"{self.path} is not valid {self.encoding} text. Save it as UTF-8.") from None

    def new_lines(self) -> list[str] | None:
        """Accept and return the lines that were appended, if that is all that has happened to the file.

        Only the end of the old content is compared. An edit that this misses is still found before `replace`.
        """
        old, new = self._stamp, self._current_stamp()
        if not (old and new and self.encoding.startswith("utf-8") and old[0] == new[0]):
            return None
        with self.path.open("rb") as file:
            if not 0 < new[1] - old[1] <= MAX_NEW_BYTES or _block_before(file, old[1]) != self._end:
                return None
            data = file.read(new[1] - old[1])
        if not self._end.endswith(b"\n") or not data.endswith(b"\n"):
            return None
        self._grow(data, new[2])
        return io.StringIO(data.decode(errors="surrogateescape"), newline="").readlines()

    def append(self, text: str, *, is_durable: bool) -> None:
        """The file is opened for each line, so that other programs may replace it, even on Windows."""
        if self.has_changed() or not self._stamp:
            raise ChangedElsewhere
        data = text.encode(errors="surrogateescape")
        with self.path.open("ab", buffering=0) as file:
            start, written = file.tell(), 0
            try:
                while written < len(data):
                    written += file.write(data[written:]) or 0
                if is_durable or time.monotonic() > self._synced + SYNC_SECONDS:
                    os.fsync(file.fileno())
                    self._synced = time.monotonic()
            except BaseException:
                file.truncate(start)
                raise
            # If a save came between the check and the write, the inode or size will not match at the next check.
            self._grow(data, os.fstat(file.fileno()).st_mtime_ns)

    def replace(self, lines: Iterable[str], encoding: str) -> None:
        """`encoding` is UTF-8, with or without a byte-order mark."""
        crc = size = 0

        def pieces() -> Iterator[bytes]:
            nonlocal crc, size
            for line in lines:
                data = line.encode("utf-8" if size else encoding, "surrogateescape")
                crc, size = zlib.crc32(data, crc), size + len(data)
                yield data

        def check() -> None:
            # Sorting keeps the size, and some file systems keep times only to two seconds. So compare the content too.
            if self._current_crc() != self._crc or self.has_changed():
                raise ChangedElsewhere

        replace_file(self.path, pieces(), check)
        info = self.path.stat()
        self._stamp, self._crc, self.encoding = (info.st_ino, size, info.st_mtime_ns), crc, encoding
        with self.path.open("rb") as file:
            self._end = _block_before(file, size)

    def sync(self) -> None:
        with suppress(OSError), self.path.open("r+b") as file:
            os.fsync(file.fileno())

    def _grow(self, data: bytes, mtime_ns: int) -> None:
        assert self._stamp
        self._stamp = (self._stamp[0], self._stamp[1] + len(data), mtime_ns)
        self._crc, self._end = zlib.crc32(data, self._crc), (self._end + data)[-BLOCK_BYTES:]

    def _wait_for_save(self) -> None:
        stamp, since = self._current_stamp(), time.monotonic()
        while time.monotonic() < since + (SAVE_SECONDS if stamp and stamp[1] else EMPTY_SECONDS):
            time.sleep(0.02)
            if (current := self._current_stamp()) != stamp:
                stamp, since = current, time.monotonic()

    def _current_stamp(self) -> tuple[int, int, int] | None:
        try:
            info = self.path.stat()
        except FileNotFoundError:
            return None
        return info.st_ino, info.st_size, info.st_mtime_ns

    def _current_crc(self) -> int:
        crc = 0
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                crc = zlib.crc32(block, crc)
        return crc


def _block_before(file: BinaryIO, position: int) -> bytes:
    file.seek(start := max(0, position - BLOCK_BYTES))
    return file.read(position - start)
