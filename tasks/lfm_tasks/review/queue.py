"""All the rows of a results file, in a form that can be searched and counted while the file is read or written."""

import json
import threading
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, get_args

from ..errors import OutputError, RequestError
from ..outputs import rows, search
from ..outputs.current_rows import EXAMPLE_ROWS
from ..outputs.field_schemas import FieldSchemas
from ..outputs.rows import Row
from .entries import NoSuchRow, Query, Status, digest, id_of, is_done
from .value_schema import labels_in, value_schema

MEMORY_BYTES = 2**25  # Beyond this, the rows' JSON is kept in a temporary file.
MAX_INSERTIONS = 2000  # Between two listings. With more, as while the file is read, sorting afresh is quicker.


class State(NamedTuple):
    is_done: bool
    needs_review: bool
    is_failed: bool
    is_flagged: bool  # For the audit.

    def has(self, status: Status) -> bool:
        return {
            "to check": not self.is_done,
            "needs review": self.needs_review,
            "failed": self.is_failed,
            "checked": self.is_done,
            "audit": self.is_flagged,
            "all": True,
        }[status]


class Item(NamedTuple):
    """What is needed to order and filter a row."""

    place: str  # Items sort by it, the least sure first. A person's work never changes it.
    draw: str  # Its place in the audit's order, which copies of one picture share.
    id: str
    task: str
    state: State
    labels: tuple[str, ...]
    words: str
    offset: int  # Of its JSON.
    size: int


