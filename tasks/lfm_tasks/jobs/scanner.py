"""Look for work, once or again and again, and hand it to the clerk."""

import os
import time
from collections.abc import Callable, Iterator

from ..outputs.index import ResultIndex
from .clerk import Clerk
from .dispatcher import Dispatcher
from .inputs import InputFile, path_of

POLL_SECONDS = 0.5
SETTLE_SECONDS = 1  # A watched file must stay unchanged this long.
PATIENCE_SECONDS = 30  # And one that is not yet a whole picture gets this long before it counts as bad.


class FolderScanner:
    def __init__(
        self,
        index: ResultIndex,
        clerk: Clerk,
        dispatcher: Dispatcher,
        entries: Callable[[], Iterator[InputFile]],
        limit: int | None,
        notify: Callable[[None], None],
    ) -> None:
        self._index = index
        self._clerk = clerk
        self._dispatcher = dispatcher
        self._entries = entries
        self._limit = limit
        self._notify = notify
        self._scratch = index.scratch
        self._scratch.executescript("""
            create table seen (uri primary key, size, mtime_ns, since, is_handled) without rowid;
            create table todo (kind, path, uri, size, mtime_ns, problem, since);
        """)

    def once(self) -> None:
        self._survey(settle_seconds=0)
        self._work(patience_seconds=0)
        self._dispatcher.finish()

    def watch(self) -> None:
        while True:
            started = time.monotonic()
            is_complete = self._survey(SETTLE_SECONDS)
            pause = max(POLL_SECONDS, 3 * (time.monotonic() - started))  # A large folder must not keep a core busy.
            is_complete &= self._work(PATIENCE_SECONDS)
            self._dispatcher.finish()
            self._index.tidy()
            if is_complete:
                return
            time.sleep(pause)

    def count_errors(self) -> None:
        summary = self._clerk.summary
        for row in self._index.failures():
            was_seen = self._scratch.execute("select 1 from seen where uri = ?", [row["uri"]]).fetchone()
            if was_seen or os.path.lexists(path_of(row["uri"])):
                page = f", page {row['page']}" if row["page"] else ""
                summary.count_error(row["file"], f"{row['error']} ({row['task']}{page})")

    def _survey(self, settle_seconds: float) -> bool:
        """List the files that need work. Returns whether the limit is reached, with none of them still settling."""
        summary, now, is_settled = self._clerk.summary, time.monotonic(), True
        self._scratch.execute("delete from todo")
        summary.skipped_files = 0
        counted: set[str] = set()
        for entry in self._entries():
            if entry.kind in ("folder", "other"):
                self._clerk.clear(entry)
                summary.skipped_files += entry.kind == "other"
                continue
            counted |= {entry.uri} if self._limit else set()  # Paths may overlap.
            if self._clerk.is_up_to_date(entry):
                noted = self._scratch.execute("insert or ignore into seen (uri) values (?)", [entry.uri])
                summary.up_to_date_files += noted.rowcount
            else:
                since, is_handled = self._history(entry, now)
                is_settled &= is_handled or now - since >= settle_seconds
                if not is_handled and now - since >= settle_seconds:
                    facts = (entry.kind, os.fsencode(entry.path), *entry[2:], since)
                    self._scratch.execute("insert into todo values (?, ?, ?, ?, ?, ?, ?)", facts)
                    self._mark(entry, True)
                    summary.total_files += 1
            if len(counted) == self._limit:
                return is_settled
        return False

    def _work(self, patience_seconds: float) -> bool:
        """Returns whether nothing was left for later."""
        self._notify(None)
        is_complete = True
        last = 0
        while batch := self._scratch.execute("select rowid, * from todo where rowid > ? limit 256", [last]).fetchall():
            for last, kind, path, *facts, since in batch:  # noqa: B007 (it finds the next batch)
                entry = InputFile(kind, os.fsdecode(path), *facts)
                if not self._clerk.handle(entry, is_patient=time.monotonic() - since < patience_seconds):
                    self._mark(entry, False)
                    self._clerk.summary.total_files -= 1
                    is_complete = False
                self._dispatcher.collect(0)
        return is_complete

    def _history(self, entry: InputFile, now: float) -> tuple[float, bool]:
        """Since when this run has seen the file as it is, and whether it has dealt with it."""
        query = "select since, is_handled from seen where uri = ? and size is ? and mtime_ns is ? and since notnull"
        facts = (entry.uri, entry.size, entry.mtime_ns)
        if found := self._scratch.execute(query, facts).fetchone():
            return found[0], found[1]
        self._scratch.execute("insert or replace into seen values (?, ?, ?, ?, 0)", (*facts, now))
        return now, False

    def _mark(self, entry: InputFile, is_handled: bool) -> None:
        self._scratch.execute("update seen set is_handled = ? where uri = ?", [is_handled, entry.uri])
