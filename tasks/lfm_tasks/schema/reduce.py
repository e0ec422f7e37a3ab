"""Reduce a JSON Schema to shapes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, islice
from typing import Any

from ..errors import UnsupportedGrammar, warn
from ..grammar import JsonSchema
from .bounds import count_range, number_shape, string_shape
from .branches import NOTES, OMIT, TYPES, Branches, Subschema
from .pruning import prune
from .shapes import Array, Node, Object, Shape, Values
from .validation import Validator, json_key, search, validator_for

MAX_KEY_COMBINATIONS = 64
MAX_FULL_CHECKS = 200
_UNIONS = ("$ref", "allOf", "anyOf", "oneOf")
_KEYWORDS = {
    "object": "properties required additionalProperties patternProperties propertyNames minProperties maxProperties",
    "array": "items prefixItems minItems maxItems uniqueItems contains",
    "string": "minLength maxLength pattern format",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
_TYPE_OF_KEYWORD = {keyword: kind for kind, keywords in _KEYWORDS.items() for keyword in keywords.split()}
_SPELLINGS = {keyword.lower(): keyword for keyword in [*_TYPE_OF_KEYWORD, "anyOf", "oneOf", "allOf", "enum", "type"]}


@lru_cache(maxsize=64)
def shapes_of(grammar: JsonSchema) -> Node:
    """Raises `UnsupportedGrammar`, with the keyword and its path, if no answer could fit. Do not change the result."""
    try:
        return _Reducer(validator_for(grammar)).run()
    except RecursionError:
        raise UnsupportedGrammar("A $ref under # refers to itself without end. Put it inside a property.") from None


class _Reducer:
    def __init__(self, validator: Validator) -> None:
        self._validator = validator
        self._branches = Branches(validator)
        self._nodes: dict[tuple[int, ...], Node] = {}
        self._waiting: list[tuple[Node, list[Subschema]]] = []
        self._checks = 0
        self._misspelt: dict[str, str] = {}

    def run(self) -> Node:
        root = self._node([Subschema(self._validator.schema, self._validator.resolver, "#")])
        for node, parts in self._waiting:  # Grows as it is read.
            self._fill(node, parts)
        prune(root)
        for message in self._misspelt.values():
            warn(message)
        return root

    def _node(self, parts: list[Subschema]) -> Node:
        parts = list({id(part.schema): part for part in parts if part.schema is not True}.values())
        key = tuple(id(part.schema) for part in parts)
        self._branches.spend(1, parts[0].path if parts else "#")
        if key not in self._nodes:
            self._nodes[key] = Node(parts[0].path if parts else "#", lambda value: self._accepts(parts, value))
            self._waiting.append((self._nodes[key], parts))
        return self._nodes[key]

    def _accepts(self, parts: list[Subschema], value: Any) -> bool:
        return all(self._validator.accepts(value, part.schema, part.resolver) for part in parts)

    def _fill(self, node: Node, parts: list[Subschema]) -> None:
        listed: dict[Any, Any] = {}
        self._checks = 0
        for alternative in self._branches.alternatives(parts):
            self._notice_misspellings(alternative)
            descriptions = (part.schema.get("description") for part in alternative)
            node.description = node.description or next((text for text in descriptions if isinstance(text, str)), "")
            for shape in self._shapes(alternative, parts):
                if isinstance(shape, Values):
                    listed |= {json_key(value): value for value in shape.values}
                else:
                    node.shapes.append(shape)
        if listed:
            node.shapes.append(Values(list(listed.values())))
        if not node.shapes:
            said = (key for part in parts if isinstance(part.schema, dict) for key in part.schema)
            node.keywords = ", ".join(dict.fromkeys(key for key in said if key not in NOTES))

    def _shapes(self, parts: list[Subschema], whole: list[Subschema]) -> Iterator[Shape]:
        for part in parts:
            if "const" in part.schema or "enum" in part.schema:
                values = [part.schema["const"]] if "const" in part.schema else part.schema["enum"]
                yield Values(self._fitting(values, part, parts, whole))
                return
        for kind in _kinds(parts):
            shape: Shape | None = None
            if kind == "object":
                yield from self._objects(parts)
            elif kind == "array":
                shape = self._array(parts)
            elif kind in ("boolean", "null"):
                shape = Values([v for v in ([None] if kind == "null" else [True, False]) if self._accepts(whole, v)])
            else:
                shape = string_shape(parts) if kind == "string" else number_shape(parts, kind)
            if shape:
                yield shape

    def _fitting(
        self, values: list[Any], owner: Subschema, parts: list[Subschema], whole: list[Subschema]
    ) -> list[Any]:
        self._checks += len(values)
        if self._checks > MAX_FULL_CHECKS:
            # Checking each of many values against the list or union that it comes from takes quadratic time.
            whole = [_without(part, *_UNIONS, *(["enum"] if part is owner else [])) for part in parts]
        return [value for value in values if self._accepts(whole, value)]

    def _array(self, parts: list[Subschema]) -> Array | None:
        child = self._branches.child
        fixed: list[list[Subschema]] = []
        rest: list[list[Subschema]] = []
        for part in parts:
            tuple_form = isinstance(part.schema.get("items"), list)
            head, tail = ("items", "additionalItems") if tuple_form else ("prefixItems", "items")
            fixed.append([child(part, head, index) for index in range(len(part.schema.get(head, ())))])
            rest.append([child(part, tail)] if tail in part.schema else [])
        prefix = [
            [item for own, tail in zip(fixed, rest, strict=True) for item in own[index : index + 1] or tail]
            for index in range(max(map(len, fixed), default=0))
        ]
        items = [item for tail in rest for item in tail]
        fewest, most = count_range(parts, "minItems", "maxItems")
        if prefix and not items:  # Items past the listed ones would be invented.
            most = max(fewest, len(prefix)) if most is None else min(most, max(fewest, len(prefix)))
        listed = bool(prefix)
        for part in parts:
            if "contains" in part.schema and not listed:
                prefix += [[*items, child(part, "contains")]] * min(int(part.schema.get("minContains", 1)), 100)
                fewest = max(fewest, len(prefix))
        if most is not None and most < fewest:
            return None
        unique = any(part.schema.get("uniqueItems") is True for part in parts)
        return Array([self._node(item) for item in prefix], self._node(items), fewest, most, unique)

    def _objects(self, parts: list[Subschema]) -> Iterator[Object]:
        child = self._branches.child
        required = dict.fromkeys(key for part in parts for key in part.schema.get("required", ()))
        declared = dict.fromkeys(key for part in parts for key in part.schema.get("properties", ()))
        omitted = {key for part in parts for key in part.schema.get(OMIT, ())}
        naming = [child(part, "propertyNames") for part in parts if "propertyNames" in part.schema]
        rules = [rule for alternative in self._branches.alternatives(naming) for rule in alternative]
        listed = [key for rule in rules for key in rule.schema.get("enum", ()) if isinstance(key, str)]
        properties = {
            key: self._node([member for part in parts for member in self._members(part, key)])
            for key in [*declared, *required, *listed]
            if key in required or (key not in omitted and self._accepts(naming, key))
        }
        patterns = {
            pattern: self._node([child(part, "patternProperties", pattern)])
            for part in parts
            for pattern in part.schema.get("patternProperties", ())
        }
        extras = [child(part, "additionalProperties") for part in parts if "additionalProperties" in part.schema]
        fewest, most = count_range(parts, "minProperties", "maxProperties")
        # An object that names its keys gets no others, unless the schema says what those hold or needs more.
        wanted = any(extra.schema not in (True, {}) for extra in extras) or not (properties or patterns)
        needed = fewest > len(properties) and not patterns
        barred = listed or any(extra.schema is False for extra in extras)
        other = self._node(extras) if (wanted or needed) and not barred else None
        if other and (pattern := next((rule.schema["pattern"] for rule in rules if "pattern" in rule.schema), None)):
            patterns, other = patterns or {pattern: other}, None
        is_map = other is not None or bool(patterns)
        if all(self._accepts(naming, key) for key in required) and (most is None or most >= len(required)):
            shape = Object(properties, set(required), patterns, other, fewest, most)
            yield from [shape] if is_map and not declared else _counted(shape, is_map)

    def _members(self, part: Subschema, key: str) -> list[Subschema]:
        child = self._branches.child
        found = [child(part, "properties", key)] if key in part.schema.get("properties", ()) else []
        matching = [pattern for pattern in part.schema.get("patternProperties", ()) if search(pattern, key)]
        found += [child(part, "patternProperties", pattern) for pattern in matching]
        return found or ([child(part, "additionalProperties")] if "additionalProperties" in part.schema else [])

    def _notice_misspellings(self, parts: list[Subschema]) -> None:
        for part in parts:
            for keyword in part.schema:
                meant = _SPELLINGS.get(keyword.lower().replace("_", "").replace("-", ""), keyword)
                if meant != keyword:
                    message = f"{keyword} at {part.path} is no JSON Schema keyword and has no effect. Write {meant}."
                    self._misspelt.setdefault(keyword, message)


def _without(part: Subschema, *keywords: str) -> Subschema:
    return replace(part, schema={key: value for key, value in part.schema.items() if key not in keywords})


def _kinds(parts: list[Subschema]) -> list[str]:
    allowed = {*TYPES, "integer"}
    for part in parts:
        if (named := part.schema.get("type")) is not None:
            names = {named} if isinstance(named, str) else set(named)
            allowed &= names | ({"integer"} if "number" in names else set())
    if not any("type" in part.schema for part in parts):
        # A schema with `properties` and no type means an object, although 3 would fit it too.
        allowed = {_TYPE_OF_KEYWORD[key] for part in parts for key in part.schema if key in _TYPE_OF_KEYWORD} or allowed
    return [kind for kind in (*TYPES, "integer") if kind in allowed and not (kind == "integer" and "number" in allowed)]


def _counted(shape: Object, is_map: bool) -> Iterator[Object]:
    """Turn limits on the number of keys into choices of which optional keys to write."""
    optional = [key for key in shape.properties if key not in shape.required]
    fewest = max(shape.min_members - len(shape.required), 0)
    most = len(optional) if shape.max_members is None else min(shape.max_members - len(shape.required), len(optional))
    if is_map and fewest > len(optional):
        yield replace(shape, required=set(shape.properties))
    elif most == len(optional):
        for keys in islice(combinations(optional, fewest), MAX_KEY_COMBINATIONS):
            yield replace(shape, required=shape.required | set(keys), min_members=0)
    elif fewest <= most:
        for keys in islice(combinations(optional, most), MAX_KEY_COMBINATIONS):
            kept = {key: node for key, node in shape.properties.items() if key in shape.required or key in keys}
            yield Object(kept, shape.required | set(keys[:fewest]), {}, None)
