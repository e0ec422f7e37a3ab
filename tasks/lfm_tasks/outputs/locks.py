"""The two locks of an output. The system frees them when their process ends, even if it is killed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..errors import OutputError
from .base import hidden_sibling

POLL_SECONDS = 0.002


@contextmanager
def run_lock(path: Path) -> Iterator[None]:
    """A run holds this for its whole life, so that no two runs answer the same files."""
    from filelock import FileLock, Timeout

    with ExitStack() as held:
        try:
            held.enter_context(FileLock(hidden_sibling(path, "lock"), timeout=0))
        except Timeout:
            raise OutputError(f"Another run is writing to {path}. Wait for it, or name another file.") from None
        yield


class WriteLock:
    """Runs and reviews hold this while they read or write, so that none replaces the file under another's append."""

    def __init__(self, path: Path, wait_seconds: float) -> None:
        from filelock import FileLock

        self._path, self._wait_seconds = path, wait_seconds
        self._lock = FileLock(hidden_sibling(path, "write.lock"))

    def __enter__(self) -> None:
        from filelock import Timeout

        try:
            self._lock.acquire(timeout=self._wait_seconds, poll_interval=POLL_SECONDS)
        except Timeout:
            raise OutputError(
                f"Another run or review has held {self._path} for {self._wait_seconds:g} seconds. If it is paused, as "
                "by Ctrl-Z, resume or end it, and try again."
            ) from None

    def __exit__(self, *error: object) -> None:
        self._lock.release()
