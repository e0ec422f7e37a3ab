"""Look for work, once or again and again, and hand it to the clerk."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..outputs.rows import path_of
from .inputs import InputFile
from .planner import FilePlanner

POLL_SECONDS = 0.5
SETTLE_SECONDS = 1  # A watched file must stay unchanged this long.
INCOMPLETE_SECONDS = 30  # And one that is not yet a whole picture gets this long before it counts as bad.


@dataclass
class FolderScanner:
    planner: FilePlanner
    list_files: Callable[[], Iterator[InputFile]]
    limit: int | None

    def __post_init__(self) -> None:
        self._resume, self._summary = self.planner.resume, self.planner.writer.summary
        self._scratch = self._resume.index.scratch
        self._scratch.executescript("""
            create table seen (uri primary key, size, mtime_ns, since, is_handled) without rowid;
            create table todo (kind, path, uri, size, mtime_ns, problem, since);
        """)

    def once(self) -> None:
        self._scan(settle_seconds=0)
        self._plan_files(incomplete_seconds=0)
        self.planner.dispatcher.finish()

    def watch(self) -> None:
        while True:
            started = time.monotonic()
            is_complete = self._scan(SETTLE_SECONDS)
            pause = max(POLL_SECONDS, 3 * (time.monotonic() - started))  # A large folder must not keep a core busy.
            is_complete &= self._plan_files(INCOMPLETE_SECONDS)
            self.planner.dispatcher.finish()
            self._resume.index.compact()
            if is_complete:
                return
            time.sleep(pause)

    def count_errors(self) -> None:
        for row in self._resume.index.failures():
            was_seen = self._scratch.execute("select 1 from seen where uri = ?", [row["uri"]]).fetchone()
            if was_seen or os.path.lexists(path_of(row["uri"])):
                page = f", page {row['page']}" if row["page"] else ""
                self._summary.count_error(row["file"], f"{row['error']} ({row['task']}{page})")

    def _scan(self, settle_seconds: float) -> bool:
        """List the files that need work. Returns whether the limit is reached, with none of them still settling."""
        summary, now, is_settled = self._summary, time.monotonic(), True
        self._scratch.execute("delete from todo")
        summary.skipped_files = 0
        counted: set[str] = set()
        for file in self.list_files():
            if file.kind in ("folder", "other"):
                self._resume.delete_errors(file)
                summary.skipped_files += file.kind == "other"
                continue
            counted |= {file.uri} if self.limit else set()  # Paths may overlap.
            if self._resume.is_up_to_date(file):
                noted = self._scratch.execute("insert or ignore into seen (uri) values (?)", [file.uri])
                summary.up_to_date_files += noted.rowcount
            else:
                since, is_handled = self._history(file, now)
                is_settled &= is_handled or now - since >= settle_seconds
                if not is_handled and now - since >= settle_seconds:
                    facts = (file.kind, os.fsencode(file.path), *file[2:], since)
                    self._scratch.execute("insert into todo values (?, ?, ?, ?, ?, ?, ?)", facts)
                    self._mark(file, True)
                    summary.total_files += 1
            if len(counted) == self.limit:
                return is_settled
        return False

    def _plan_files(self, incomplete_seconds: float) -> bool:
        """Returns whether nothing was left for later."""
        self.planner.writer.report_progress()
        is_complete = True
        last = 0
        while batch := self._scratch.execute("select rowid, * from todo where rowid > ? limit 256", [last]).fetchall():
            for last, kind, path, *facts, since in batch:  # noqa: B007 (it finds the next batch)
                file = InputFile(kind, os.fsdecode(path), *facts)
                if not self.planner.plan(file, may_be_incomplete=time.monotonic() - since < incomplete_seconds):
                    self._mark(file, False)
                    self._summary.total_files -= 1
                    is_complete = False
                self.planner.dispatcher.collect(0)
        return is_complete

    def _history(self, file: InputFile, now: float) -> tuple[float, bool]:
        """Since when this run has seen the file as it is, and whether it has dealt with it."""
        query = "select since, is_handled from seen where uri = ? and size is ? and mtime_ns is ? and since notnull"
        facts = (file.uri, file.size, file.mtime_ns)
        if found := self._scratch.execute(query, facts).fetchone():
            return found[0], found[1]
        self._scratch.execute("insert or replace into seen values (?, ?, ?, ?, 0)", (*facts, now))
        return now, False

    def _mark(self, file: InputFile, is_handled: bool) -> None:
        self._scratch.execute("update seen set is_handled = ? where uri = ?", [is_handled, file.uri])
