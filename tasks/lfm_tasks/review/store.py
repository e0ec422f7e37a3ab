"""One results file under review: its queue, and the edits that a person saves to it."""

import json
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Self

from ..errors import RequestError, TaskError
from ..outputs import rows
from ..outputs.base import output_errors
from ..outputs.corrections import Corrector
from ..outputs.results import existing_output
from ..outputs.rows import Row
from .audit import Audit, Cursor, Turn
from .edits import edited, warm_up
from .entries import Change, Conflict, Entry, NoSuchRow, Progress, Query, Saved, id_of, revision_of
from .queue import Queue
from .saved_rows import SavedRows

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 0.5  # A caller waits this long for the file to be read, and then gets the rows that there are.
# Taking replaced rows out makes every program read the file again, so a large file must be idle for longer.
IDLE_SECONDS = 0.5
IDLE_SECONDS_PER_ROW = 0.002


class Review:
    """Use it in a `with`. Any thread may call it. A background thread follows the file, and tidies it when idle."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises `OutputError` for a file that is missing, or is not a results file."""
        with output_errors(os.fspath(path), "read"):
            with closing(existing_output(path)) as probe:
                next(probe.read(), None)
            output = existing_output(path)
        self.path = output.path
        self._rows, self._audit = SavedRows(output), Audit()
        self._lock = threading.RLock()  # For `_rows`.
        self._undoable: dict[str, tuple[Row, Row]] = {}  # By token, a row before and after a save.
        self._error: str | None = None
        self._has_started, self._is_closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="llm-lfm-review", daemon=True)

    def __enter__(self) -> Self:
        self._rows.__enter__()
        self._thread.start()
        self._has_started.wait(PATIENCE_SECONDS)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._is_closed.set()
        self._rows.stop_loading()
        self._thread.join()
        with self._lock:
            self._rows.__exit__(error_type)

    def progress(self) -> Progress:
        queue = self._current_queue()
        tasks, flagged = queue.tasks(), queue.flagged()
        return Progress(
            rows=sum(tasks.values()),
            to_check=queue.count("to check"),
            checked=queue.count("checked"),
            needs_review=queue.count("needs review"),
            failed=queue.count("failed"),
            audit_drawn=len({item.draw for item in flagged}),
            audit_checked=len({item.draw for item in flagged if item.state.is_done}),
            tasks=tasks,
            labels={task: labels for task in tasks if (labels := queue.labels(task))},
            changes=self._rows.changes,
            is_loading=not self._has_started.is_set(),
            error=self._error,
        )

    def entries(self, query: Query, *, after: str = "", limit: int = 50) -> list[Entry]:
        """Return the least sure rows first. `after` is the `cursor` of the last entry that the caller has."""
        if limit < 1:
            raise RequestError(f"limit must be at least 1; got {limit}.")
        is_whole = self._rows.changes > 0
        queue = self._current_queue()
        return [
            replace(_entry(queue.row(turn.item.id), turn.is_drawn), cursor=json.dumps(turn.cursor))
            for turn in islice(self._turns(queue, query, Cursor.parse(after), is_whole), limit)
        ]

    def entry(self, id: str) -> Entry:
        """Raises `NoSuchRow`."""
        with suppress(NoSuchRow):
            return _entry(self._rows.queue.row(id))
        self._has_started.wait()
        return _entry(self._current_queue().row(id))

    def schema(self, id_or_task: str) -> dict[str, Any]:
        """Return the JSON Schema of a row's value, or of a task's. An object's properties are its dotted paths."""
        return self._rows.queue.schema(id_or_task)

    def save(self, changes: Sequence[Change]) -> list[Saved]:
        """Put all the changes on the disk, or none. Raises `InvalidEdit`, `Conflict` or `OutputError`."""

        def change_row(number: int, row: Row, corrector: Corrector) -> Row:
            change = changes[number]
            if change.revision != revision_of(row):
                raise Conflict(change.id, f"{rows.place_of(row)} was changed elsewhere. Look at it again.")
            return edited(row, change, corrector)

        ids = [change.id for change in changes]
        return self._save(ids, change_row, self._audit.flagged_by(ids))

    def undo(self, tokens: Sequence[str]) -> list[Saved]:
        """Put back what these saves replaced. Rows stay in the audit sample, so that undoing cannot bias it."""
        if not all(token in self._undoable for token in tokens):
            raise RequestError("That save was made before the review was started again, and so cannot be undone.")
        saves = [self._undoable[token] for token in tokens]

        def change_row(number: int, row: Row, corrector: Corrector) -> Row:
            before, after = saves[number]
            if (row["corrections"], row["sha256"]) != (after["corrections"], after["sha256"]):
                raise Conflict(id_of(row), f"{rows.place_of(row)} was changed elsewhere since then.")
            cleared = {name: cell for name, cell in before["columns"].items() if name not in after["columns"]}
            kept = {
                "audit": row["audit"],
                "columns": cleared | row["columns"],
                "stale": row["stale"] or before["stale"],
            }
            return corrector.settled(rows.changed(row, **{**rows.review_of(before), **kept}))

        return self._save([id_of(after) for _, after in saves], change_row, [])

    def _save(
        self, ids: Sequence[str], change_row: Callable[[int, Row, Corrector], Row], drawn: Sequence[str]
    ) -> list[Saved]:
        made: list[tuple[Row, Row]] = []

        def make(corrector: Corrector) -> list[Row]:
            changed: dict[str, Row] = {}
            made.clear()
            for number, id in enumerate(ids):
                before = changed.get(id) or self._rows.row(id)
                changed[id] = change_row(number, before, corrector)
                made.append((before, changed[id]))
            for id in drawn:
                with suppress(NoSuchRow):
                    if not (row := changed.get(id) or self._rows.row(id))["audit"]:
                        changed[id] = row | {"audit": True}
            return list(changed.values())

        if not ids:
            return []
        with self._lock, output_errors(self.path, retry="try again"):
            if self._is_closed.is_set():
                raise RequestError("The review is closed, so nothing was saved. Start it again.")
            self._rows.save(make)
            self._audit.forget(set(drawn))
            tokens = [secrets.token_hex(8) for _ in made]
            self._undoable.update(zip(tokens, made, strict=True))
            queue = self._rows.queue
            return [Saved(entry=_entry(queue.row(id)), token=token) for id, token in zip(ids, tokens, strict=True)]

    def _turns(self, queue: Queue, query: Query, cursor: Cursor, is_whole: bool) -> Iterator[Turn]:
        """A draw from only some of the rows would not be random."""
        if is_whole and query.status in ("to check", "audit") and not query.words.strip() and query.label is None:
            return (self._audit.alone if query.status == "audit" else self._audit.mixed)(queue, query.task, cursor)
        return (Turn(item, cursor._replace(place=item.place)) for item in queue.by_place(query, cursor.place))

    def _current_queue(self) -> Queue:
        patience = 0 if self._rows.is_loading else PATIENCE_SECONDS
        if self._has_started.is_set() and self._lock.acquire(timeout=patience):
            try:
                self._refresh()
            finally:
                self._lock.release()
        return self._rows.queue

    def _refresh(self) -> None:
        if not self._is_closed.is_set():
            try:
                with output_errors(self.path, "read", "try again"):
                    self._rows.refresh()
                self._error = None
            except TaskError as error:
                self._error = str(error)

    def _follow(self) -> None:
        with self._lock:
            try:
                self._refresh()
            finally:
                self._has_started.set()
        if not self._is_closed.is_set():
            warm_up()
        changes, since, pause = 0, 0.0, POLL_SECONDS
        while not self._is_closed.wait(pause):
            started = time.monotonic()
            with self._lock:
                self._refresh()
                if changes != self._rows.changes:
                    changes, since = self._rows.changes, time.monotonic()
                idle = IDLE_SECONDS + IDLE_SECONDS_PER_ROW * self._rows.queue.count("all")
                if self._rows.has_written and time.monotonic() >= since + idle:
                    self._rows.tidy()
            # A large file that cannot be read must not keep a core busy.
            pause = max(POLL_SECONDS, 3 * (time.monotonic() - started) if self._error else 0)


def _entry(row: Row, is_drawn: bool = False) -> Entry:
    return Entry(id=id_of(row), row=row, revision=revision_of(row), is_audit=is_drawn or bool(row["audit"]))
