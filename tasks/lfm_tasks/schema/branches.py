"""Unfold references, unions and conditions into plain alternatives, each a list of schemas that all apply."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import referencing.exceptions

from ..errors import UnsupportedGrammar
from .validation import Validator, unresolvable

MAX_STEPS = 200_000
MAX_OPTIONAL_DEPENDENCIES = 4  # Each one doubles the alternatives.
TYPES = ("object", "array", "string", "number", "boolean", "null")
NOTES = frozenset({"title", "description", "default", "examples", "$comment", "$id", "id", "$schema"})
OMIT = "x-lfm-omit"  # Keys to leave out unless they are required.

# For each bound, the type it applies to and the keyword and offset that break it.
_OPPOSITES = {
    "minimum": ("number", "exclusiveMaximum", 0),
    "maximum": ("number", "exclusiveMinimum", 0),
    "exclusiveMinimum": ("number", "maximum", 0),
    "exclusiveMaximum": ("number", "minimum", 0),
    "minLength": ("string", "maxLength", -1),
    "maxLength": ("string", "minLength", 1),
    "minItems": ("array", "maxItems", -1),
    "maxItems": ("array", "minItems", 1),
}


@dataclass(frozen=True, slots=True)
class Subschema:
    """A subschema, with its place in the document and the means to follow its references."""

    schema: Any
    resolver: Any
    path: str
    through: tuple[int, ...] = ()  # The references followed since the last step into a member or item.


Options = list[list[Subschema]]


class Branches:
    def __init__(self, validator: Validator) -> None:
        self._specification = validator.specification
        self._ignores_ref_siblings = validator.specification.name.startswith("draft-0")
        self._steps = 0
        self._options: dict[int, tuple[Subschema, list[Options]]] = {}

    def child(self, part: Subschema, *keys: str | int) -> Subschema:
        schema = part.schema
        for key in keys:
            schema = schema[key]
        resolver = part.resolver
        if isinstance(schema, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(schema))
        return Subschema(schema, resolver, "/".join([part.path, *map(str, keys)]))

    def spend(self, steps: int, path: str) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise UnsupportedGrammar(
                f"The schema has too many combinations of anyOf, oneOf, if and allOf at {path}. Simplify it."
            )

    def alternatives(self, parts: list[Subschema]) -> Iterator[list[Subschema]]:
        waiting: list[tuple[list[Subschema | Options], list[Subschema]]] = [(list(parts), [])]
        while waiting:
            todo, done = waiting.pop()
            self.spend(1 + (len(todo) + len(done)) // 16, parts[0].path if parts else "#")
            if not todo:
                yield done
            elif isinstance(head := todo[0], list):
                waiting.extend(([*option, *todo[1:]], done) for option in reversed(head))
            elif head.schema is not False:
                waiting.append(self._absorb(head, todo[1:], done))

    def _absorb(
        self, part: Subschema, rest: list[Subschema | Options], done: list[Subschema]
    ) -> tuple[list[Subschema | Options], list[Subschema]]:
        if id(part.schema) in part.through:
            raise UnsupportedGrammar(f"$ref at {part.path} refers to itself without end. Put it inside a property.")
        if not isinstance(part.schema, dict) or any(other.schema is part.schema for other in done):
            return rest, done
        if "$ref" in part.schema and self._ignores_ref_siblings:
            note = Subschema({"description": part.schema.get("description")}, part.resolver, part.path)
            return [self._follow(part, "$ref"), *rest], [*done, note]
        through = (*part.through, id(part.schema))
        if id(part.schema) not in self._options:
            # Kept, so that the schemas made up here have one identity and recursive types come to an end.
            self._options[id(part.schema)] = (part, list(self._applicators(part)))
        choices = [
            [[Subschema(item.schema, item.resolver, item.path, through) for item in option] for option in options]
            for options in self._options[id(part.schema)][1]
        ]
        return [*choices, *rest], [*done, part]

    def _follow(self, part: Subschema, keyword: str) -> Subschema:
        reference = part.schema[keyword]
        try:
            found = part.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
            raise unresolvable(reference, part.path) from None
        if not isinstance(found.contents, dict | bool):
            raise unresolvable(reference, part.path)
        return Subschema(found.contents, found.resolver, reference, (*part.through, id(part.schema)))

    def _applicators(self, part: Subschema) -> Iterator[Options]:
        schema = part.schema
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if keyword in schema:
                yield [[self._follow(part, keyword)]]
        if "allOf" in schema:
            yield [[self.child(part, "allOf", index) for index in range(len(schema["allOf"]))]]
        if "anyOf" in schema:
            yield [[self.child(part, "anyOf", index)] for index in range(len(schema["anyOf"]))]
        if "oneOf" in schema:
            yield self._exclusive(part)
        if isinstance(tagged := schema.get("discriminator"), dict) and isinstance(tagged.get("propertyName"), str):
            yield [[_made_up({"required": [tagged["propertyName"]]}, part)]]
        if "not" in schema:
            yield self._negations(self.child(part, "not"))
        if "if" in schema:
            then, otherwise = ([self.child(part, key)] if key in schema else [] for key in ("then", "else"))
            condition = self.child(part, "if")
            yield [[condition, *then], *([*option, *otherwise] for option in self._negations(condition))]
        yield from self._dependencies(part)

    def _exclusive(self, part: Subschema) -> Options:
        """Keep each branch of a oneOf clear of the others by leaving out the keys that only they require."""
        branches = [self.child(part, "oneOf", index) for index in range(len(part.schema["oneOf"]))]
        plain = [branch.schema if isinstance(branch.schema, dict) else {} for branch in branches]
        required = {key for schema in plain for key in schema.get("required", ())}
        return [
            [branch, _made_up({OMIT: required - set(schema.get("properties", ()))}, part)]
            for branch, schema in zip(branches, plain, strict=True)
        ]

    def _dependencies(self, part: Subschema) -> Iterator[Options]:
        keywords = [name for name in ("dependencies", "dependentRequired", "dependentSchemas") if name in part.schema]
        found = [(keyword, key) for keyword in keywords for key in part.schema[keyword]]
        for count, (keyword, key) in enumerate(found):
            needs = part.schema[keyword][key]
            met = _made_up({"required": needs}, part) if isinstance(needs, list) else self.child(part, keyword, key)
            if count < MAX_OPTIONAL_DEPENDENCIES:
                yield [[_made_up({"required": [key]}, part), met], [_made_up({"properties": {key: False}}, part)]]
            else:
                yield [[met]]

    def _negations(self, part: Subschema) -> Options:
        """Ways to break a schema. Where none can be spelled out, an empty way leaves the matter to validation."""
        if not isinstance(part.schema, dict):
            return [] if part.schema else [[]]
        if "$ref" in part.schema:
            self._follow(part, "$ref")  # Only to refuse one that leads nowhere.
        ways: list[dict[str, Any]] = []
        for keyword, value in part.schema.items():
            if keyword == "required":
                ways += [{"type": "object", "properties": {key: False}} for key in value]
            elif keyword == "properties":
                ways += [
                    {"type": "object", "required": [key], "properties": {key: {"not": schema}}}
                    for key, schema in value.items()
                ]
            elif keyword == "type":
                banned = [value] if isinstance(value, str) else value
                ways.append({"type": [kind for kind in TYPES if kind not in banned]})
            elif keyword in _OPPOSITES and not isinstance(value, bool):
                kind, opposite, offset = _OPPOSITES[keyword]
                ways.append({"type": kind, opposite: value + offset})
            elif keyword == "anyOf":
                ways.append({"allOf": [{"not": schema} for schema in value]})
            elif keyword == "allOf":
                ways += [{"not": schema} for schema in value]
            elif keyword == "not":
                ways.append({"allOf": [value]})
            elif keyword not in NOTES and {} not in ways:
                ways.append({})
        return [[_made_up(way, part)] for way in ways]


def _made_up(schema: dict[str, Any], origin: Subschema) -> Subschema:
    return Subschema(schema, origin.resolver, origin.path)
