"""The JSON Schema of a row's value, in the one plain shape from which the page builds its fields."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..outputs.cells import alternatives, types_of
from ..outputs.field_schemas import FieldSchemas
from ..outputs.rows import WHOLE_VALUE

MAX_DEPTH = 4  # Of lists within lists. A schema may refer to itself.
_REFERENCES = ("$schema", "$defs", "definitions", "$ref", "anyOf", "oneOf", "allOf", "properties", "items")


def value_schema(schemas: FieldSchemas, value: Any, scored: Sequence[str] = (), depth: int = 0) -> dict[str, Any]:
    """An object's `properties` are its dotted paths. `scored` are the labels to offer if the job stored no schema."""
    if names := field_names(schemas, value):
        return {"type": "object", "properties": {name: _of_field(schemas, name, depth) for name in names}}
    schema = _of_field(schemas, WHOLE_VALUE, depth)
    if scored and not labels_in(schema):
        schema.get("items", schema)["enum"] = list(scored)
    return schema


def field_names(schemas: FieldSchemas, value: Any) -> list[str]:
    """An object that the model left null is given as its fields."""
    names = schemas.names(value)
    parents = {name[:end] for name in names for end, character in enumerate(name) if character == "."}
    return [name for name in names if name not in parents]


def labels_in(schema: Mapping[str, Any]) -> list[str]:
    return [label for label in schema.get("items", schema).get("enum", ()) if isinstance(label, str)]


def _of_field(schemas: FieldSchemas, field: str, depth: int) -> dict[str, Any]:
    """Join the field's alternatives, such as a date or null, into one schema."""
    whole = schemas.of(field)
    options = list(alternatives(whole, whole))
    schema = {key: item for option in reversed(options) for key, item in option.items() if key not in _REFERENCES}
    if kinds := sorted(types_of(whole, whole), key=lambda kind: (kind == "null", kind)):
        schema["type"] = kinds[0] if len(kinds) == 1 else kinds
    if "enum" in schema:
        schema["enum"] = [choice for option in options for choice in option.get("enum", ())]
    if "array" in kinds and depth < MAX_DEPTH:
        schema["items"] = value_schema(schemas.items_of(field), None, depth=depth + 1)
    return schema
