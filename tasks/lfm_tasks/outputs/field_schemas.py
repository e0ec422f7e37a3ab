"""The schema of each field of a row's value.

A row holds what the task's `parse` returned, which need not have the shape of the task's schema: `tags` returns the one
list inside its object, and `receipt` returns amounts as text. So a part of the task's schema counts for a field only if
the model's own values there fit it. Otherwise the field's type is taken from those values.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from ..errors import ParseError, UnsupportedGrammar
from ..grammar import Choice, JsonSchema, Regex, as_grammar
from . import rows
from .cells import alternatives, json_type, properties_of, types_of
from .reformatting import ISO_DATE
from .rows import WHOLE_VALUE

EXAMPLES = 5  # Different values of each field.
_DECIMAL = re.compile(r"-?\d+(?:\.(\d+))?")
Schema = Mapping[str, Any]


def json_schema_of(schema: Any) -> dict[str, Any]:
    """Return a task's schema as JSON Schema, as far as that can say the same."""
    grammar = as_grammar(schema)
    if isinstance(grammar, Choice):
        return {"enum": list(grammar.options)}
    if isinstance(grammar, Regex):
        return {"type": "string", "pattern": f"^(?:{grammar.pattern})$"}
    return grammar.schema if isinstance(grammar, JsonSchema) else {}


class FieldSchemas:
    """For one task. `values` are some of the model's own."""

    def __init__(self, schema: Schema, values: Iterable[Any]) -> None:
        self._root = schema
        self._examples: dict[str, list[Any]] = {}
        self._declared_schemas: dict[str, Schema | None] = {}
        for value in values:
            self.learn(value)

    def learn(self, value: Any) -> None:
        for field, item in rows.value_and_fields(value).items():
            examples = self._examples.setdefault(field, [])
            # An empty list says nothing of a field, but shows that a whole value is not the task's object.
            if len(examples) < EXAMPLES and item not in (None, *examples) and (item != [] or not field):
                examples.append(item)
                self._declared_schemas.pop(field, None)

    def names(self, value: Any) -> list[str]:
        """The fields that a person may fill in beside this value. Those of a failed row come from other rows."""
        names = [field for field, _ in rows.fields(value)]
        if value is None:
            names += filter(None, self._examples)
        if isinstance(value, dict) or (value is None and not self._examples.get(WHOLE_VALUE)):
            names += self._leaves(self._root, "")
        return list(dict.fromkeys(names))

    def of(self, field: str) -> Schema:
        return self._declared(field) or self._inferred(field)

    def items_of(self, field: str, more: Iterable[Any] = ()) -> "FieldSchemas":
        """Return the schemas of the fields of a list's items. `more` are further items to learn from."""
        schema = self.of(field)
        inner = (option["items"] for option in alternatives(schema, schema) if isinstance(option.get("items"), dict))
        known = (item for items in self._examples.get(field, ()) if isinstance(items, list) for item in items)
        item: Schema = next(inner, {})
        return FieldSchemas(item and {**self._definitions(), **item}, [*known, *more])

    def like_the_models(self, field: str, value: Any) -> Any:
        """Turn a typed number into text if the task gives this field as text, as it does an exact amount."""
        examples = [_DECIMAL.fullmatch(item) for item in self._examples.get(field, ()) if isinstance(item, str)]
        if json_type(value) != "number" or not examples or not examples[0]:
            return value
        number = Decimal(repr(value))
        return f"{number:.{max(len(examples[0][1] or ''), -int(number.as_tuple().exponent))}f}"

    def problem(self, field: str, value: Any) -> str | None:
        """Say why the value breaks the field's part of the task's schema, if it does."""
        if field and self._root.get("additionalProperties") is False and field not in self.names(None):
            return "the task has no such field"
        return _problem(value, schema) if (schema := self._declared(field)) else None

    def _declared(self, field: str) -> Schema | None:
        if field not in self._declared_schemas:
            self._declared_schemas[field] = self._find_declared(field)
        return self._declared_schemas[field]

    def _find_declared(self, field: str) -> Schema | None:
        found = [self._root]
        for key in field.split(".") if field else ():
            found = [properties[key] for schema in found if key in (properties := properties_of(schema, self._root))]
        if not field and len(properties := properties_of(self._root, self._root)) == 1:
            found += properties.values()
        definitions, examples = self._definitions(), self._examples.get(field)
        for schema in ({**definitions, **schema} for schema in found if schema and isinstance(schema, dict)):
            if not examples or any(not _problem(example, schema) for example in examples):
                return schema
        return None

    def _definitions(self) -> dict[str, Any]:
        return {key: self._root[key] for key in ("$schema", "$defs", "definitions") if key in self._root}

    def _inferred(self, field: str) -> Schema:
        """This schema only guides the reading of a cell. No correction is checked against it."""
        examples = self._examples.get(field, [])
        schema: dict[str, Any] = {"type": sorted({"null", *map(json_type, examples)})}
        if not examples:
            return schema | {"type": ["null", "number", "string"]}
        if all(isinstance(item, str) and re.fullmatch(r"-?\d+\.\d+", item) for item in examples):
            return schema | {"type": ["null", "number"]}
        is_date = all(isinstance(item, str) and ISO_DATE.fullmatch(item) for item in examples)
        return schema | {"format": "date"} if is_date else schema

    def _leaves(self, schema: Any, prefix: str) -> Iterator[str]:
        for key, inner in properties_of(schema, self._root).items() if prefix.count(".") < 4 else ():
            yield from list(self._leaves(inner, f"{prefix}{key}.")) or [prefix + key]


def _problem(value: Any, schema: Schema) -> str | None:
    from ..schema.validation import validator_for

    try:
        validator_for(JsonSchema(schema)).parse(json.dumps(_with_numbers(value, schema, schema)))
    except ParseError as error:
        return str(error).partition(": ")[2].removesuffix(".")
    except UnsupportedGrammar:  # This part refers to the rest of the schema, and cannot be checked alone.
        pass
    return None


def _with_numbers(value: Any, schema: Any, root: Schema) -> Any:
    """Turn exact amounts, which rows hold as text, back into the numbers that the schema describes."""
    if isinstance(value, list):
        items = {"anyOf": [option.get("items") for option in alternatives(schema, root)]}
        return [_with_numbers(item, items, root) for item in value]
    if isinstance(value, dict):
        properties = properties_of(schema, root)
        return {key: _with_numbers(item, properties.get(key), root) for key, item in value.items()}
    kinds = types_of(schema, root)
    is_amount = isinstance(value, str) and _DECIMAL.fullmatch(value) and "number" in kinds
    return float(value) if is_amount and "string" not in kinds else value
