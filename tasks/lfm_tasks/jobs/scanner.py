"""Find the files that need work, once or repeatedly, and pass them to the planner."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..outputs.rows import path_of
from .escalator import Escalator
from .inputs import InputFile
from .moves import Moves
from .planner import FilePlanner

POLL_SECONDS = 0.5
SETTLE_SECONDS = 1  # A watched file must stay unchanged for this long before it is read.
INCOMPLETE_SECONDS = 30  # A watched file that cannot be opened gets this long before it counts as failed.


@dataclass
class FolderScanner:
    planner: FilePlanner
    list_files: Callable[[], Iterator[InputFile]]
    limit: int | None
    escalator: Escalator | None

    def __post_init__(self) -> None:
        self._resume, self._summary = self.planner.resume, self.planner.writer.summary
        self._scratch = self._resume.index.scratch
        self._scratch.executescript("""
            create table seen (uri primary key, size, mtime_ns, since, is_handled) without rowid;
            create table todo (kind, path, uri, size, mtime_ns, problem, since);
            create index todo_by_size on todo (size);
        """)
        self._moves = Moves(self._resume.index, self.planner.writer)

    def once(self) -> None:
        self._scan(settle_seconds=0)
        self._plan_files(incomplete_seconds=0)
        self._finish_answers()
        self._moves.delete_twins()

    def watch(self) -> None:
        self.planner.writer.doubts.mark(self._resume.index)  # The end of this run, which does it too, is far off.
        while True:
            started = time.monotonic()
            is_complete = self._scan(SETTLE_SECONDS)
            pause = max(POLL_SECONDS, 3 * (time.monotonic() - started))  # A large folder must not keep a core busy.
            is_complete &= self._plan_files(INCOMPLETE_SECONDS)
            self._finish_answers()
            self._resume.index.save()
            if is_complete:
                return
            time.sleep(pause)

    def count_rows(self) -> None:
        """Settle the output's doubts, and count them with its errors and corrections, those of earlier runs too."""
        doubts = self.planner.writer.doubts
        self._summary.thresholds, self._summary.accepted = doubts.thresholds, doubts.mark(self._resume.index)
        for row in self._resume.index.rows("reviewed or needs_review"):
            self._summary.checked += row["checked"]
            if row["needs_review"]:
                self._summary.count_problem(row)
        for row in self._resume.index.rows("failed"):
            was_seen = self._scratch.execute("select 1 from seen where uri = ?", [row["uri"]]).fetchone()
            if row["error"] and (was_seen or os.path.lexists(path_of(row["uri"]))):
                page = f", page {row['page']}" if row["page"] else ""
                self._summary.count_error(row["file"], f"{row['error']} ({row['task']}{page})")

    def _finish_answers(self) -> None:
        self.planner.dispatcher.finish()
        if self.escalator:
            self.escalator.run()

    def _scan(self, settle_seconds: float) -> bool:
        """List the files that need work. Returns True if the limit is reached and all those files stopped changing."""
        summary, now, is_settled = self._summary, time.monotonic(), True
        self._scratch.execute("delete from todo")
        summary.skipped_files = summary.ignored_paths = 0
        counted: set[str] = set()
        for file in self.list_files():
            if file.kind in ("folder", "other", "ignored"):
                self._resume.delete_errors(file)
                summary.skipped_files += file.kind == "other"
                summary.ignored_paths += file.kind == "ignored"
                continue
            counted |= {file.uri} if self.limit else set()  # Paths may overlap, so count each file once.
            if self._resume.is_up_to_date(file):
                inserted = self._scratch.execute("insert or ignore into seen (uri) values (?)", [file.uri])
                summary.up_to_date_files += inserted.rowcount
            else:
                since, is_handled = self._seen_state(file, now)
                is_settled &= is_handled or now - since >= settle_seconds
                if not is_handled and now - since >= settle_seconds:
                    values = (file.kind, os.fsencode(file.path), *file[2:], since)
                    self._scratch.execute("insert into todo values (?, ?, ?, ?, ?, ?, ?)", values)
                    self._set_handled(file, True)
                    summary.total_files += 1
            if len(counted) == self.limit:
                return is_settled
        return False

    def _plan_files(self, incomplete_seconds: float) -> bool:
        """Plan the listed files. Returns False if any of them was incomplete, and so was left for a later scan."""
        self.planner.writer.report_progress()
        self._moves.follow(file for file, _ in self._todo())
        is_complete = True
        for file, since in self._todo():
            if not self.planner.plan(file, may_be_incomplete=time.monotonic() - since < incomplete_seconds):
                self._set_handled(file, False)
                self._summary.total_files -= 1
                is_complete = False
            self.planner.dispatcher.collect(0)
        return is_complete

    def _todo(self) -> Iterator[tuple[InputFile, float]]:
        last = 0
        while batch := self._scratch.execute("select rowid, * from todo where rowid > ? limit 256", [last]).fetchall():
            last = batch[-1][0]
            for _, kind, path, *values, since in batch:
                yield InputFile(kind, os.fsdecode(path), *values), since

    def _seen_state(self, file: InputFile, now: float) -> tuple[float, bool]:
        """Return when this run first saw the file at its present size and time, and whether it has been handled."""
        query = "select since, is_handled from seen where uri = ? and size is ? and mtime_ns is ? and since notnull"
        values = (file.uri, file.size, file.mtime_ns)
        if found := self._scratch.execute(query, values).fetchone():
            return found[0], found[1]
        self._scratch.execute("insert or replace into seen values (?, ?, ?, ?, 0)", (*values, now))
        return now, False

    def _set_handled(self, file: InputFile, is_handled: bool) -> None:
        self._scratch.execute("update seen set is_handled = ? where uri = ?", [is_handled, file.uri])
