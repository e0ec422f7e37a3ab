"""The protocol of an output format, and the safe file writing that the formats share."""

import errno
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from ..errors import OutputError
from .rows import Row

SYNC_SECONDS = 1  # A power cut may lose this many seconds of rows. A killed process loses none.


class Output(Protocol):
    """A file of rows. Each row has a number, and later rows have higher numbers."""

    path: Path

    def read(self) -> Iterator[tuple[int, Row, str | bytes]]:
        """Yield each row with its number and its JSON. Raises `OutputError` for a file that is not ours."""

    def open(self) -> None:
        """Get ready to add rows, and drop a partly written last row. Call `read` first."""

    def add(self, row: Row, replacing: Iterable[int]) -> int:
        """Return the new row's number. A format may remove the `replacing` rows now, or leave them for `remove`."""

    def remove(self, is_dropped: Callable[[int], bool]) -> None: ...

    def close(self) -> None: ...


def not_ours(path: Path, why: str) -> OutputError:
    return OutputError(f"{path} is not a results file of llm-lfm ({why}), so it is left alone. Name another file.")


@contextmanager
def output_errors(path: Path | str, verb: str = "write") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.Error) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "disk" in str(error)
        fix = "Free some space" if is_full else "Check its folder and permissions, close programs that hold it,"
        cause = getattr(error, "strerror", None) or error
        message = f"Cannot {verb} {path}: {cause}. {fix} and run the command again; nothing is lost."
        raise OutputError(message) from error


def replace_file(path: Path, pieces: Iterable[bytes]) -> None:
    """Replace the file atomically, so that a reader finds either the old content or the new."""
    temporary = path.with_name(f".{path.name[:200]}.llm-lfm-draft")
    try:
        temporary.unlink(missing_ok=True)
        with temporary.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class Appender:
    """Appends whole records to a file. Anything after `length`, where its last whole record ends, is cut off."""

    def __init__(self, path: Path, length: int) -> None:
        self._file = path.open("a+b", buffering=0)
        if self._file.seek(0, os.SEEK_END) > length:
            self._file.truncate(length)
        self._length, self._synced = length, time.monotonic()
        self._file.seek(max(0, length - 1))
        if length and self._file.read(1) != b"\n":
            self.append(b"\n")

    def append(self, record: bytes) -> None:
        try:
            written = 0
            while written < len(record):
                written += self._file.write(record[written:]) or 0
        except BaseException:
            self._file.truncate(self._length)
            raise
        self._length += len(record)
        if time.monotonic() > self._synced + SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                os.fsync(self._file.fileno())
