"""An output's current rows. Every change to them goes through here, and keeps what a person typed."""

import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self, TypeVar

from ..errors import OutputError
from . import rows
from .base import ChangedElsewhere, Output, hidden_sibling
from .corrections import Corrector
from .field_schemas import FieldSchemas
from .merging import merged_rows
from .row_table import RowState, RowTable
from .rows import Row

T = TypeVar("T")
MAX_ATTEMPTS = 20  # To write while another program keeps changing the output.
EXAMPLE_ROWS = 500
REPLACED = "Another picture has taken this file's name."
# `written` has the rows that this run wrote, and `moves` the files that it found under new names. If a program that
# opened the output earlier saves over it, both are put back.
_SCHEMA = """
create table written (uri, task, page, sha256, json, primary key (uri, task, page));
create table moves (old_uri, sha256, new_uri, file_keys, primary key (old_uri, sha256));
create index by_new_uri on moves (new_uri);
create table moving (number, json, file_keys);
"""


class ResultIndex:
    """Holds one row for each file, page and task. `schemas` has the JSON Schema of each task that is about to run."""

    def __init__(
        self, output: Output | None, schemas: Mapping[str, dict[str, Any]] | None = None, *, writable: bool = True
    ) -> None:
        self._output, self._schemas, self._writable = output, schemas or {}, writable
        self._table = RowTable()
        self._fields: dict[tuple[str, str], FieldSchemas] = {}
        self._corrector = output and Corrector(output, self._fields_of)
        self._cleanup = ExitStack()
        self._needs_load = True  # The table may not match the output.
        self._count = 0
        self.scratch = self._table.database

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.scratch.close)
            self.scratch.executescript(_SCHEMA)
            if self._output:
                if self._writable:
                    _lock(self._output, cleanup)
                cleanup.callback(self._output.close)
            self.refresh()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        # If the run already failed, an error while saving must not hide the first one.
        with self._cleanup, suppress(*((OSError, sqlite3.Error, OutputError) if error_type else ())):
            if self._writable:
                self._in_step(self._apply_changes)

    def states(self, uri: str) -> list[RowState]:
        return self._table.states(uri)

    def rows(self, where: str = "1", *values: object) -> Iterator[Row]:
        """`where` is as for `RowTable`."""
        for row in self._table.rows(f"{where} order by number", *values):
            row.pop("schema", None)
            row.pop("day_first", None)
            yield row

    def stored_schemas(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and JSON Schema of the task of each job in the output."""
        return [(row["task"], row["schema"]) for row in self._table.rows("has_schema")]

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
        return self._in_step(lambda: self._add(row))

    def update(self, row: Row, keys: Mapping[str, Any]) -> None:
        """Change some keys of a row. The output gets the change at the next `save`."""
        number, stored = self._table.at(row["uri"], row["task"], row["page"])
        if number is not None and stored:
            self._plan(number, rows.changed(stored, **keys))

    def delete(self, uri: str, task: str, page: int | None, reason: str) -> None:
        """A row that holds a person's work is not deleted. It is flagged with `reason`, and parted from its file."""
        number, row = self._table.at(uri, task, page)
        if number is not None and row and rows.is_reviewed(row):
            self._plan(number, row | {"uri": f"{uri}#{secrets.token_hex(4)}", "stale": reason})
        elif number is not None:
            self._table.plan(number, "remove")

    def move(self, moves: Iterator[tuple[str, str, dict[str, Any]]]) -> None:
        """Each move has a file's old URI, its hash and its new keys. All are made at once, as names may be swapped."""
        for uri, sha256, keys in moves:
            values = [keys["uri"], json.dumps(keys), uri, sha256]
            # If the file had moved before in this run, its first name must lead to its latest one.
            self.scratch.execute("update moves set new_uri = ?, file_keys = ? where new_uri = ? and sha256 = ?", values)
            self.scratch.execute("insert or replace into moves values (?3, ?4, ?1, ?2)", values)
        self._in_step(self._make_moves)
        self.save()

    def save(self) -> None:
        """Merge what other programs have saved, and take replaced rows out of the output."""
        self._in_step(self._apply_changes)
        self.refresh()

    def refresh(self) -> None:
        """Read the output again if another program has changed it."""
        self._in_step(lambda: None)

    def _in_step(self, work: Callable[[], T]) -> T:
        """Do the work on a table that matches the output, reading that again as often as another program changes it."""
        for _ in range(MAX_ATTEMPTS):
            try:
                if self._needs_load or (self._output and self._output.has_changed()):
                    self._load()
                    self._needs_load = False
                return work()
            except BaseException as error:  # Ctrl-C, too, may come between a write and its entry in the table.
                self._needs_load = True
                if not isinstance(error, ChangedElsewhere):
                    raise
        assert self._output
        raise OutputError(f"Another program keeps changing {self._output.path}. Let it finish, and run again.")

    def _load(self) -> None:
        if not self._output or not self._corrector:
            return
        self._fields.clear()
        self._table.fill(self._output.read())
        for number, stored, row in merged_rows(self._table, self._corrector):
            self._table.put(number, row, is_new=False)
            # A correction is stored in the row, so that the other cells and the search agree with it.
            if any(row[key] != stored[key] for key in ("corrections", "problems")):
                self._plan(number, row)
        if self._writable:
            self._output.open()
            moved = self._make_moves()
            # Copied rows must be told from ours, and moved rows must be at their new names, before any is replaced.
            if moved or self.scratch.execute("""select 1 from changes where json = '"release"'""").fetchone():
                self._apply_changes()
                raise ChangedElsewhere
            self._restore_written()

    def _apply_changes(self) -> None:
        if self._output and self._table.has_changes():
            self._needs_load = True
            self._output.apply(self._table.change_of)
        elif not self._output:
            self.scratch.execute("delete from changes")

    def _add(self, row: Row) -> tuple[Row, bool]:
        number, old = self._table.at(row["uri"], row["task"], row["page"])
        if self._corrector:
            if source := old if old and rows.is_reviewed(old) else self._reviewed_copy(row, old):
                row = self._corrector.settled(rows.changed(row, **rows.review_of(source)))
            if not old and (own := self._table.own_row(row)):  # It was typed by hand, or its JSON was damaged.
                number, row = own[0], self._corrector.with_own_row(row, own[1])
        stored = self._next_version(row, old, number)
        self._count += 1
        written = self._output.write(stored, number) if self._output else number or self._count
        if number not in (None, written):  # The row was appended. It will take the place of the one that it replaces.
            self._table.plan(written, "remove")
        if number is not None and (number != written or self._table.change_of(number)):
            self._table.plan(number, stored)
        self._table.put(written if number is None else number, stored, is_new=True)
        values = (row["uri"], row["task"], row["page"] or 0, row["sha256"], json.dumps(row))
        self.scratch.execute("insert or replace into written values (?, ?, ?, ?, ?)", values)
        self.scratch.execute("delete from moves where old_uri = ? and sha256 = ?", [row["uri"], row["sha256"]])
        return row | {"version": stored["version"], "checksum": stored["checksum"]}, bool(old)

    def _reviewed_copy(self, row: Row, old: Row | None) -> Row | None:
        """A new copy of a picture starts with what was typed for the original. After that, each has its own."""
        if old and old["sha256"] == row["sha256"]:
            return None
        values = (row["sha256"], row["task"], row["page"] or 0)
        where = "reviewed and {} = ? and task = ? and page = ?".format
        return self._table.first(where("sha256"), *values) or self._table.first(where("checked_content"), *values)

    def _next_version(self, row: Row, old: Row | None, number: int | None) -> Row:
        row = row | {"version": (old["version"] if old else 0) + 1, "checksum": rows.checksum(row["model_value"])}
        others = "has_schema and task = ? and job = ? and number is not ?"
        if (schema := self._schemas.get(row["task"])) and not self._table.first(
            others, row["task"], row["job"], number
        ):
            return rows.changed(row, schema=schema)
        return row

    def _plan(self, number: int, row: Row) -> None:
        row = self._next_version(self._corrector.settled(row) if self._corrector else row, row, number)
        is_new = bool(self._table.first("number = ? and is_new", number))
        self._table.put(number, row, is_new=is_new)
        self._table.plan(number, row)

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

    def _fields_of(self, row: Row) -> FieldSchemas:
        if (key := (row["task"], row["job"])) not in self._fields:
            stored = self._table.first("has_schema and task = ? and job = ?", *key)
            schema = self._schemas.get(row["task"], stored["schema"] if stored else {})
            examples = self._table.rows(f"task = ? and not failed limit {EXAMPLE_ROWS}", row["task"])
            self._fields[key] = FieldSchemas(schema, (example["model_value"] for example in examples))
        return self._fields[key]


def _lock(output: Output, cleanup: ExitStack) -> None:
    from filelock import FileLock, Timeout

    try:
        cleanup.enter_context(FileLock(hidden_sibling(output.path, "lock"), timeout=0))
    except Timeout:
        raise OutputError(f"Another run is writing to {output.path}. Wait for it, or name another file.") from None