class Queue:
    """One thread puts rows in, and any thread may read."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._items: dict[str, Item] = {}
        self._orders: dict[str, list[Item]] = {}  # By the name of the field that they are sorted by.
        self._unread = 0
        self._json = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 (it lives as long as the queue)
        self._size = 0
        self._states: Counter[tuple[str, State]] = Counter()  # By task and state.
        self._labels: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By task.
        self._flagged: dict[str, Item] = {}
        self._schemas: dict[tuple[str, str], dict[str, Any]] = {}  # By task and job.
        self._examples: defaultdict[str, list[Any]] = defaultdict(list)  # By task, some of the model's values.
        self._scored: defaultdict[str, dict[str, float]] = defaultdict(dict)  # By task, the labels of those rows.
        self._latest: dict[str, str] = {}  # By task, the id of its last row.
        self._fields: dict[tuple[str, str], FieldSchemas] = {}

    def __del__(self) -> None:
        self._json.close()  # A reader may still be using a queue when a newer one takes its place.

    def put(self, row: Row, text: str = "") -> None:
        """`text` is the row's JSON, if that is at hand."""
        data = (text or json.dumps(row)).encode(errors="surrogatepass")
        try:
            item = _item(row, self._size, len(data))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise OutputError(
                f"The row of {rows.place_of(row)!r} has damaged probabilities or evidence. Mend or delete that row."
            ) from None
        with self._lock:
            self._json.write(data)
            self._size += len(data)
            if old := self._items.get(item.id):
                self._count(old, -1)
                self._flagged.pop(item.id, None)
            self._count(item, 1)
            self._reorder(item, old)
            self._items[item.id], self._latest[item.task] = item, item.id
            if item.state.is_flagged:
                self._flagged[item.id] = item
            self._learn(row)

    def row(self, id: str) -> Row:
        with self._lock:
            if not (item := self._items.get(id)):
                raise NoSuchRow(id)
            self._json.seek(item.offset)
            data = self._json.read(item.size)
            self._json.seek(self._size)
        row = rows.loads(data)
        assert row
        return rows.without_file_keys(row)

    def by_place(self, query: Query, after: str = "") -> Iterator[Item]:
        """Yield the rows that match, the least sure first."""
        return self._matching(query, self._after("place", after))

    def by_draw(self, task: str | None, after: str) -> Iterator[Item]:
        return self._matching(Query(task=task, status="all"), self._after("draw", after))

    def count(self, status: Status) -> int:
        with self._lock:
            return sum(count for (_, state), count in self._states.items() if state in _states_with(status))

    def tasks(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        with self._lock:
            for (task, _), count in self._states.items():
                counts[task] += count
        return dict(counts)

    def flagged(self) -> list[Item]:
        with self._lock:
            return list(self._flagged.values())

    def labels(self, task: str) -> dict[str, int]:
        """Count the rows with each label, in the task's order. It is empty for a task without labels."""
        with self._lock:
            labels = labels_in(self.schema(task))
            return dict.fromkeys(labels, 0) | dict(+self._labels[task]) if labels else {}

    def schema(self, id_or_task: str) -> dict[str, Any]:
        with self._lock:
            row = self.row(self._latest.get(id_or_task, id_or_task))
            if (key := (row["task"], row["job"])) not in self._fields:
                self._fields[key] = FieldSchemas(self.stored_schema(*key), self._examples[row["task"]])
            self._fields[key].learn(row["model_value"])
            return value_schema(self._fields[key], rows.shown_value(row), sorted(self._scored[row["task"]]))

    def stored_schema(self, task: str, job: str) -> dict[str, Any]:
        """If a later job has replaced the row that had this job's schema, edits are checked against the later one's."""
        with self._lock:
            later = (schema for (other, _), schema in reversed(self._schemas.items()) if other == task)
            return self._schemas.get((task, job)) or next(later, {})

    def _after(self, name: str, after: str) -> list[Item]:
        with self._lock:
            if name not in self._orders:
                self._orders[name] = sorted(self._items.values(), key=attrgetter(name))
            self._unread = 0
            return self._orders[name][bisect_right(self._orders[name], after, key=attrgetter(name)) :]

    def _reorder(self, item: Item, old: Item | None) -> None:
        self._unread += 1
        if self._unread > MAX_INSERTIONS:
            self._orders.clear()
        for name, items in self._orders.items():
            key = attrgetter(name)
            if old:
                del items[items.index(old, bisect_left(items, key(old), key=key))]
            insort(items, item, key=key)

    def _matching(self, query: Query, items: Iterable[Item]) -> Iterator[Item]:
        task, label, states = query.task, query.label, _states_with(query.status)
        for word in dict.fromkeys(search.fold(query.words).split()):
            items = [item for item in items if word in item.words]
        if label is not None:
            items = (item for item in items if label in item.labels)
        return (item for item in items if item.state in states and task in (None, item.task))

    def _count(self, item: Item, change: int) -> None:
        self._states[item.task, item.state] += change
        for label in item.labels:
            self._labels[item.task][label] += change

    def _learn(self, row: Row) -> None:
        if "schema" in row:
            self._schemas[row["task"], row["job"]] = row["schema"]
            self._fields.clear()
        if len(examples := self._examples[row["task"]]) < EXAMPLE_ROWS and row["model_value"] is not None:
            examples.append(row["model_value"])
            self._fields.clear()
            for distribution in (row["distributions"] or {}).values():
                self._scored[row["task"]] |= distribution


_STATES = {flags: State(*flags) for flags in product((False, True), repeat=len(State._fields))}


@cache
def _states_with(status: Status) -> frozenset[State]:
    if status not in get_args(Status):
        raise RequestError(f"status must be one of {', '.join(get_args(Status))}; got {status!r}.")
    return frozenset(state for state in _STATES.values() if state.has(status))


def _item(row: Row, offset: int, size: int) -> Item:
    id, value, page = id_of(row), row["value"], row["page"] or 0
    labels = [value] if isinstance(value, str) else value if isinstance(value, list) else []
    return Item(
        place=f"{_rank(row):.6f} {row['file']} {page:>6} {id}",
        draw=digest(f"{row['sha256'] or row['uri']} {page}") + row["task"],
        id=id,
        task=row["task"],
        state=_STATES[is_done(row), bool(row["needs_review"]), row["error"] is not None, bool(row["audit"])],
        labels=tuple(label for label in labels if isinstance(label, str)),
        words=search.fold(search.text_of(row)),
        offset=offset,
        size=size,
    )


def _rank(row: Row) -> float:
    """Failed rows come first. Rows without probabilities come last, unless the run doubts them."""
    if row["model_error"] is not None:
        return 0
    confidence = rows.confidence(row)
    return 1 + confidence if confidence is not None else 1 if row["doubt"] else 3
