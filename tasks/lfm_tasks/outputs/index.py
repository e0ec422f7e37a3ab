"""An index of an output's rows. It lives in a temporary database, so memory use does not grow with the rows."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, Self

from ..errors import OutputError
from .base import Output
from .rows import Row

# `former` keeps the answers of replaced and deleted rows. `dropped` has the rows still to be removed from the output.
_SCHEMA = """
pragma journal_mode = off;
create table rows (uri, task, page, number, job, size, mtime_ns, sha256, pages, failed, file, is_new, json,
                   unique (uri, task, page));
create table former (sha256, page, job, json, primary key (sha256, page, job));
create table dropped (number integer primary key);
create trigger replacing after update on rows begin insert or ignore into dropped values (old.number); end;
"""
_COLUMNS = "number, job, size, mtime_ns, sha256, pages, failed, file, is_new, json"
_INSERT = f"""insert into rows values ({", ".join("?" * 13)})
on conflict (uri, task, page) do update set ({_COLUMNS}) = (excluded.{_COLUMNS.replace(", ", ", excluded.")})"""


class RowState(NamedTuple):
    """Enough of a row to tell whether it is up to date."""

    task: str
    page: int
    job: str
    size: int | None
    mtime_ns: int | None
    sha256: str | None
    pages: int | None
    failed: bool
    is_new: bool  # This run wrote it.


class ResultIndex:
    """Holds one row for each file, page and task. A later row replaces an earlier one."""

    def __init__(self, output: Output | None, *, writable: bool = True) -> None:
        self._output = output
        self._writable = writable
        self._cleanup = ExitStack()
        self._added = 0
        self._is_renumbered = False
        self.scratch = sqlite3.connect("")

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.scratch.close)
            self.scratch.executescript(_SCHEMA)
            if self._output and self._writable:
                self._lock(self._output, cleanup)
                cleanup.callback(self._output.close)
            self._load()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        # If the run already failed, an error while compacting must not hide the first one.
        with self._cleanup, suppress(*((OSError, sqlite3.Error) if error_type else ())):
            if self._writable:
                self._compact()

    def is_dropped(self, number: int) -> bool:
        """Whether the output's row of this number has been replaced or deleted."""
        return bool(self.scratch.execute("select 1 from dropped where number = ?", [number]).fetchone())

    def states(self, uri: str) -> list[RowState]:
        query = "select task, page, job, size, mtime_ns, sha256, pages, failed, is_new from rows where uri = ?"
        return list(map(RowState._make, self.scratch.execute(query, [uri])))

    def find(self, uri: str, sha256: str, page: int | None, jobs: Sequence[str], *, old_failures: bool) -> Row | None:
        """Find a row for this content, preferably the file's own. `old_failures` allows errors from earlier runs."""
        self.scratch.execute("create index if not exists by_content on rows (sha256, page, job, failed)")
        where = "sha256 = ? and page = ? and job = ? and (not failed or is_new or ?)"
        own = f"select json from rows where uri = ? and +{where}"  # "+" keeps SQLite from using the content index.
        other = f"select json from rows where {where} order by failed limit 1"
        former = "select json from former where (sha256, page, job) = (?, ?, ?)"
        for job in jobs:
            values = [sha256, page or 0, job, old_failures]
            if row := self._first(own, [uri, *values]) or self._first(other, values):
                return row
            if row := self._first(former, values[:3]):
                return row | {"uri": ""}  # No file has this row any more.
        return None

    def same_file_elsewhere(self, row: Row) -> list[str]:
        """Return other URIs with this name and content, as when a folder has moved together with its results."""
        self.scratch.execute("create index if not exists by_name on rows (file)")
        query = "select distinct uri from rows where file = ? and +sha256 = ? and uri != ?"
        return [other for (other,) in self.scratch.execute(query, [row["file"], row["sha256"], row["uri"]])]

    def add(self, row: Row) -> bool:
        """Returns whether it replaced a row."""
        key = (row["uri"], row["task"], row["page"] or 0)
        query = "select number from rows where uri = ? and task = ? and page = ?"
        old = [number for (number,) in self.scratch.execute(query, key)]
        self._keep_former(*key)
        self._added += 1
        number = self._output.add(row, old) if self._output else self._added
        self.scratch.execute(_INSERT, _record(number, row, json.dumps(row), is_new=True))
        return bool(old)

    def delete(self, uri: str, task: str, page: int) -> None:
        self._keep_former(uri, task, page)
        query = "delete from rows where uri = ? and task = ? and page = ? returning number"
        numbers = self.scratch.execute(query, [uri, task, page]).fetchall()
        self.scratch.executemany("insert or ignore into dropped values (?)", numbers)

    def failures(self) -> Iterator[Row]:
        return (json.loads(text) for (text,) in self.scratch.execute("select json from rows where failed"))

    def rows(self) -> Iterator[Row]:
        return (json.loads(text) for (text,) in self.scratch.execute("select json from rows order by number"))

    def compact(self) -> None:
        """Take replaced rows out of the output now, rather than at the end."""
        if self._compact():
            self.scratch.executescript("delete from rows; delete from dropped;")
            self._load()
            self._is_renumbered = False

    def _compact(self) -> bool:
        if not self._output or self._is_renumbered or not self.scratch.execute("select 1 from dropped").fetchone():
            return False
        self._is_renumbered = True  # Removing rows changes the numbers of the others.
        self._output.remove(self.is_dropped)
        self._output.close()
        return True

    def _load(self) -> None:
        if self._output:
            self.scratch.executemany(_INSERT, (_record(*found, is_new=False) for found in self._output.read()))
            if self._writable:
                self._output.open()

    def _keep_former(self, *key: str | int) -> None:
        """Keep a row's answer, because after files are renamed the same picture may appear under another name."""
        source = "select sha256, page, job, json from rows where uri = ? and task = ? and page = ? and not failed"
        self.scratch.execute(f"insert or replace into former {source}", key)

    def _first(self, query: str, values: Sequence[object]) -> Row | None:
        found = self.scratch.execute(query, values).fetchone()
        return json.loads(found[0]) if found else None

    @staticmethod
    def _lock(output: Output, cleanup: ExitStack) -> None:
        from filelock import FileLock, Timeout

        try:
            cleanup.enter_context(FileLock(output.path.with_name(f".{output.path.name[:200]}.lock"), timeout=0))
        except Timeout:
            raise OutputError(f"Another run is writing to {output.path}. Wait for it, or name another file.") from None


def _record(number: int, row: Row, text: str | bytes, *, is_new: bool) -> tuple[object, ...]:
    state = (row["job"], row["size"], row["mtime_ns"], row["sha256"], row["pages"], row["error"] is not None)
    return row["uri"], row["task"], row["page"] or 0, number, *state, row["file"], is_new, text
