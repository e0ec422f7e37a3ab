"""The protocol of an output format, and the safe file writing that the formats share."""

import ctypes
import errno
import os
import shutil
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from ..errors import OutputError
from .rows import Row

IS_SHORT = "\0short"  # In the `edits` of a line that ends early, this key names the cell that may have been cut off.


class Record(NamedTuple):
    """A line of an output, or a row of its table. `row` is None if a person added it, or its JSON was damaged."""

    number: int
    row: Row | None
    edits: dict[str, Any]  # By column, the cells that differ from what was written. An emptied cell is None.
    text: str = ""  # The stored JSON, if `row` was parsed from it unchanged. It saves writing the row out again.


# What to do with a record: write a row in its place, remove it, or make it the user's own by emptying its JSON.
Change = Row | Literal["remove", "release"]


class ChangedElsewhere(Exception):
    """Another program has written to the output since it was read. Nothing was written; read it again."""


class Output(Protocol):
    """A file of records. Their numbers hold from `read` until `apply`, or until another program changes the file."""

    path: Path

    def read(self) -> Iterator[Record]:
        """Raises `OutputError` for a file that is not ours."""

    def read_new(self) -> Iterable[Record] | None:
        """Read only the records that were written since the last read or write. None if others may have changed."""

    def open(self) -> None:
        """Get ready to write, and create the file if need be. Call `read` first."""

    def write(self, written: Sequence[tuple[Row, int | None]], *, is_durable: bool) -> list[int]:
        """Store all the rows or none, so that they survive a kill, and with `is_durable` a power cut.

        Each comes with the number of the record that it replaces. Returns their numbers, which are those same ones if
        the rows took their places.
        """

    def apply(self, change_of: Callable[[int], Change | None]) -> None:
        """Make all the changes, or none."""

    def has_changed(self) -> bool: ...

    def close(self) -> None: ...

    def column_names(self, fields: Iterable[str]) -> dict[str, str]:
        """Return the column of each field that has one."""

    def parse(self, cell: Any, schema: Mapping[str, Any]) -> Any:
        """Return the value that a person meant by a cell, or raise `ValueError`."""

    def is_same(self, cell: Any, value: Any) -> bool:
        """Whether the cell holds the value, perhaps as another program formatted it."""


def not_ours(path: Path, why: str) -> OutputError:
    return OutputError(f"{path} is not a results file of llm-lfm ({why}), so it is left alone. Name another file.")


@contextmanager
def output_errors(path: Path | str, verb: str = "write", retry: str = "run the command again") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.Error) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "disk" in str(
            error
        ).replace("disk image", "")
        fix = "Free some space" if is_full else "Check its folder and permissions, close programs that hold it,"
        cause = getattr(error, "strerror", None) or error
        message = f"Cannot {verb} {path}: {cause}. {fix} and {retry}; nothing is lost."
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
