"""Translate a grammar into llguidance's format. This needs no model, so a bad grammar is refused before one loads."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from lfm_tasks import Choice, Grammar, JsonSchema, Lark, Regex, UnsupportedGrammar
from lfm_tasks.schema.formats import TIME
from lfm_tasks.schema.lengths import check_shortest, shortest_answer
from lfm_tasks.schema.patterns import loosened, search, shortest_match
from lfm_tasks.schema.shapes import Array, Node, Object, Scalar, Shape, Values, reachable

# llguidance's default limits fail on an object with 500 optional keys.
LIMITS = LLParserLimits(
    max_items_in_row=50_000, step_max_items=500_000, initial_lexer_fuel=20_000_000, step_lexer_fuel=2_000_000
)
# The most digits in a row, for formats that set no limit themselves.
MAX_DIGITS_IN_FORMAT = {"duration": 5, "time": 9, "date-time": 9}
# llguidance's own formats for times demand a zone, so these patterns replace them.
DAY = "(0[1-9]|1[0-2])-(0[1-9]|[12][0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31"
FORMAT_PATTERNS = {"time": f"^{TIME}$", "date-time": f"^[0-9]{{4}}-({DAY})T{TIME}$"}
# With fixed separators the model cannot loop on whitespace, and most punctuation can be forced.
STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": False}


@lru_cache(maxsize=64)
def grammar_source(grammar: Grammar) -> dict[str, Any]:
    if isinstance(grammar, JsonSchema):
        from lfm_tasks.schema.reduce import shapes_of

        return node_source(shapes_of(grammar))
    if isinstance(grammar, Regex):
        what = f"The regex {grammar.pattern[:200]!r}"
        source: dict[str, Any] = json.loads(LLMatcher.grammar_from_regex(grammar.pattern))["grammars"][0]
    elif isinstance(grammar, Lark):
        source, what = {"lark_grammar": grammar.source}, "The Lark grammar"
    else:
        assert isinstance(grammar, Choice)
        options = " | ".join(map(lark_literal, grammar.options))
        source, what = {"lark_grammar": f"start: CHOICE\nCHOICE: {options}"}, "The list of choices"
    check_shortest(shortest_characters(grammar), what, "repeat counts")
    if problem := compile_error(source):
        raise UnsupportedGrammar(f"{what} cannot be enforced: {problem}")
    return source


def shortest_characters(grammar: object) -> int:
    """The fewest characters of an answer, as far as that can be read from the grammar without a search."""
    if isinstance(grammar, JsonSchema):
        from lfm_tasks.schema.reduce import shapes_of

        return shortest_answer(shapes_of(grammar))
    if isinstance(grammar, Lark):  # This takes the largest repeat count outside the strings.
        counts = re.findall(r'"(?:\\.|[^"\\\n])*"|[{~] *([0-9]{1,18})', grammar.source)
        return max(map(int, filter(None, counts)), default=0)
    return shortest_match(grammar.pattern) if isinstance(grammar, Regex) else 0


def with_answer_prefix(source: dict[str, Any], answer_prefix: str) -> str:
    """The complete grammar as JSON. It begins with `answer_prefix`, the text with which the model starts an answer."""
    if not answer_prefix:
        return json.dumps({"grammars": [source]})
    return json.dumps(
        {"grammars": [{"lark_grammar": f"start: {json.dumps(answer_prefix)} @body"}, source | {"name": "body"}]}
    )


def short_error(message: str) -> str:
    """An llguidance error message without the dump of parser state that follows it."""
    lines = [line.strip() for line in message.split("<state>")[0].splitlines()]
    errors = [line for line in lines if line.startswith("error:")] or lines
    return " ".join(filter(None, errors))[:300]


def compile_error(source: dict[str, Any]) -> str | None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(with_answer_prefix(source, ""), limits=LIMITS)
    return short_error(messages[0]) if failed else None


def _json_source(schema: dict[str, Any]) -> dict[str, Any]:
    return {"json_schema": schema | {"x-guidance": STYLE}}


def lark_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def node_source(root: Node) -> dict[str, Any]:
    if compile_error(source := _json_source(_Emitter(check_parts=False).document(root))):
        source = _json_source(_Emitter(check_parts=True).document(root))
        if problem := compile_error(source):
            raise UnsupportedGrammar(f"The schema at # cannot be enforced: {problem}")
    return source


class _Emitter:
    """Writes nodes as a JSON Schema. `check_parts` compiles each part alone, to loosen or report those that fail."""

    def __init__(self, *, check_parts: bool) -> None:
        self._check_parts = check_parts
        self._numbers: dict[Node, int] = {}

    def document(self, root: Node) -> dict[str, Any]:
        nodes = [node for node in reachable(root) if node.shapes]
        self._numbers = {node: number for number, node in enumerate(nodes)}
        return {"$ref": "#/$defs/0", "$defs": {str(self._numbers[node]): self._node(node) for node in nodes}}

    def _reference(self, node: Node | None) -> dict[str, Any] | bool:
        return {"$ref": f"#/$defs/{self._numbers[node]}"} if node in self._numbers else False

    def _node(self, node: Node) -> dict[str, Any]:
        options, errors = [], []
        for shape in node.shapes:
            if self._check_parts and isinstance(shape, Scalar):
                patterns = {enforceable(pattern, path): path for pattern, path in shape.patterns.items()}
                shape = replace(shape, patterns=patterns)
            if self._check_parts and (error := shape_error(shape, node)):
                errors.append(error)
            else:
                options.append(self._shape(shape))
        # A branch of a union may be dropped, as long as a branch other than null remains.
        if errors and options in ([], [{"enum": [None]}]):
            raise UnsupportedGrammar(errors[0])
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _shape(self, shape: Shape) -> dict[str, Any]:
        if isinstance(shape, Array):
            array = {"type": "array", "prefixItems": list(map(self._reference, shape.prefix))}
            maximum = {} if shape.max_items is None else {"maxItems": shape.max_items}
            return array | {"items": self._reference(shape.items), "minItems": shape.min_items} | maximum
        return self._object(shape) if isinstance(shape, Object) else _leaf(shape)

    def _object(self, shape: Object) -> dict[str, Any]:
        patterns = dict(shape.patterns)
        if self._check_parts and not shape.properties:  # A looser pattern could match a named key, and so bind it.
            patterns = {enforceable(pattern, node.path): node for pattern, node in patterns.items()}
        while self._check_parts and patterns and compile_error(_json_source(_keys_only(list(patterns)))):
            patterns.popitem()  # Drop patterns that overlap or do not compile. The model cannot use their keys.
        is_map = bool(patterns or shape.other)
        members = {key: node for key, node in shape.properties.items() if node.shapes or is_map}
        schema = {
            "type": "object",
            "properties": {key: self._reference(node) for key, node in members.items()},
            "required": [key for key in members if key in shape.required],
            "patternProperties": {pattern: self._reference(node) for pattern, node in patterns.items()},
            "additionalProperties": self._reference(shape.other),
        }
        if is_map and shape.required == set(members):
            maximum = {} if shape.max_members is None else {"maxProperties": shape.max_members}
            return schema | {"minProperties": shape.min_members} | maximum
        return schema


def enforceable(pattern: str, path: str) -> str:
    """The closest pattern that a mask can enforce, or else "". The cursor checks each value against the real one."""
    try:
        search(pattern, "")
    except UnsupportedGrammar:
        raise UnsupportedGrammar(f"pattern {pattern[:200]!r} at {path} is not a valid regular expression.") from None
    candidates = (pattern, loosened(pattern))
    return next(
        (text for text in candidates if not compile_error(_json_source({"type": "string", "pattern": text}))), ""
    )


def _keys_only(patterns: list[str]) -> dict[str, Any]:
    return {"type": "object", "patternProperties": dict.fromkeys(patterns, True)}


def format_limits(name: str) -> list[str]:
    """Patterns that a string of this format must match, in addition to the format's own."""
    patterns = []
    if digits := MAX_DIGITS_IN_FORMAT.get(name):
        patterns.append(f"^([0-9]{{0,{digits}}}[^0-9])*[0-9]{{0,{digits}}}$")
    if name in ("date", "date-time"):
        patterns.append("^0{0,3}[1-9]")  # There is no year 0000, and the cursor would notice too late.
    return patterns


