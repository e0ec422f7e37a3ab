"""The rows of a run. Every change that it makes goes through here, and keeps what a person typed."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from . import rows
from .base import ChangedElsewhere, Output, Record
from .current_rows import CurrentRows
from .locks import WriteLock, run_lock
from .row_table import RowState
from .rows import Row

WAIT_SECONDS = 600  # For a review to read or rewrite the output.
_NOTES = {"doubt", "stale", "escalation"}  # The keys that say what a run thinks of a row.
REPLACED = "Another picture has taken this file's name."
# `written` has the rows that this run wrote, and `moves` the files that it found under new names. If a program that
# opened the output earlier saves over it, both are put back. `unsaved` has the rows that the run has changed or deleted
# since it last saved, with the notes among those changes.
_SCHEMA = """
create table written (uri, task, page, sha256, json, primary key (uri, task, page));
create table moves (old_uri, sha256, new_uri, file_keys, primary key (old_uri, sha256));
create index by_new_uri on moves (new_uri);
create table moving (number, json, file_keys);
create table unsaved (uri, task, page, sha256, notes, is_deleted, primary key (uri, task, page));
"""
_AT_KEY = "where uri = ? and task = ? and page = ?"


class ResultIndex(CurrentRows):
    def __init__(self, output: Output | None, schemas: Mapping[str, dict[str, Any]] | None = None) -> None:
        super().__init__(output, schemas)
        self._write_lock = WriteLock(output.path, WAIT_SECONDS) if output else nullcontext()
        self._count = 0
        self.scratch = self._table.database
        self.scratch.executescript(_SCHEMA)

    def states(self, uri: str) -> list[RowState]:
        return self._table.states(uri)

    def index_by_content(self) -> None:
        """A run with nothing to do never needs this index."""
        self.scratch.execute("create index if not exists by_content on rows (sha256, page, job, failed)")

    def find(self, uri: str, sha256: str, page: int | None, jobs: Sequence[str], *, old_failures: bool) -> Row | None:
        """Find a row for this content, preferably the file's own. `old_failures` allows errors from earlier runs."""
        self.index_by_content()
        where = "sha256 = ? and page = ? and job = ? and (not failed or is_new or (? and not needs_extra))"
        first = self._table.first
        for job in jobs:
            values = [sha256, page or 0, job, old_failures]
            # "+" keeps SQLite from using the content index.
            if row := first(f"uri = ? and +{where}", uri, *values) or first(f"{where} order by failed", *values):
                return row
        return None

    def add(self, row: Row) -> tuple[Row, bool]:
        """Store a new answer with what people typed for it. Returns the stored row, and whether it replaced one."""
        added = self._in_step(lambda: self._add(row))
        self.scratch.execute(f"delete from unsaved {_AT_KEY}", _key(row))
        return added

    def update(self, row: Row, keys: Mapping[str, Any]) -> None:
        """Change some keys of a row. The output gets the change at the next `save`."""
        number, stored = self._table.at(row["uri"], row["task"], row["page"])
        if number is not None and stored:
            self._note_unsaved(stored, keys if keys.keys() <= _NOTES else {})
            self._plan(number, rows.changed(stored, **keys))

    def delete(self, uri: str, task: str, page: int | None, reason: str) -> None:
        """A row that holds a person's work is not deleted. It is flagged with `reason`, and parted from its file."""
        number, row = self._table.at(uri, task, page)
        if number is None or not row:
            return
        self._note_unsaved(row, {}, is_deleted=True)
        if rows.is_reviewed(row):
            self._plan(number, row | {"uri": f"{uri}#{secrets.token_hex(4)}", "stale": reason})
        else:
            self._table.plan(number, "remove")

    def move(self, moves: Iterator[tuple[str, str, dict[str, Any]]]) -> None:
        """Each move has a file's old URI, its hash and its new keys. All are made at once, as names may be swapped."""
        for uri, sha256, keys in moves:
            values = [keys["uri"], json.dumps(keys), uri, sha256]
            # If the file had moved before in this run, its first name must lead to its latest one.
            self.scratch.execute("update moves set new_uri = ?, file_keys = ? where new_uri = ? and sha256 = ?", values)
            self.scratch.execute("insert or replace into moves values (?3, ?4, ?1, ?2)", values)
        with self._lock():  # No review may save a row under its old name in between.
            self._in_step(self._make_moves)
            self.save()

    def save(self) -> None:
        """Merge what other programs have saved, and take the rows that this run replaced out of the output."""

        def work() -> None:
            # A review takes out the rows that it replaced. Else a watching run would rewrite the file after each edit.
            if self._table.has_changes("not can_wait"):
                self._apply_changes()

        self._in_step(work)
        self.refresh()

    def _start(self, cleanup: ExitStack) -> None:
        if self._output:
            cleanup.enter_context(run_lock(self._output.path))
        super()._start(cleanup)

    def _finish(self) -> None:
        self._in_step(self._apply_changes)

    def _lock(self) -> AbstractContextManager[object]:
        return self._write_lock

    def _load(self, records: Iterator[Record]) -> None:
        assert self._output
        super()._load(records)
        self._output.open()
        moved = self._make_moves()
        # Copied rows must be told from ours, and moved rows must be at their new names, before any is replaced.
        if moved or self._table.has_copies():
            super()._apply_changes()
            raise ChangedElsewhere
        self._restore_written()
        self._restore_unsaved()

    def _take_new(self, record: Record) -> bool:
        """A review has written this row. If the run has changed it too, the run's change must be made on top."""
        if record.row and self.scratch.execute(f"select 1 from unsaved {_AT_KEY}", _key(record.row)).fetchone():
            return False
        return super()._take_new(record)

    def _apply_changes(self) -> None:
        super()._apply_changes()
        self.scratch.executescript("delete from changes; delete from unsaved;")

    def _add(self, row: Row) -> tuple[Row, bool]:
        number, old = self._table.at(row["uri"], row["task"], row["page"])
        row = row | {"saves": old["saves"] if old else 0}
        if self._corrector:
            if source := old if old and rows.is_reviewed(old) else self._reviewed_copy(row, old):
                row = self._corrector.settled(rows.changed(row, **rows.review_of(source)))
            if not old and (own := self._table.own_row(row)):  # It was typed by hand, or its JSON was damaged.
                number, row = own[0], self._corrector.with_own_row(row, own[1])
        stored = self._next_version(row, old, number)
        if self._output:
            self._write([(stored, number)])
        else:
            self._count += 1
            self._put(number or self._count, stored, is_new=True)
        values = (*_key(row), row["sha256"], json.dumps(row))
        self.scratch.execute("insert or replace into written values (?, ?, ?, ?, ?)", values)
        self.scratch.execute("delete from moves where old_uri = ? and sha256 = ?", [row["uri"], row["sha256"]])
        return row | {"version": stored["version"]}, bool(old)

    def _reviewed_copy(self, row: Row, old: Row | None) -> Row | None:
        """A new copy of a picture starts with what was typed for the original. After that, each has its own."""
        if old and old["sha256"] == row["sha256"]:
            return None
        values = (row["sha256"], row["task"], row["page"] or 0)
        where = "reviewed and {} = ? and task = ? and page = ?".format
        return self._table.first(where("sha256"), *values) or self._table.first(where("checked_content"), *values)

    def _make_moves(self) -> bool:
        """A move is skipped if it was made already, which is when the new name has rows for that content."""
        self.scratch.executescript("""
            delete from moving;
            insert into moving select number, json, file_keys from moves join rows
              on (uri, +rows.sha256) = (old_uri, moves.sha256)
              where not exists (select 1 from rows where uri = new_uri and +sha256 = moves.sha256);
            delete from rows where number in (select number from moving);
        """)
        for number, text, keys in self.scratch.execute("select * from moving"):
            row = rows.loads(text)
            assert row
            self.scratch.execute("delete from written where uri = ? and sha256 = ?", [row["uri"], row["sha256"]])
            row |= json.loads(keys) | {"stale": None}
            self.delete(row["uri"], row["task"], row["page"], REPLACED)
            self._plan(number, row)
        return bool(self.scratch.execute("select 1 from moving").fetchone())

    def _restore_written(self) -> None:
        for (rowid,) in self.scratch.execute("select rowid from written order by rowid").fetchall():
            row: Row = json.loads(
                self.scratch.execute("select json from written where rowid = ?", [rowid]).fetchone()[0]
            )
            number, saved = self._table.at(row["uri"], row["task"], row["page"])
            if saved and all(saved.get(key) == row.get(key) for key in ("job", "sha256", "model_error", "seconds")):
                self.scratch.execute("update rows set is_new = 1 where number = ?", [number])
            elif saved or os.path.lexists(rows.path_of(row["uri"])):  # A person may delete a file with its row.
                self._add(row)

    def _note_unsaved(self, row: Row, notes: Mapping[str, Any], *, is_deleted: bool = False) -> None:
        earlier = self.scratch.execute(f"select notes from unsaved {_AT_KEY}", _key(row)).fetchone()
        text = json.dumps({**json.loads(earlier[0] if earlier else "{}"), **notes})
        values = (*_key(row), row["sha256"], text, is_deleted)
        self.scratch.execute("insert or replace into unsaved values (?, ?, ?, ?, ?, ?)", values)

    def _restore_unsaved(self) -> None:
        """A change to a person's work may no longer be right, and so is left to the next run."""
        self.scratch.execute("delete from unsaved where notes = '{}' and not is_deleted")
        for uri, task, page, sha256, notes, is_deleted in self.scratch.execute("select * from unsaved"):
            number, row = self._table.at(uri, task, page)
            if number is None or not row or row["sha256"] != sha256:
                continue
            if not is_deleted:
                self._plan(number, row | json.loads(notes))
            elif not rows.is_reviewed(row):
                self._table.plan(number, "remove")


def _key(row: Row) -> tuple[str, str, int]:
    return row["uri"], row["task"], row["page"] or 0
