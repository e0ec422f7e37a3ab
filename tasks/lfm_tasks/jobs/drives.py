"""Tell a file that is gone from one whose drive is only unplugged."""

# ruff: noqa: PTH120 (pathlib is too slow for 100,000 names, and raises on some odd ones)
import os
import re
from contextlib import suppress
from functools import lru_cache

from ..outputs.rows import path_of

# Rows of format 1 do not name their drive. These are the usual places for one.
_USUAL_DRIVE = re.compile(r"(/Volumes|/mnt|(/run)?/media(/[^/]+)?)/[^/]+(?=/)|[A-Za-z]:\\|\\\\[^\\]+\\[^\\]+")


def drive_of(uri: str) -> str:
    """Return the mount point of the file's drive."""
    return _mount_point(uri.rpartition("/")[0])


@lru_cache(maxsize=256)
def _mount_point(folder_uri: str) -> str:
    folder = os.fspath(path_of(f"{folder_uri}/"))
    while not os.path.ismount(folder) and (parent := os.path.dirname(folder)) != folder:
        folder = parent
    return folder


def missing_drive(uri: str, drive: str | None) -> str | None:
    """Return the file's drive if it is not mounted. Its mount point is then missing, or an empty folder."""
    if drive is None and (usual := _USUAL_DRIVE.match(os.fspath(path_of(uri)))):
        drive = usual[0]
    return drive if drive and not os.path.ismount(drive) and not has_files(drive) else None


def has_files(folder: str | os.PathLike[str]) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False