def leaf_source(shape: Values | Scalar) -> dict[str, Any]:
    return _json_source(_leaf(shape))


def _leaf(shape: Values | Scalar) -> dict[str, Any]:
    if isinstance(shape, Values):
        return {"enum": shape.values}
    patterns = [{"pattern": pattern} for pattern in shape.patterns]
    keywords, name = dict(shape.keywords), shape.keywords.get("format", "")
    if name in FORMAT_PATTERNS:
        patterns.append({"pattern": FORMAT_PATTERNS[keywords.pop("format")]})
    patterns += [{"pattern": pattern} for pattern in format_limits(name)]
    return {"type": shape.kind} | keywords | ({"allOf": patterns} if patterns else {})


def shape_error(shape: Shape, node: Node) -> str | None:
    """Why llguidance cannot enforce this shape, or None if it can."""
    if isinstance(shape, Values | Object):
        keyword, texts = ("enum", shape.values) if isinstance(shape, Values) else ("properties", list(shape.properties))
        if re.search("[\ud800-\udfff]", json.dumps(texts, ensure_ascii=False)):
            return f"{keyword} at {node.path} holds a lone surrogate, which no model can write. Remove it."
    if not isinstance(shape, Values | Scalar) or not (problem := compile_error(leaf_source(shape))):
        return None
    names = ["enum"] if isinstance(shape, Values) else [*shape.keywords, *["pattern"][: len(shape.patterns)]]
    keywords = ", ".join(names)
    return f"{keywords} at {node.path} cannot be enforced: {problem}. Loosen that part."
