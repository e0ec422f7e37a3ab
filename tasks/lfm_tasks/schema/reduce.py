"""Reduce a JSON Schema to shapes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, islice
from typing import Any

from ..errors import UnsupportedGrammar, warn
from ..grammar import JsonSchema
from .bounds import count_range, number_shape, string_shape
from .branches import ANNOTATIONS, OMIT, TYPES, Branches, Subschema, keyword_values
from .lengths import shortest_answer
from .patterns import search
from .pruning import prune
from .shapes import Array, Node, Object, Shape, Values
from .validation import Validator, json_key, validator_for

MAX_KEY_COMBINATIONS = 64
MAX_FULL_CHECKS = 200
_APPLICATORS = ("$ref", "allOf", "anyOf", "oneOf")
_KEYWORDS_BY_TYPE = {
    "object": "properties required additionalProperties patternProperties propertyNames minProperties maxProperties",
    "array": "items prefixItems minItems maxItems uniqueItems contains",
    "string": "minLength maxLength pattern format",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
_TYPE_OF_KEYWORD = {keyword: kind for kind, keywords in _KEYWORDS_BY_TYPE.items() for keyword in keywords.split()}
_SPELLINGS = {keyword.lower(): keyword for keyword in [*_TYPE_OF_KEYWORD, "anyOf", "oneOf", "allOf", "enum", "type"]}


@lru_cache(maxsize=64)
def shapes_of(grammar: JsonSchema) -> Node:
    """Return the root node, which is cached and must not be changed. Raises `UnsupportedGrammar` if no answer fits."""
    try:
        return _Reducer(validator_for(grammar)).run()
    except RecursionError:
        raise UnsupportedGrammar("A $ref under # refers to itself without end. Put it inside a property.") from None


class _Reducer:
    """Makes one node for each distinct list of subschemas, so a recursive schema becomes a cycle of nodes."""

    def __init__(self, validator: Validator) -> None:
        self._validator = validator
        self._branches = Branches(validator)
        self._nodes: dict[tuple[int, ...], Node] = {}
        self._waiting: list[tuple[Node, list[Subschema]]] = []
        self._checks = 0
        self._misspelt: dict[str, str] = {}

    def run(self) -> Node:
        root = self._node([Subschema(self._validator.schema, self._validator.resolver, "#")])
        for node, subschemas in self._waiting:  # Filling a node adds its children to this list.
            self._fill(node, subschemas)
        prune(root)
        shortest_answer(root)  # This raises if the schema demands a huge answer.
        for message in self._misspelt.values():
            warn(message)
        return root

    def _node(self, subschemas: list[Subschema]) -> Node:
        distinct = {id(sub.schema): sub for sub in subschemas if sub.schema is not True}
        key, subschemas = tuple(distinct), list(distinct.values())
        self._branches.count_steps(1, path := subschemas[0].path if subschemas else "#")
        if key not in self._nodes:
            self._nodes[key] = Node(path, lambda value: self._accepts(subschemas, value))
            self._waiting.append((self._nodes[key], subschemas))
        return self._nodes[key]

    def _accepts(self, subschemas: list[Subschema], value: Any) -> bool:
        return all(self._validator.accepts(value, sub.schema, sub.resolver) for sub in subschemas)

    def _keyword_schemas(self, subschemas: list[Subschema], keyword: str) -> list[Subschema]:
        return [self._branches.child(sub, keyword) for sub in subschemas if keyword in sub.schema]

    def _fill(self, node: Node, subschemas: list[Subschema]) -> None:
        values: dict[Any, Any] = {}
        self._checks = 0
        for alternative in self._branches.alternatives(subschemas):
            self._find_misspellings(alternative)
            descriptions = keyword_values(alternative, "description")
            node.description = node.description or next((text for text in descriptions if isinstance(text, str)), "")
            for shape in self._shapes(alternative, subschemas):
                if isinstance(shape, Values):
                    values |= {json_key(value): value for value in shape.values}
                else:
                    node.shapes.append(shape)
        if values:
            node.shapes.append(Values(list(values.values())))
        if not node.shapes:
            keywords = (key for sub in subschemas if isinstance(sub.schema, dict) for key in sub.schema)
            node.keywords = ", ".join(dict.fromkeys(key for key in keywords if key not in ANNOTATIONS))

    def _shapes(self, alternative: list[Subschema], unexpanded: list[Subschema]) -> Iterator[Shape]:
        """Yield the shapes of one alternative. Listed values must also fit the subschemas that it was expanded from."""
        if owner := next((sub for sub in alternative if "const" in sub.schema or "enum" in sub.schema), None):
            values = [owner.schema["const"]] if "const" in owner.schema else owner.schema["enum"]
            self._checks += len(values)
            rules = unexpanded
            if self._checks > MAX_FULL_CHECKS:
                # Checking each of many values against the list or union that it comes from takes quadratic time.
                rules = [_without(sub, *_APPLICATORS, *(["enum"] if sub is owner else [])) for sub in alternative]
            yield Values([value for value in values if self._accepts(rules, value)])
            return
        for kind in _allowed_types(alternative):
            shape: Shape | None = None
            if kind == "object":
                yield from self._objects(alternative)
            elif kind == "array":
                shape = self._array(alternative)
            elif kind in ("boolean", "null"):
                values = [None] if kind == "null" else [True, False]
                shape = Values([value for value in values if self._accepts(unexpanded, value)])
            else:
                shape = string_shape(alternative) if kind == "string" else number_shape(alternative, kind)
            if shape:
                yield shape

    def _array(self, subschemas: list[Subschema]) -> Array | None:
        heads: list[list[Subschema]] = []  # For each subschema, the schemas of its first items.
        tails: list[list[Subschema]] = []  # For each subschema, the schema of the items after those, if it has one.
        for subschema in subschemas:
            is_old_tuple = isinstance(subschema.schema.get("items"), list)
            heads.append(self._branches.children(subschema, "items" if is_old_tuple else "prefixItems"))
            tails.append(self._keyword_schemas([subschema], "additionalItems" if is_old_tuple else "items"))
        prefix = [
            [item for head, tail in zip(heads, tails, strict=True) for item in head[index : index + 1] or tail]
            for index in range(max(map(len, heads), default=0))
        ]
        items = [item for tail in tails for item in tail]
        fewest, most = count_range(subschemas, "minItems", "maxItems")
        if prefix and not items:  # The model would have to invent any items after the listed ones.
            most = max(fewest, len(prefix)) if most is None else min(most, max(fewest, len(prefix)))
        if not prefix:  # "contains" is met by putting the matching items first.
            for subschema in subschemas:
                for contained in self._keyword_schemas([subschema], "contains"):
                    count = int(subschema.schema.get("minContains", 1))
                    prefix += [[*items, contained]] * min(count, 100)
                    fewest = max(fewest, count)
            fewest = max(fewest, len(prefix))
        if most is not None and most < fewest:
            return None
        unique = any(sub.schema.get("uniqueItems") is True for sub in subschemas)
        return Array([self._node(item) for item in prefix], self._node(items), fewest, most, unique)

    def _objects(self, subschemas: list[Subschema]) -> Iterator[Object]:
        required = dict.fromkeys(key for sub in subschemas for key in sub.schema.get("required", ()))
        declared = dict.fromkeys(key for sub in subschemas for key in sub.schema.get("properties", ()))
        omitted = {key for sub in subschemas for key in sub.schema.get(OMIT, ())}
        key_schemas = self._keyword_schemas(subschemas, "propertyNames")
        key_rules = [rule for alternative in self._branches.alternatives(key_schemas) for rule in alternative]
        enum_keys = [key for rule in key_rules for key in rule.schema.get("enum", ()) if isinstance(key, str)]
        properties = {
            key: self._node([member for sub in subschemas for member in self._member_schemas(sub, key)])
            for key in [*declared, *required, *enum_keys]
            if key in required or (key not in omitted and self._accepts(key_schemas, key))
        }
        patterns = {
            pattern: self._node([self._branches.child(sub, "patternProperties", pattern)])
            for sub in subschemas
            for pattern in sub.schema.get("patternProperties", ())
        }
        extras = self._keyword_schemas(subschemas, "additionalProperties")
        fewest, most = count_range(subschemas, "minProperties", "maxProperties")
        # An object that names its keys gets no others, unless the schema describes their values or needs more keys.
        wants_others = any(extra.schema not in (True, {}) for extra in extras) or not (properties or patterns)
        needs_others = fewest > len(properties) and not patterns
        forbids_others = enum_keys or any(extra.schema is False for extra in extras)
        other = self._node(extras) if (wants_others or needs_others) and not forbids_others else None
        if other and (pattern := next(iter(keyword_values(key_rules, "pattern")), None)):
            patterns, other = patterns or {pattern: other}, None
        is_map = other is not None or bool(patterns)
        if all(self._accepts(key_schemas, key) for key in required) and (most is None or most >= len(required)):
            shape = Object(properties, set(required), patterns, other, fewest, most)
            yield from [shape] if is_map and not declared else _with_key_counts(shape, is_map)

    def _member_schemas(self, parent: Subschema, key: str) -> list[Subschema]:
        child = self._branches.child
        found = [child(parent, "properties", key)] if key in parent.schema.get("properties", ()) else []
        matching = [pattern for pattern in parent.schema.get("patternProperties", ()) if search(pattern, key)]
        found += [child(parent, "patternProperties", pattern) for pattern in matching]
        return found or self._keyword_schemas([parent], "additionalProperties")

    def _find_misspellings(self, subschemas: list[Subschema]) -> None:
        for sub in subschemas:
            for keyword in sub.schema:
                meant = _SPELLINGS.get(keyword.lower().replace("_", "").replace("-", ""), keyword)
                if meant != keyword:
                    message = f"{keyword} at {sub.path} is no JSON Schema keyword and has no effect. Write {meant}."
                    self._misspelt.setdefault(keyword, message)


def _without(subschema: Subschema, *keywords: str) -> Subschema:
    return replace(subschema, schema={key: value for key, value in subschema.schema.items() if key not in keywords})


def _allowed_types(subschemas: list[Subschema]) -> list[str]:
    allowed = {*TYPES, "integer"}
    for named in keyword_values(subschemas, "type"):
        if named is not None:
            names = {named} if isinstance(named, str) else set(named)
            allowed &= names | ({"integer"} if "number" in names else set())
    if not keyword_values(subschemas, "type"):
        # A schema with `properties` and no type means an object, although 3 would fit it too.
        implied = {_TYPE_OF_KEYWORD[key] for sub in subschemas for key in sub.schema if key in _TYPE_OF_KEYWORD}
        allowed = implied or allowed
    return [kind for kind in (*TYPES, "integer") if kind in allowed and not (kind == "integer" and "number" in allowed)]


def _with_key_counts(shape: Object, is_map: bool) -> Iterator[Object]:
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
