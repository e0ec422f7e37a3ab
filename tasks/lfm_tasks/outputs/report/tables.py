"""Lay rows out as tables: one for each task, and one for each of its lists of objects."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import rows
from ..base import Output
from ..cells import alternatives, properties_of
from ..rows import STATUS, WHOLE_VALUE, Row
from .cell_types import ColumnType
from .readings import Reading, fails_to_add_up, readings_of

Schema = Mapping[str, Any]
Mark = Literal["unsure", "wrong"]
OUR_COLUMNS = ("file", "page", "document", "line", "status", "problem", "confidence")


@dataclass(frozen=True, slots=True)
class Cell:
    value: Any
    mark: Mark | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    cells: Mapping[int, Cell]  # By row of the table, from 0.
    type: ColumnType = field(default_factory=ColumnType)


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    length: int
    columns: list[Column]


@dataclass(frozen=True, slots=True)
class _Entry:
    """What one row of a table shows: a result's value, or one object in a list inside it."""

    document: int  # The result's place in its task's table, from 1.
    row: Row
    readings: Mapping[str, Reading]
    value: Any
    path: str = WHOLE_VALUE
    line: int | None = None

    def fields(self) -> dict[str, Any]:
        if isinstance(self.value, dict):
            return dict(rows.fields(self.value))
        return {} if self.value is None else {WHOLE_VALUE: self.value}

    def path_of(self, *keys: object) -> str:
        return ".".join(filter(None, (self.path, *map(str, keys))))


def tables_of(results: Iterable[Row], schemas: Mapping[tuple[str, str], Schema], output: Output) -> Iterator[Table]:
    """`schemas` is by task and job. `output` is the results file, which knows the columns that it gave the fields."""
    by_task: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(results, key=_file_order):
        by_task[row["task"]].append(row)
    for task, own in sorted(by_task.items()):
        # A run that was stopped may leave rows of two jobs. If their schemas differ, the values decide the types.
        found = [schemas[task, job] for job in {row["job"] for row in own} if (task, job) in schemas]
        root = found[0] if found and all(schema == found[0] for schema in found) else {}
        entries = [_Entry(number, row, readings_of(row), row["value"]) for number, row in enumerate(own, 1)]
        yield from _task_tables(task, entries, root, output)


def _task_tables(task: str, entries: list[_Entry], root: Schema, output: Output) -> Iterator[Table]:
    lists: dict[str, list[_Entry]] = defaultdict(list)
    for entry in entries:
        for name, value in entry.fields().items():
            for place, item in enumerate(value if _has_lines(value) else ()):
                path = entry.path_of(name, place)
                lists[name].append(_Entry(entry.document, entry.row, entry.readings, item, path, place + 1))
    columns = [
        *_naming_columns(entries, has_lines=bool(lists)),
        *_field_columns(entries, root, root, counted=lists),
        Column("status", dict(enumerate(map(_status, entries)))),
        Column("problem", {place: Cell(_problem(entry.row)) for place, entry in enumerate(entries)}),
        Column("confidence", dict(enumerate(map(_confidence, entries))), ColumnType(float_decimals=2)),
        *_own_columns(entries, output),
    ]
    yield Table(task, len(entries), columns)
    for name, lines in lists.items():
        schema = {"anyOf": [option.get("items") for option in alternatives(_schema_at(name, root, root), root)]}
        columns = [
            *_naming_columns(lines, has_lines=True),
            Column("line", {place: Cell(line.line) for place, line in enumerate(lines)}),
            *_field_columns(lines, schema, root, counted=()),
        ]
        yield Table(f"{task} {name or 'items'}", len(lines), columns)


def _naming_columns(entries: list[_Entry], *, has_lines: bool) -> Iterator[Column]:
    yield Column("file", {place: Cell(entry.row["file"]) for place, entry in enumerate(entries)})
    if any(entry.row["page"] for entry in entries):
        yield Column("page", {place: Cell(entry.row["page"]) for place, entry in enumerate(entries)})
    if has_lines:
        yield Column("document", {place: Cell(entry.document) for place, entry in enumerate(entries)})


