"""Write a grammar in llguidance's terms. This needs no model, so a hopeless grammar is refused before one loads."""

import json
import re
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from lfm_tasks import Choice, Grammar, JsonSchema, Lark, Regex, UnsupportedGrammar
from lfm_tasks.schema.shapes import Array, Node, Object, Scalar, Shape, Values, reachable

# The defaults give up on an object with 500 optional keys.
LIMITS = LLParserLimits(
    max_items_in_row=50_000, step_max_items=500_000, initial_lexer_fuel=20_000_000, step_lexer_fuel=2_000_000
)
MAX_DIGITS_IN_FORMAT = {"duration": 5, "time": 9, "date-time": 9}  # In a row: these formats set no bound.
# One fixed spelling leaves no whitespace to loop on, and lets most punctuation be forced.
STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": False}


@lru_cache(maxsize=64)
def grammar_source(grammar: Grammar) -> dict[str, Any]:
    if isinstance(grammar, JsonSchema):
        return _schema_source(grammar)
    if isinstance(grammar, Regex):
        source: dict[str, Any] = json.loads(LLMatcher.grammar_from_regex(grammar.pattern))["grammars"][0]
        what = f"The regex {grammar.pattern[:200]!r}"
    elif isinstance(grammar, Lark):
        source, what = {"lark_grammar": grammar.source}, "The Lark grammar"
    else:
        assert isinstance(grammar, Choice)
        options = " | ".join(map(lark_literal, grammar.options))
        source, what = {"lark_grammar": f"start: CHOICE\nCHOICE: {options}"}, "The list of choices"
    if problem := _problem(source):
        raise UnsupportedGrammar(f"{what} cannot be enforced: {problem}")
    return source


def with_lead(source: dict[str, Any], lead: str) -> str:
    """The whole grammar, starting as the model starts its answers."""
    if not lead:
        return json.dumps({"grammars": [source]})
    return json.dumps({"grammars": [{"lark_grammar": f"start: {json.dumps(lead)} @body"}, source | {"name": "body"}]})


def brief(message: str) -> str:
    """llguidance's messages go on to dump its state."""
    lines = [line.strip() for line in message.split("<state>")[0].splitlines()]
    said = [line for line in lines if line.startswith("error:")] or lines
    return " ".join(filter(None, said))[:300]


def _problem(source: dict[str, Any]) -> str | None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(with_lead(source, ""), limits=LIMITS)
    return brief(messages[0]) if failed else None


def _json_source(schema: dict[str, Any]) -> dict[str, Any]:
    return {"json_schema": schema | {"x-guidance": STYLE}}


def _schema_source(grammar: JsonSchema) -> dict[str, Any]:
    from lfm_tasks.schema.reduce import shapes_of

    return node_source(shapes_of(grammar))


def lark_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def node_source(root: Node) -> dict[str, Any]:
    if _problem(source := _json_source(_Emitter(careful=False).document(root))):
        source = _json_source(_Emitter(careful=True).document(root))
        if problem := _problem(source):
            raise UnsupportedGrammar(f"The schema at # cannot be enforced: {problem}")
    return source


class _Emitter:
    """A `careful` one tries each piece alone, to name the one at fault or to do without it."""

    def __init__(self, *, careful: bool) -> None:
        self._careful = careful
        self._numbers: dict[Node, int] = {}

    def document(self, root: Node) -> dict[str, Any]:
        nodes = [node for node in reachable(root) if node.shapes]
        self._numbers = {node: number for number, node in enumerate(nodes)}
        return {"$ref": "#/$defs/0", "$defs": {str(self._numbers[node]): self._node(node) for node in nodes}}

    def _reference(self, node: Node | None) -> dict[str, Any] | bool:
        return {"$ref": f"#/$defs/{self._numbers[node]}"} if node in self._numbers else False

    def _node(self, node: Node) -> dict[str, Any]:
        options, refusals = [], []
        for shape in node.shapes:
            if self._careful and (refusal := _refusal(shape, node)):
                refusals.append(refusal)
            else:
                options.append(self._shape(shape))
        # One branch of a union may be given up, as long as another can still say something.
        if refusals and options in ([], [{"enum": [None]}]):
            raise UnsupportedGrammar(refusals[0])
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _shape(self, shape: Shape) -> dict[str, Any]:
        if isinstance(shape, Array):
            array = {"type": "array", "prefixItems": list(map(self._reference, shape.prefix))}
            most = {} if shape.max_items is None else {"maxItems": shape.max_items}
            return array | {"items": self._reference(shape.items), "minItems": shape.min_items} | most
        return self._object(shape) if isinstance(shape, Object) else _leaf(shape)

    def _object(self, shape: Object) -> dict[str, Any]:
        patterns = list(shape.patterns)
        while self._careful and patterns and _problem(_json_source(_keys_only(patterns))):
            patterns.pop()  # Patterns that overlap, or cannot be compiled, offer no keys.
        is_map = bool(patterns or shape.other)
        members = {key: node for key, node in shape.properties.items() if node.shapes or is_map}
        schema = {
            "type": "object",
            "properties": {key: self._reference(node) for key, node in members.items()},
            "required": [key for key in members if key in shape.required],
            "patternProperties": {pattern: self._reference(shape.patterns[pattern]) for pattern in patterns},
            "additionalProperties": self._reference(shape.other),
        }
        if is_map and shape.required == set(members):
            most = {} if shape.max_members is None else {"maxProperties": shape.max_members}
            return schema | {"minProperties": shape.min_members} | most
        return schema


def _keys_only(patterns: list[str]) -> dict[str, Any]:
    return {"type": "object", "patternProperties": dict.fromkeys(patterns, True)}


def _leaf(shape: Values | Scalar) -> dict[str, Any]:
    if isinstance(shape, Values):
        return {"enum": shape.values}
    patterns = [{"pattern": pattern} for pattern in shape.patterns]
    if digits := MAX_DIGITS_IN_FORMAT.get(shape.keywords.get("format", "")):
        patterns.append({"pattern": f"^[^0-9]*([0-9]{{1,{digits}}}[^0-9]+)*$"})
    if shape.keywords.get("format") in ("date", "date-time"):
        patterns.append(
            {"pattern": "^0{0,3}[1-9]"}
        )  # There is no year 0000, and steering would find that out too late.
    return {"type": shape.kind} | shape.keywords | ({"allOf": patterns} if patterns else {})


def _refusal(shape: Shape, node: Node) -> str | None:
    texts = shape.values if isinstance(shape, Values) else list(shape.properties) if isinstance(shape, Object) else []
    if re.search("[\ud800-\udfff]", json.dumps(texts, ensure_ascii=False)):
        keyword = "enum" if isinstance(shape, Values) else "properties"
        return f"{keyword} at {node.path} holds a lone surrogate, which no model can write. Remove it."
    if not isinstance(shape, Values | Scalar) or not (problem := _problem(_json_source(_leaf(shape)))):
        return None
    for pattern, path in shape.patterns.items() if isinstance(shape, Scalar) else ():
        if alone := _problem(_json_source({"type": "string", "pattern": pattern})):
            return f"pattern {pattern[:200]!r} at {path} cannot be enforced: {alone}. Write it another way."
    keywords = ", ".join(key.replace("allOf", "pattern") for key in _leaf(shape) if key != "type")
    return f"{keywords} at {node.path} cannot be enforced: {problem}. Loosen that part."
