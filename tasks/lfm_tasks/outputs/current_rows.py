"""An output's rows with their corrections, kept in step with a file that other programs change too."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any, Self, TypeVar

from ..errors import OutputError
from . import rows
from .base import ChangedElsewhere, Output, Record
from .corrections import Corrector
from .field_schemas import FieldSchemas
from .merging import differs, merged_rows
from .row_table import RowTable
from .rows import Row

T = TypeVar("T")
MAX_ATTEMPTS = 20  # To write while another program keeps changing the output.
EXAMPLE_ROWS = 500


class CurrentRows:
    """Holds one row for each file, page and task. This class only reads; a run and a review each add their writing.

    `schemas` has the JSON Schema of each task that is about to run.
    """

    def __init__(self, output: Output | None, schemas: Mapping[str, dict[str, Any]] | None = None) -> None:
        self._output, self._schemas = output, schemas or {}
        self._table = RowTable()
        self._fields: dict[tuple[str, str], FieldSchemas] = {}
        self._corrector = output and Corrector(output, self._fields_of)
        self._cleanup = ExitStack()
        self._needs_load = True  # The table may not match the output.
        self._edited: dict[int, Row] = {}  # By number, the stored rows that still lack an edit made in their cells.

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self._table.database.close)
            self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        # If the work already failed, an error while saving must not hide the first one.
        with self._cleanup, suppress(*((OSError, sqlite3.Error, OutputError) if error_type else ())):
            self._finish()

    def rows(self, where: str = "1", *values: object) -> Iterator[Row]:
        """`where` is as for `RowTable`."""
        return map(rows.without_file_keys, self._table.rows(f"{where} order by number", *values))

    def schema(self, task: str, job: str) -> dict[str, Any]:
        """Return the JSON Schema that a job stored. Rows of format 1 have none, and so it is empty."""
        stored = self._table.first("has_schema and task = ? and job = ?", task, job)
        return stored["schema"] if stored else {}

    def stored_schemas(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and JSON Schema of the task of each job in the output."""
        return [(row["task"], row["schema"]) for row in self._table.rows("has_schema")]

    def refresh(self) -> None:
        """Take in what other programs have written."""
        if self._output and (self._needs_load or self._output.has_changed()):
            self._in_step(lambda: None)

    def _start(self, cleanup: ExitStack) -> None:
        if self._output:
            cleanup.callback(self._output.close)
        self.refresh()

    def _finish(self) -> None:
        pass

    def _lock(self) -> AbstractContextManager[object]:
        """A class that writes holds the output's write lock from its last look at the file until it has written."""
        return nullcontext()

    def _in_step(self, work: Callable[[], T]) -> T:
        """Do the work on a table that matches the output, reading that again as often as another program changes it."""
        with self._lock():
            for _ in range(MAX_ATTEMPTS):
                try:
                    self._catch_up()
                    return work()
                except BaseException as error:  # Ctrl-C, too, may come between a write and its entry in the table.
                    self._needs_load = True
                    if not isinstance(error, ChangedElsewhere):
                        raise
        assert self._output
        raise OutputError(f"Another program keeps changing {self._output.path}. Let it finish, and try again.")

    def _catch_up(self) -> None:
        if self._output and not self._needs_load and self._output.has_changed():
            records = self._output.read_new()
            self._needs_load = records is None or not all(map(self._take_new, records))
        if self._output and self._needs_load:
            self._load(self._output.read())
            self._needs_load = False

    def _load(self, records: Iterator[Record]) -> None:
        assert self._corrector
        self._fields.clear()
        self._edited.clear()
        self._table.fill(records)
        for number, stored, row, is_edited in merged_rows(self._table, self._corrector):
            if is_edited:
                self._edited[number] = stored
            # A correction is stored in the row, so that the other cells and the search agree with it.
            if is_edited or differs(row, stored):
                self._plan(number, row)
            else:
                self._put(number, row, is_new=False)

    def _take_new(self, record: Record) -> bool:
        """Take in a row that another run or review wrote. Returns False if only reading the whole file will do."""
        if not (row := record.row) or record.edits or rows.was_rewritten(row):
            return False
        number, old = self._table.at(row["uri"], row["task"], row["page"])
        has_other_key = number != record.number and self._table.first("number = ?", record.number)
        if has_other_key or (old and row["version"] <= old["version"]):
            return False
        self._place(row, record.number, number, is_new=self._table.is_new(number), can_wait=True)
        return True

    def _write(self, written: Sequence[tuple[Row, int | None]], *, is_durable: bool = False) -> None:
        """Write rows, each with the number of the one that it replaces."""
        assert self._output
        for (row, number), at in zip(written, self._output.write(written, is_durable=is_durable), strict=True):
            self._place(row, at, number, is_new=True)

    def _place(self, row: Row, at: int, replaced: int | None, *, is_new: bool, can_wait: bool = False) -> None:
        """Enter a row that the output has as the record `at`."""
        if replaced not in (None, at):  # The row was appended. It will take the place of the one that it replaces.
            self._table.plan(at, "remove", can_wait=can_wait)
        if replaced is not None and (replaced != at or self._table.change_of(replaced)):
            self._table.plan(replaced, row, can_wait=can_wait)
        self._put(at if replaced is None else replaced, row, is_new=is_new)

    def _plan(self, number: int, row: Row) -> None:
        """Change a row now, and in the output at the next `_apply_changes`."""
        row = self._next_version(self._corrector.settled(row) if self._corrector else row, row, number)
        self._put(number, row, is_new=self._table.is_new(number))
        self._table.plan(number, row)

    def _put(self, number: int, row: Row, *, is_new: bool) -> None:
        self._table.put(number, row, is_new=is_new)

    def _apply_changes(self) -> None:
        if self._output and self._table.has_changes():
            self._needs_load = True
            self._output.apply(self._table.change_of)

    def _next_version(self, row: Row, old: Row | None, number: int | None) -> Row:
        row = row | {"version": (old["version"] if old else 0) + 1}
        if rows.was_rewritten(row):  # Without a checksum, nobody takes its value for the model's own.
            row["checksum"] = None
        others = "has_schema and task = ? and job = ? and number is not ?"
        if (schema := self._schemas.get(row["task"])) and not self._table.first(
            others, row["task"], row["job"], number
        ):
            return rows.changed(row, schema=schema)
        return row

    def _fields_of(self, row: Row) -> FieldSchemas:
        if (key := (row["task"], row["job"])) not in self._fields:
            schema = self._schemas[row["task"]] if row["task"] in self._schemas else self.schema(*key)
            examples = self._table.rows(f"task = ? and not failed limit {EXAMPLE_ROWS}", row["task"])
            self._fields[key] = FieldSchemas(schema, (example["model_value"] for example in examples))
        return self._fields[key]
