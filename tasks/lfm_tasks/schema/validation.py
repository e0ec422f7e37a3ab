"""Validate an answer against the user's own schema. This check is final, whatever the mask allowed."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from ..errors import ParseError, UnsupportedGrammar, first_line
from ..grammar import JsonSchema
from .formats import fits_format
from .patterns import search

# These are tried in order for a schema that does not name its draft.
DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)


class Validator:
    """A checked schema. Raises `UnsupportedGrammar` if it is malformed. Never fetches a `$ref`."""

    def __init__(self, grammar: JsonSchema) -> None:
        self.schema = grammar.schema
        draft = _draft_of(self.schema)
        # jsonschema would swap our rules for the stock ones on every `$ref` to a schema that names a draft.
        self.schema.pop("$schema", None)
        self.specification = referencing.jsonschema.specification_with(draft.ID_OF(draft.META_SCHEMA))
        self.resolver = referencing.Registry().resolver_with_root(self.specification.create_resource(self.schema))
        self._validator = _with_our_rules(draft)(self.schema, registry=referencing.Registry())

    def accepts(self, value: Any, subschema: Any, resolver: Any) -> bool:
        """Whether `value` fits one subschema."""
        try:
            return next(self._validator.descend(value, subschema, resolver=resolver), None) is None
        except referencing.exceptions.Unresolvable as error:
            raise unresolvable(error.ref, "#") from None

    def parse(self, raw: str) -> Any:
        """Return the value of `raw`, or raise `ParseError`. Nothing is repaired."""
        value = load_json(raw)
        try:
            problem = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        except referencing.exceptions.Unresolvable as error:
            raise unresolvable(error.ref, "#") from None
        except RecursionError:
            raise ParseError("The answer nests too deeply to be validated.", raw) from None
        if problem is not None:
            raise ParseError(f"The answer breaks its schema at {problem.json_path}: {first_line(problem.message)}", raw)
        return value


@lru_cache(maxsize=64)
def validator_for(grammar: JsonSchema) -> Validator:
    return Validator(grammar)


def unresolvable(reference: str, path: str) -> UnsupportedGrammar:
    return UnsupportedGrammar(
        f"$ref at {path} points to {reference!r}, which is not in the schema. "
        "Other documents are never fetched: copy the definition into $defs."
    )


def load_json(raw: str) -> Any:
    """Parse strictly: no repeated keys, and no number that Python would turn into infinity."""
    try:
        return json.loads(
            raw, object_pairs_hook=_without_repeated_keys, parse_float=_finite_float, parse_constant=_finite_float
        )
    except (ValueError, RecursionError) as error:
        raise ParseError(f"The answer is not valid JSON: {first_line(error)}.", raw) from None


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:30]} is not a finite number")
    return number


def _draft_of(schema: dict[str, Any]) -> Any:
    named: Any = None
    if isinstance(schema.get("$schema"), str):
        named = jsonschema.validators.validator_for(schema, default=None)  # type: ignore[arg-type]
    if named is jsonschema.Draft3Validator:
        raise UnsupportedGrammar("$schema at # names draft 3, which is not supported. Use draft 4 or later.")
    problems = []
    for draft in [named] if named else DRAFTS:
        try:
            draft.check_schema(schema, format_checker=jsonschema.FormatChecker(()))  # Patterns are checked later.
        except jsonschema.SchemaError as error:
            problems.append(error)
        except RecursionError:
            raise UnsupportedGrammar("The schema nests too deeply to be checked. Flatten it.") from None
        else:
            return draft
    path = "/".join(["#", *map(str, problems[0].absolute_path)])
    raise UnsupportedGrammar(f"The schema is malformed at {path}: {first_line(problems[0].message)}")


@cache
def _with_our_rules(draft: Any) -> Any:
    rules: dict[str, Any] = {"multipleOf": _multiple_of, "format": _format, "uniqueItems": _unique_items}
    rules |= {"pattern": _pattern, "patternProperties": _pattern_properties}
    rules |= {"additionalProperties": _additional_properties}
    # People mix drafts, so these keywords are enforced even where the schema's own draft lacks them.
    for other in DRAFTS[:2]:
        for name in ("dependencies", "dependentRequired", "dependentSchemas", "const", "if", "contains"):
            if name in other.VALIDATORS and name not in draft.VALIDATORS:
                rules[name] = other.VALIDATORS[name]
    return jsonschema.validators.extend(draft, rules)


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    # In binary floating point, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def _format(validator: Any, name: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not fits_format(value, name):
        yield jsonschema.ValidationError(f"{value!r} is not a valid {name}")


def _pattern(validator: Any, pattern: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not search(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern in rules:
            if search(pattern, key):
                yield from validator.descend(value[key], rules[pattern], path=key, schema_path=pattern)


def _additional_properties(validator: Any, extra: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key in named or any(search(pattern, key) for pattern in patterns):
            continue
        if extra is False:
            yield jsonschema.ValidationError(f"the key {key!r} is not allowed")
        else:
            yield from validator.descend(value[key], extra, path=key)


def _unique_items(validator: Any, unique: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    # The stock rule compares every pair of objects, which takes quadratic time.
    if unique and isinstance(value, list) and len({json_key(item) for item in value}) < len(value):
        yield jsonschema.ValidationError("the list has repeated items")


def json_key(value: Any) -> Any:
    """Return a hashable key that is equal exactly when the JSON values are: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, json_key(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(json_key, value))
    return (bool, value) if isinstance(value, bool) else value
