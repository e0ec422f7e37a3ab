"""Each picture's vector and label scores on disk, so that new examples need no picture to be encoded again."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from lfm_tasks.background import forks_postponed
from lfm_tasks.errors import first_line, warn

from .disk_cache import DiskFeatureCache, verified, with_checksum

RECORDS_BUDGET_BYTES = 2**30
FEATURES_BUDGET_BYTES = 2**30
LOCK_SECONDS = 10
_SCHEMA = "create table if not exists records (key blob primary key, data blob, day integer)"


class TeachingCache:
    """It never raises. What is missing, damaged or cannot be written is simply computed again.

    Records are small and many, so they share a database. `features` has the full image features of as many recent
    pictures as fit. Those are needed only to score a new list of labels.
    """

    def __init__(self, folder: Path, model: str, budget_bytes: int = RECORDS_BUDGET_BYTES) -> None:
        self._path = folder / "records.db"
        self._model = model
        self._budget_bytes = budget_bytes
        self.features = DiskFeatureCache(folder / "features", model, FEATURES_BUDGET_BYTES)

    def get(self, key: object) -> bytes | None:
        hashed, found = self._hashed(key), None
        with self._errors_caught(), self._opened() as database:
            if found := database.execute("select data, day from records where key = ?", [hashed]).fetchone():
                database.execute("update records set day = ?1 where key = ?2 and day != ?1", [_today(), hashed])
        return verified(found[0]) if found and isinstance(found[0], bytes) else None

    def put(self, key: object, numbers: NDArray[Any]) -> None:
        with self._errors_caught(), self._opened() as database:
            record = (self._hashed(key), with_checksum(numbers.tobytes()), _today())
            database.execute("insert or replace into records values (?, ?, ?)", record)
            used = "select (page_count - freelist_count) * page_size from pragma_page_count, pragma_freelist_count"
            if database.execute(f"{used}, pragma_page_size").fetchone()[0] > self._budget_bytes:
                oldest = "select rowid from records order by day, rowid limit (select count(*) / 10 + 1 from records)"
                database.execute(f"delete from records where rowid in ({oldest})")

    def _hashed(self, key: object) -> bytes:
        return hashlib.sha256(repr((self._model, key)).encode()).digest()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """No connection outlives a call, so none crosses a fork or keeps the user from deleting the folder."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with forks_postponed(), closing(sqlite3.connect(self._path, LOCK_SECONDS, isolation_level=None)) as database:
            database.execute("pragma synchronous = off")  # A power cut may lose the cache, but nothing else.
            database.execute(_SCHEMA)
            yield database

    @contextmanager
    def _errors_caught(self) -> Iterator[None]:
        try:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError):  # It is locked, full or read-only, but not damaged.
                    raise
                self._path.unlink(missing_ok=True)
        except (OSError, sqlite3.Error) as error:
            _warn_once(self._path.parent, first_line(error))


@cache
def _warn_once(folder: Path, cause: str) -> None:
    warn(
        f"Cannot use the cache in {folder} ({cause}), so later runs will encode these pictures again. "
        "Make it writable, or set LLM_LFM_CACHE to another folder."
    )


def _today() -> int:
    """Use is recorded by the day, so that most reads write nothing."""
    return int(time.time() // 86400)
