"""Read what a person typed on the review page, check it against the schema, and make it the row's corrections."""

import json
from dataclasses import dataclass
from typing import Any

from ..outputs import rows
from ..outputs.cells import parse_cell
from ..outputs.corrections import Corrector
from ..outputs.field_schemas import FieldSchemas
from ..outputs.rows import WHOLE_VALUE, Row
from .entries import Change, InvalidEdit

MAX_FIELD_CHARACTERS = 1_000_000


def edited(row: Row, change: Change, corrector: Corrector) -> Row:
    """Return the row with the change made. Raises `InvalidEdit`."""
    if not change.fields and not change.accept:
        raise InvalidEdit(change.id, WHOLE_VALUE, "the change has no fields, and does not accept the row")
    schemas, shown = corrector.schemas(row), rows.value_and_fields(row["value"])
    names, typed = schemas.names(rows.shown_value(row)), dict(change.fields)
    if names and isinstance(typed.get(WHOLE_VALUE), dict):
        typed = dict(rows.fields(typed.pop(WHOLE_VALUE))) | typed
    values = {}
    for field, item in typed.items():
        if field not in (names or [WHOLE_VALUE]):
            raise InvalidEdit(change.id, field, "the task has no such field" if field else "give each of its fields")
        _require_json(change.id, field, item)
        values[field] = _Place(change.id, field, field, schemas, [shown[field]] if field in shown else []).read(item)
    row = corrector.with_values(row, values)
    if change.accept:
        if row["error"] is not None:
            raise InvalidEdit(change.id, WHOLE_VALUE, "this row has no answer to accept, so fill it in first")
        row = corrector.settled(corrector.with_all_checked(corrector.without_unused(row)) | {"stale": None})
    return row


def warm_up() -> None:
    """Load the libraries that read and check a cell, so that the first save does not wait for them."""
    schemas = FieldSchemas({"type": "number"}, [])
    _Place("", WHOLE_VALUE, WHOLE_VALUE, schemas, []).read("1.234,56 €")


@dataclass(frozen=True)
class _Place:
    """A field, an item of a list, or a cell of such an item."""

    id: str
    path: str  # From the row's value, such as items.2.price.
    field: str  # In `schemas`, such as price.
    schemas: FieldSchemas
    shown: list[Any]  # What the row has here, or in this column of its list. Such a value is not read again.

    def read(self, typed: Any) -> Any:
        if any(typed == old and type(typed) is type(old) for old in self.shown):
            return typed
        if isinstance(typed, str):
            try:
                # The page shows numbers with a decimal point, however the file shows them.
                typed = parse_cell(typed, self.schemas.of(self.field), decimal_comma=False)
            except ValueError as error:
                raise InvalidEdit(self.id, self.path, str(error)) from None
        if isinstance(typed, list):
            items = [item for old in self.shown if isinstance(old, list) for item in old]
            schemas = self.schemas.items_of(self.field, items)
            places = (_Place(self.id, _joined(self.path, n), WHOLE_VALUE, schemas, items) for n in range(len(typed)))
            value: Any = [place.read(item) for place, item in zip(places, typed, strict=True)]
        elif isinstance(typed, dict):
            value = {key: self._member(key).read(item) for key, item in typed.items()}
        else:
            value = self.schemas.like_the_models(self.field, typed)
        if problem := self.schemas.problem(self.field, value):
            raise InvalidEdit(self.id, self.path, problem)
        return value

    def _member(self, key: str) -> "_Place":
        shown = [old[key] for old in self.shown if isinstance(old, dict) and key in old]
        return _Place(self.id, _joined(self.path, key), _joined(self.field, key), self.schemas, shown)


def _joined(path: str, key: str | int) -> str:
    return f"{path}.{key}" if path else str(key)


def _require_json(id: str, field: str, value: Any) -> None:
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False))
    except (ValueError, TypeError, RecursionError):
        raise InvalidEdit(id, field, "it is not a JSON value") from None
    if size > MAX_FIELD_CHARACTERS:
        raise InvalidEdit(id, field, f"it has more than {MAX_FIELD_CHARACTERS:,} characters")
