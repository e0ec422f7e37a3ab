"""Turn a person's edits into a row's corrections, and work out the row's value from them."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import csv_cells, rows
from .base import IS_SHORT, Output
from .cells import parse_boolean
from .field_schemas import FieldSchemas
from .rows import NAMING_COLUMNS, STATUS, WHOLE_VALUE, Row

PICTURE_CHANGED = "The picture has changed since this row was edited."
OWN_ROW = "This row was typed by hand or damaged. The cells that differ from the model's answer were kept."


@dataclass(frozen=True)
class Corrector:
    output: Output
    schemas_of: Callable[[Row], FieldSchemas]

    def with_edits(self, row: Row, edits: Mapping[str, Any], *, written: Row | None = None) -> Row:
        """Return the row with these edited cells taken in. `written` is the row that the cells were written for."""
        written = written or row
        schemas, shown = self.schemas(row), rows.shown_value(written)
        fields = {column: field for field, column in self._columns(schemas, shown).items()}
        values = rows.value_and_fields(shown)
        corrections, columns, was_checked = dict(row["corrections"]), dict(row["columns"]), False
        # A field's own cell overrides the `value` cell, so that one comes first.
        for column, cell in sorted(edits.items(), key=lambda edit: edit[0] != "value"):
            if column in (*NAMING_COLUMNS, STATUS):
                continue
            if (field := fields.get(column)) is None:
                columns = {**columns, column: cell} if cell is not None else _without(columns, column)
                was_checked |= not corrections
            elif self._is_same(cell, values.get(field), field, schemas):
                if column in written["columns"] and field not in corrections:  # An unreadable cell was put back.
                    columns.pop(column, None)
            elif (changed := self._changed_fields(field, cell, shown)) is not None:
                corrections |= {name: schemas.like_the_models(name, item) for name, item in changed.items()}
                was_checked = True
                columns = _without(columns, column, *(name for name in fields if fields[name] in changed))
            else:
                corrections.pop(field, None)  # `settled` reads the cell.
                columns[column], was_checked = cell, True
        row = self.settled(row | {"corrections": corrections, "columns": columns})
        if STATUS in edits and not self.output.is_same(edits[STATUS], rows.status(written)):
            row, was_checked = self._with_status(row, edits[STATUS]), True
        return self.settled(row | {"checked_content": row["sha256"]}) if was_checked else row

    def with_own_row(self, row: Row, cells: Mapping[str, Any]) -> Row:
        """Take in a record that names the row's file and task, but holds no stored row."""
        edits, last = _without(cells, STATUS, IS_SHORT), cells.get(IS_SHORT, "")
        # The last cell of a half-written line is the start of our own cell, and so is no edit.
        whole = csv_cells.visible_cells(row).get(last, "").encode(errors="surrogateescape")
        if whole.startswith(edits.get(last, "").encode(errors="surrogateescape")):
            edits.pop(last, None)
        row = self.with_edits(row, edits)
        return self.settled(row | {"stale": OWN_ROW}) if row["corrections"] else row

    def with_values(self, row: Row, values: Mapping[str, Any]) -> Row:
        """Correct these fields. Their cells then show the new values, rather than what was typed there before."""
        corrections = _without(row["corrections"], *values) | dict(values)  # Of two that overlap, the later counts.
        columns = self._without_cells(row, values)
        checked = row["sha256"] if values else row["checked_content"]
        return self.settled(row | {"corrections": corrections, "columns": columns, "checked_content": checked})

    def with_all_checked(self, row: Row) -> Row:
        """Make every field the person's own, so that no later answer changes it. One that they typed over is not."""
        own = _without(_own_fields(row), *self._judged(row)[2])
        return rows.changed(row, corrections=own | row["corrections"], checked_content=row["sha256"])

    def without_unused(self, row: Row) -> Row:
        """Drop the corrections and cells that `value` does not show, because they are unreadable or invalid."""
        unused = self._judged(row)[2]
        corrections = _without(row["corrections"], *unused)
        return rows.changed(row, corrections=corrections, columns=self._without_cells(row, unused))

    def settled(self, row: Row) -> Row:
        """Return the row with `value`, `error`, `checked` and its problems worked out from what the person typed."""
        corrections, valid, problems = self._judged(row)
        value = row["model_value"]
        if value is None and valid.keys() - {WHOLE_VALUE}:  # The fields that nobody filled in are null.
            names = sorted(self.schemas(row).names(None), key=lambda name: "." in name)
            value = rows.with_fields(None, dict.fromkeys(names))
        sentences = [f"The correction of {field or 'value'} is not used: {why}." for field, why in problems.items()]
        is_for_another_picture = rows.is_reviewed(row) and row["checked_content"] not in (None, row["sha256"])
        sentences += [PICTURE_CHANGED] if is_for_another_picture else []
        sentences += [row["stale"]] if row["stale"] else []
        sentences += [row["doubt"]] if row["doubt"] and not corrections else []
        return rows.changed(
            row,
            value=rows.with_fields(value, valid),
            error=None if valid else row["model_error"],
            corrections=corrections,
            checked=bool(corrections),
            needs_review=bool(sentences),
            problems=sentences,
        )

    def schemas(self, row: Row) -> FieldSchemas:
        schemas = self.schemas_of(row)
        schemas.learn(row["model_value"])
        return schemas

    def _judged(self, row: Row) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
        """Return, by field, all the corrections, the valid ones, and why each other one cannot be used."""
        corrections, valid, problems = dict(row["corrections"]), {}, {}
        if not corrections and not row["columns"]:
            return {}, {}, {}
        schemas, value = self.schemas(row), row["model_value"]
        for field, column in self._columns(schemas, value).items() if row["columns"] else ():
            # A cell is read again if its field has another type now.
            if column in row["columns"] and (field not in corrections or schemas.problem(field, corrections[field])):
                try:
                    parsed = self.output.parse(row["columns"][column], schemas.of(field))
                    corrections[field] = schemas.like_the_models(field, parsed)
                except ValueError as error:
                    problems[field] = str(error)
        own = rows.value_and_fields(value)
        for field, item in corrections.items():
            if field and not isinstance(value, dict | None):
                problems[field] = "the task's value has no fields"
            elif (field not in own or item != own[field]) and (problem := schemas.problem(field, item)):
                problems[field] = problem
            else:
                valid[field] = item
        return corrections, valid, problems

    def _without_cells(self, row: Row, fields: Collection[str]) -> dict[str, Any]:
        columns = self._columns(self.schemas(row), row["model_value"])
        return _without(row["columns"], *(columns[field] for field in fields if field in columns))

    def _with_status(self, row: Row, cell: Any) -> Row:
        """Typing in the status cell vouches for the whole row. Emptying it gives back the unchanged fields."""
        row = row | {"stale": None}
        if cell and parse_boolean(str(cell)) is not False:
            typed = {STATUS: cell} if isinstance(cell, str) else {}
            return rows.changed(self.with_all_checked(row), columns=row["columns"] | typed)
        own = rows.value_and_fields(row["model_value"])
        changed = {field: item for field, item in row["corrections"].items() if field not in own or item != own[field]}
        return rows.changed(row, corrections=changed, columns=_without(row["columns"], STATUS))

    def _is_same(self, cell: Any, value: Any, field: str, schemas: FieldSchemas) -> bool:
        """An amount that is shown as 12,50 € is the same amount, but such a text is another text."""
        if self.output.is_same(cell, value):
            return True
        with suppress(ValueError):
            return bool(schemas.like_the_models(field, self.output.parse(cell, schemas.of(field))) == value)
        return False

    def _changed_fields(self, field: str, cell: Any, shown: Any) -> dict[str, Any] | None:
        """If the cell is a whole object, return the fields in which it differs. The other fields stay the model's."""
        if field == WHOLE_VALUE and isinstance(shown, dict | None):
            with suppress(ValueError):
                if isinstance(typed := self.output.parse(cell, {"type": "object"}), dict):
                    old, new = dict(rows.fields(shown)), dict(rows.fields(typed))
                    # A field that was taken out becomes null, unless an object or a null has taken its place.
                    gone = (name for name in old if not any(_is_within(name, other) for other in new))
                    changed = {name: item for name, item in new.items() if name not in old or item != old[name]}
                    return dict.fromkeys(gone) | changed
        return None

    def _columns(self, schemas: FieldSchemas, value: Any) -> dict[str, str]:
        return self.output.column_names(schemas.names(value)) | {WHOLE_VALUE: "value"}


def has_unused_correction(row: Row) -> bool:
    return any(problem not in (PICTURE_CHANGED, row["stale"], row["doubt"]) for problem in row["problems"])


def is_all_checked(row: Row) -> bool:
    return bool(row["corrections"]) and _own_fields(row).keys() <= row["corrections"].keys()


def _own_fields(row: Row) -> dict[str, Any]:
    if row["model_error"] is not None:
        return {}
    return dict(rows.fields(row["model_value"])) or {WHOLE_VALUE: row["model_value"]}


def _is_within(name: str, other: str) -> bool:
    return f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.")


def _without(cells: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: cell for name, cell in cells.items() if name not in names}
