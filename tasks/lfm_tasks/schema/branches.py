"""Expand references, unions and conditions into alternatives. An alternative is a list of subschemas that all apply."""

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
ANNOTATIONS = frozenset({"title", "description", "default", "examples", "$comment", "$id", "id", "$schema"})
OMIT = "x-lfm-omit"  # Our own keyword. It lists keys to leave out unless they are required.

# For each bound: the type that it applies to, and the keyword and offset that give its negation.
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
    """A subschema, with its path in the document and the resolver for its references."""

    schema: Any
    resolver: Any
    path: str
    visited: tuple[int, ...] = ()  # The ids of the schemas expanded for this same value. They reveal a $ref loop.


Alternatives = list[list[Subschema]]
# A partly expanded alternative: what is left to expand, and the subschemas that are done.
_Partial = tuple[list[Subschema | Alternatives], list[Subschema]]


def keyword_values(subschemas: list[Subschema], keyword: str) -> list[Any]:
    return [sub.schema[keyword] for sub in subschemas if keyword in sub.schema]


class Branches:
    def __init__(self, validator: Validator) -> None:
        self._specification = validator.specification
        self._ignores_ref_siblings = validator.specification.name.startswith("draft-0")
        self._steps = 0
        self._unions: dict[int, tuple[Subschema, list[Alternatives]]] = {}

    def child(self, parent: Subschema, *keys: str | int) -> Subschema:
        schema, resolver = parent.schema, parent.resolver
        for key in keys:
            schema = schema[key]
        if isinstance(schema, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(schema))
        return Subschema(schema, resolver, "/".join([parent.path, *map(str, keys)]))

    def children(self, parent: Subschema, keyword: str) -> list[Subschema]:
        return [self.child(parent, keyword, index) for index in range(len(parent.schema.get(keyword, ())))]

    def count_steps(self, steps: int, path: str) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise UnsupportedGrammar(
                f"The schema has too many combinations of anyOf, oneOf, if and allOf at {path}. Simplify it."
            )

    def alternatives(self, subschemas: list[Subschema]) -> Iterator[list[Subschema]]:
        waiting: list[_Partial] = [(list(subschemas), [])]
        while waiting:
            todo, done = waiting.pop()
            self.count_steps(1 + (len(todo) + len(done)) // 16, subschemas[0].path if subschemas else "#")
            if not todo:
                yield done
            elif isinstance(head := todo[0], list):
                waiting.extend(([*alternative, *todo[1:]], done) for alternative in reversed(head))
            elif head.schema is not False:
                waiting.append(self._expand(head, todo[1:], done))

    def _expand(self, subschema: Subschema, rest: list[Subschema | Alternatives], done: list[Subschema]) -> _Partial:
        schema, path = subschema.schema, subschema.path
        if id(schema) in subschema.visited:
            raise UnsupportedGrammar(f"$ref at {path} refers to itself without end. Put it inside a property.")
        if not isinstance(schema, dict) or any(other.schema is schema for other in done):
            return rest, done
        if "$ref" in schema and self._ignores_ref_siblings:
            description = _synthetic({"description": schema.get("description")}, subschema)
            return [self._follow(subschema, "$ref"), *rest], [*done, description]
        if id(schema) not in self._unions:
            # Nodes are keyed by `id(schema)`. Making the synthetic schemas again would expand recursive types for ever.
            self._unions[id(schema)] = (subschema, list(self._find_unions(subschema)))
        visited = (*subschema.visited, id(schema))
        unions = [
            [[Subschema(sub.schema, sub.resolver, sub.path, visited) for sub in alternative] for alternative in union]
            for union in self._unions[id(schema)][1]
        ]
        return [*unions, *rest], [*done, subschema]

    def _follow(self, subschema: Subschema, keyword: str) -> Subschema:
        reference = subschema.schema[keyword]
        try:
            target = subschema.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
            raise unresolvable(reference, subschema.path) from None
        if not isinstance(target.contents, dict | bool):
            raise unresolvable(reference, subschema.path)
        return Subschema(target.contents, target.resolver, reference, (*subschema.visited, id(subschema.schema)))

    def _find_unions(self, subschema: Subschema) -> Iterator[Alternatives]:
        """Yield the alternatives of each keyword that applies other schemas. A value must fit one from every list."""
        schema = subschema.schema
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if keyword in schema:
                yield [[self._follow(subschema, keyword)]]
        if "allOf" in schema:
            yield [self.children(subschema, "allOf")]
        if "anyOf" in schema:
            yield [[branch] for branch in self.children(subschema, "anyOf")]
        if "oneOf" in schema:
            yield self._one_of(subschema)
        if isinstance(tagged := schema.get("discriminator"), dict) and isinstance(tagged.get("propertyName"), str):
            yield [[_synthetic({"required": [tagged["propertyName"]]}, subschema)]]
        if "not" in schema:
            yield self._negations(self.child(subschema, "not"))
        if "if" in schema:
            then, otherwise = ([self.child(subschema, key)] if key in schema else [] for key in ("then", "else"))
            condition = self.child(subschema, "if")
            yield [[condition, *then], *([*negation, *otherwise] for negation in self._negations(condition))]
        yield from self._dependencies(subschema)

    def _one_of(self, subschema: Subschema) -> Alternatives:
        """Make each branch omit the keys that only other branches require, so that a value fits just one branch."""
        branches = self.children(subschema, "oneOf")
        schemas = [branch.schema if isinstance(branch.schema, dict) else {} for branch in branches]
        required = {key for schema in schemas for key in schema.get("required", ())}
        return [
            [branch, _synthetic({OMIT: required - set(schema.get("properties", ()))}, subschema)]
            for branch, schema in zip(branches, schemas, strict=True)
        ]

    def _dependencies(self, owner: Subschema) -> Iterator[Alternatives]:
        keywords = [name for name in ("dependencies", "dependentRequired", "dependentSchemas") if name in owner.schema]
        for count, (keyword, key) in enumerate((name, member) for name in keywords for member in owner.schema[name]):
            needs = owner.schema[keyword][key]
            met = _synthetic({"required": needs}, owner) if isinstance(needs, list) else self.child(owner, keyword, key)
            present, absent = _synthetic({"required": [key]}, owner), _synthetic({"properties": {key: False}}, owner)
            yield [[present, met], [absent]] if count < MAX_OPTIONAL_DEPENDENCIES else [[met]]

    def _negations(self, subschema: Subschema) -> Alternatives:
        """Return the ways to violate a schema. A keyword that cannot be negated gives `{}`, and validation decides."""
        if not isinstance(subschema.schema, dict):
            return [] if subschema.schema else [[]]
        if "$ref" in subschema.schema:
            self._follow(subschema, "$ref")  # This raises if the reference leads nowhere.
        ways: list[dict[str, Any]] = []
        for keyword, value in subschema.schema.items():
            if keyword == "required":
                ways += [{"type": "object", "properties": {key: False}} for key in value]
            elif keyword == "properties":
                for key, schema in value.items():
                    ways.append({"type": "object", "required": [key], "properties": {key: {"not": schema}}})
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
            elif keyword not in ANNOTATIONS and {} not in ways:
                ways.append({})
        return [[_synthetic(way, subschema)] for way in ways]


def _synthetic(schema: dict[str, Any], origin: Subschema) -> Subschema:
    return Subschema(schema, origin.resolver, origin.path)
