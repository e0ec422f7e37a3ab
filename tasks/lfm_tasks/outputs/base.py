"""The protocol of an output format, and the safe file writing that the formats share."""

import ctypes
import errno
import os
import shutil
import sqlite3
import sys
import time
import zlib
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


def hidden_sibling(path: Path, ending: str) -> Path:
    """Name a hidden file beside `path`. File systems allow 255 bytes in a name, so a long one is shortened."""
    name = os.fsencode(path.name)
    short = path.name if len(name) <= 200 else f"{name[:180].decode(errors='ignore')}{zlib.crc32(name):08x}"
    return path.with_name(f".{short}.{ending}")


def replace_file(path: Path, pieces: Iterable[bytes], check: Callable[[], None] = lambda: None) -> None:
    """Replace the file's content, so that a reader finds either the old or the new. `check` runs just before that."""
    path = Path(os.path.realpath(path))
    draft = hidden_sibling(path, "llm-lfm-draft")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copystat(path, draft)  # On Linux, this includes the extended attributes.
            os.utime(draft)
            if hasattr(os, "chown"):
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        check()
        if not _rename_over(draft, path):
            # Writing in place is not atomic, so the draft stays under another name until it is done.
            copy = draft.replace(hidden_sibling(path, "llm-lfm-copy"))
            with copy.open("rb") as source, path.open("r+b") as target:
                shutil.copyfileobj(source, target)
                target.truncate()
                os.fsync(target.fileno())
            copy.unlink()
    finally:
        draft.unlink(missing_ok=True)


def _rename_over(draft: Path, path: Path) -> bool:
    """Returns False if the file must be written in place."""
    if path.exists() and (path.stat().st_nlink > 1 or _has_macos_attributes(path)):
        return False  # A new file would lose the other names, or the Finder's tags.
    try:
        draft.replace(path)
    except PermissionError:  # Windows refuses while another program has the file open, even to read it.
        return False
    return True


def _has_macos_attributes(path: Path) -> bool:
    """Python cannot copy extended attributes on macOS. The system puts its own `provenance` on nearly every file."""
    if sys.platform == "darwin":
        names = ctypes.create_string_buffer(2**16)
        size = ctypes.CDLL(None).listxattr(os.fsencode(path), names, ctypes.c_size_t(len(names)), 0)
        return bool(set(names.raw[: max(size, 0)].split(b"\0")) - {b"", b"com.apple.provenance"})
    return False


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
