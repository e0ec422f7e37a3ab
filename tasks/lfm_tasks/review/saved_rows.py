"""Write a review's rows into the results file, beside any run, other review or spreadsheet that has it open."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any

from ..background import Abandoned
from ..errors import OutputError, TaskError
from ..outputs import rows
from ..outputs.base import ChangedElsewhere, Output, Record, output_errors
from ..outputs.corrections import Corrector
from ..outputs.current_rows import CurrentRows
from ..outputs.locks import WriteLock
from ..outputs.rows import Row
from .entries import NoSuchRow, id_of
from .queue import Queue

WAIT_SECONDS = 60  # For a run to read or rewrite the output.


class SavedRows(CurrentRows):
    """Only one thread at a time may call it, but any may read `queue`, which follows the file."""

    _output: Output
    _corrector: Corrector

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self.queue = self._filling = Queue()
        self.changes = 0  # It grows whenever a row changes.
        self.is_loading = True
        self._is_closing = False
        self.has_written = False  # Since the file was last tidied.
        self._write_lock = WriteLock(output.path, WAIT_SECONDS)
        self._is_open = False
        # By id, each row before and after each of its saves. A spreadsheet may save an older copy over them.
        self._history: defaultdict[str, list[tuple[Row, Row]]] = defaultdict(list)
        self._unverified: set[str] = set()

    def row(self, id: str) -> Row:
        """Return the row as it is stored. Call this only from `save`'s `make`."""
        if (row := self._at(self.queue.row(id))[1]) is None:
            raise NoSuchRow(id)
        return row

    def save(self, make: Callable[[Corrector], Sequence[Row]]) -> None:
        """Write the rows that `make` returns, all or none. No other run or review writes between its call and that."""

        def work() -> TaskError | None:
            try:
                changed = make(self._corrector)
            except TaskError as error:  # It is no reason to read the file again.
                return error
            self._store([row | {"saves": row["saves"] + 1} for row in changed])
            return None

        self._require_writable()
        if error := self._in_step(work):
            raise error

    def refresh(self) -> None:
        self._require_file()
        super().refresh()

    def schema(self, task: str, job: str) -> dict[str, Any]:
        return self._filling.stored_schema(task, job)

    def tidy(self) -> None:
        """Take replaced rows out of the file. Nothing is lost if that fails, because the newest version counts."""
        self.has_written = False
        if self._table.has_replaced():
            with suppress(OutputError), output_errors(self._output.path):
                self._require_writable()
                self._in_step(self._apply_changes)

    def stop_loading(self) -> None:
        """Any thread may call this. It has no effect once there are saves, which must be looked for in the file."""
        self._is_closing = True

    def _start(self, cleanup: ExitStack) -> None:
        cleanup.callback(self._output.close)  # The first `refresh` reads the file, perhaps in another thread.

    def _finish(self) -> None:
        if self._history:  # A spreadsheet may just have saved over them.
            with suppress(OutputError), output_errors(self._output.path):
                self.refresh()
        if not self._needs_load:
            self.tidy()

    def _lock(self) -> AbstractContextManager[object]:
        return self._write_lock if os.access(self._output.path.parent, os.W_OK) else nullcontext()

    def _catch_up(self) -> None:
        self._require_file()
        super()._catch_up()
        if lost := [row for id in self._unverified if (row := self._with_lost_saves(self._history[id]))]:
            self._store(lost)
        self._unverified.clear()

    def _load(self, records: Iterator[Record]) -> None:
        def passing() -> Iterator[Record]:
            for record in records:
                if self._is_closing and not self._history:
                    raise Abandoned("The review was closed.")
                if record.row:
                    self._filling.put(record.row, record.text)
                yield record

        # At first, a part of the rows is better than none. Later, the earlier rows are shown until all are read.
        self._filling, self._is_open, self.is_loading = Queue(), False, True
        if not self.changes:
            self.queue = self._filling
        try:
            super()._load(passing())
            self.queue, self._unverified = self._filling, set(self._history)
            self.changes += 1
        finally:
            self.is_loading = False

    def _place(self, row: Row, at: int, replaced: int | None, *, is_new: bool, can_wait: bool = False) -> None:
        old = self._table.first("number = ?", replaced)
        super()._place(row, at, replaced, is_new=is_new, can_wait=can_wait)
        if not (old and self._remember(old, row)) and id_of(row) in self._history:
            self._unverified.add(id_of(row))
        self.changes += 1

    def _put(self, number: int, row: Row, *, is_new: bool) -> None:
        super()._put(number, row, is_new=is_new)
        self._filling.put(row)
        if row["saves"] and self._filling is not self.queue:  # Another review may have saved it, and tidied the file.
            with suppress(NoSuchRow):
                self._remember(self.queue.row(id_of(row)), row)

    def _remember(self, old: Row, new: Row) -> bool:
        """Add the change to the history, if it is the row's latest save."""
        if new["saves"] <= old["saves"] or new["sha256"] != old["sha256"]:
            return False
        history = self._history[id_of(new)]
        history[:] = [save for save in history if save[1]["sha256"] == new["sha256"]]
        if is_latest := not history or new["saves"] >= history[-1][1]["saves"]:
            history.append((old, new))
        return is_latest

    def _store(self, changed: Sequence[Row]) -> None:
        self._require_writable()
        if not self._is_open:
            self._output.open()
            self._is_open = True
        found = [self._at(row) for row in changed]
        # An edited cell would override the row's next version, and a copied row would pass for its last one.
        if self._table.has_copies() or any(number in self._edited for number, _ in found):
            self._apply_changes()
            raise ChangedElsewhere
        written = [(self._next_version(row, old, at), at) for row, (at, old) in zip(changed, found, strict=True)]
        self._write(written, is_durable=True)
        self.has_written = True

    def _with_lost_saves(self, history: list[tuple[Row, Row]]) -> Row | None:
        """If an older copy has taken the row's place, return the row with the later saves and that copy's own edits."""
        last = history[-1][1]
        number, row = self._at(last)
        if number is None or row is None:
            # A row is rightly gone if its file is, or if a run has given it another name.
            same = (
                "reviewed and sha256 = ? and task = ? and page = ?",
                last["sha256"],
                last["task"],
                last["page"] or 0,
            )
            has_moved = any(other["saves"] >= last["saves"] for other in self._table.rows(*same))
            is_lost = rows.is_reviewed(last) and not has_moved and rows.sha256_at(last["uri"]) == last["sha256"]
            return last if is_lost and last["sha256"] else None
        if row["saves"] >= last["saves"] or row["sha256"] != last["sha256"]:
            return None
        if all(old["saves"] != row["saves"] for old, _ in history):  # Another review saved the row in between.
            history.insert(0, (self._edited.get(number, row), last))
        replaced = [old for old, new in history if new["saves"] > row["saves"]]
        corrections = _not_in(row["corrections"], [old["corrections"] for old in replaced])
        columns = _not_in(row["columns"], [old["columns"] for old in replaced])
        restored = rows.changed(row, **rows.review_of(last), saves=last["saves"], stale=last["stale"])
        restored = self._corrector.with_values(restored, corrections) if corrections else restored
        return self._corrector.settled(restored | {"columns": restored["columns"] | columns})

    def _at(self, row: Row) -> tuple[int, Row] | tuple[None, None]:
        return self._table.at(row["uri"], row["task"], row["page"])

    def _require_file(self) -> None:
        if not self._output.path.is_file():
            raise OutputError(f"{self._output.path} has been moved or deleted. Put it back, or review it where it is.")

    def _require_writable(self) -> None:
        self._require_file()
        for path in (self._output.path, self._output.path.parent):
            if not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222:
                raise OutputError(f"Nothing was saved, because {path} is read-only. Allow writing, and try again.")


def _not_in(cells: dict[str, Any], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: cell for name, cell in cells.items() if not any((name, cell) in other.items() for other in others)}