def _field_columns(entries: list[_Entry], schema: Schema, root: Schema, counted: Iterable[str]) -> Iterator[Column]:
    """The lists that are `counted` have a table of their own, so their cell gives only the number of lines."""
    by_field: dict[str, dict[int, Cell]] = defaultdict(dict)
    for place, entry in enumerate(entries):
        for name, value in entry.fields().items():
            by_field[name][place] = _field_cell(entry, name, value, is_counted=name in counted)
    parents = {name[: dot.start()] for name in by_field for dot in re.finditer(r"\.", name)}
    for name, cells in by_field.items():
        values = [cell.value for cell in cells.values()]
        if name in parents and all(value in (None, {}) for value in values):  # Its fields have the columns.
            continue
        title = f"value.{name}" if name in OUR_COLUMNS else name or ("items" if name in counted else "value")
        yield Column(title, cells, ColumnType.of(values, _schema_at(name, schema, root), root))


def _field_cell(entry: _Entry, name: str, value: Any, *, is_counted: bool) -> Cell:
    readings = [entry.readings.get(entry.path_of(name), Reading())]
    if is_counted and (value == [] or _has_lines(value)):
        value = len(value)
    elif isinstance(value, list):  # Its items share one cell.
        readings += [entry.readings.get(entry.path_of(name, place), Reading()) for place in range(len(value))]
    if warning := readings[0].warning:
        return Cell(value, "wrong", warning)
    note = "\n".join(_note(reading) for reading in readings if reading.is_unsure)
    return Cell(value, "unsure", note) if note else Cell(value)


def _note(reading: Reading) -> str:
    found = reading.evidence
    printed = f" Printed on page {found.page}: {found.text}" if found else ""
    return f"Confidence {_rounded_down(reading.probability or 0):.0%}.{printed}"


def _rounded_down(probability: float) -> float:
    """An unsure value must not seem to reach the threshold."""
    return math.floor(round(100 * probability, 6)) / 100


def _status(entry: _Entry) -> Cell:
    row = entry.row
    if row["error"] or row["needs_review"]:
        return Cell("failed" if row["error"] else "needs review", "wrong")
    if not row["checked"] and (row["closed"] or fails_to_add_up(row)):
        return Cell("cut short" if row["closed"] else "does not add up", "wrong")
    if Reading(probability=_confidence(entry).value).is_unsure:
        return Cell("unsure", "unsure")
    return Cell(("checked" if row["value"] == row["model_value"] else "corrected") if row["checked"] else "answered")


def _confidence(entry: _Entry) -> Cell:
    """The lowest probability among the values that no person has checked."""
    known = (reading.probability for reading in entry.readings.values() if reading.probability is not None)
    lowest = min(known, default=None) if entry.row["checked"] else rows.confidence(entry.row)
    return Cell(None if lowest is None else _rounded_down(lowest))


def _problem(row: Row) -> str:
    return " ".join(filter(None, (row["error"], *row["problems"])))


def _own_columns(entries: list[_Entry], output: Output) -> Iterator[Column]:
    """A row's `columns` also has what was typed in the cells of its fields. That is in its value already."""
    names = dict.fromkeys(name for entry in entries for name in entry.fields() if name)
    taken = {"value", STATUS, *output.column_names(names).values()}
    by_name: dict[str, dict[int, Cell]] = defaultdict(dict)
    for place, entry in enumerate(entries):
        for name in (name for name in entry.row["columns"] if name not in taken):
            by_name[name][place] = Cell(entry.row["columns"][name])
    for name, cells in by_name.items():
        # In a CSV, a repeated or empty name has a NUL and a number after it.
        title = name.partition("\0")[0] or "unnamed"
        yield Column(title, cells, ColumnType.of((cell.value for cell in cells.values()), {}, {}))


def _schema_at(name: str, schema: Any, root: Schema) -> Any:
    properties = properties_of(schema, root)
    if name == WHOLE_VALUE:  # A task may return the one field of its schema.
        return next(iter(properties.values())) if len(properties) == 1 else schema
    if name in properties or "." not in name:  # A key may have dots of its own.
        return properties.get(name)
    key, _, rest = name.partition(".")
    return _schema_at(rest, properties.get(key), root)


def _has_lines(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _file_order(row: Row) -> tuple[str, str, int]:
    """2.jpg comes before 10.jpg."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), row["file"].casefold()), row["uri"], row["page"] or 0
