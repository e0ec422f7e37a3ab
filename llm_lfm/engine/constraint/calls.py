"""The grammar of tool calls. It allows all that LFM's chat templates write for arguments that fit their tool.

That is either kind of quote, Python's and JSON's words for true, false and null, and keys in any order.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from lfm_tasks import Tool, UnsupportedGrammar
from lfm_tasks.schema.reduce import shapes_of
from lfm_tasks.schema.shapes import Array, Node, Object, Scalar, Shape, Values
from lfm_tasks.schema.validation import json_key

from ..prompt import tool_formats as formats
from ..prompt.tool_formats import CallFormat, CallGrammar
from .source import compile_error, enforceable, lark_literal, leaf_source, node_source, shape_error
from .strings import QUOTES, escaped, quoted_terminal, tagged_terminal, unescaped

TRACKED_KEYS = 64  # A rule's parameter has this many bits, and each records that one key was written.
_OTHER_KEY = "/[A-Za-z_][A-Za-z0-9_-]{0,40}/"


def calls_source(calls: CallGrammar, control: Mapping[str, int]) -> str:
    rules = _Rules(calls.format)
    options = [f"{lark_literal(calls.format.head(tool.name))} {rules.arguments(tool)}" for tool in calls.tools]
    opening, between, closing = '"["', '", "', '"]"'
    if calls.format is CallFormat.TAGS:
        markers = (formats.JSON_OPENING, formats.JSON_CLOSING)
        start, end = (f"<[{control[name]}]>" if name in control else lark_literal(name) for name in markers)
        # The last marker is optional, because an answer that is closed early is filled with plain text only.
        opening, between, closing = "", f"{end} {lark_literal(formats.BETWEEN_TAGGED_CALLS)} {start}", f"{end}?"
    more = f"({between} call){{0,{calls.max_calls - 1}}}" if calls.max_calls > 1 else ""
    lines = [f"start: {opening} call {more} {closing}", f"call: {' | '.join(options)}", *rules.lines]
    return json.dumps({"grammars": [{"lark_grammar": "\n".join(lines)}]})


@lru_cache(maxsize=256)
def arguments_node(tool: Tool) -> Node:
    """The tool's parameters, in which every shape is an `Object`."""
    root = shapes_of(tool.parameters)
    return replace(root, shapes=_expanded(root.shapes))


def _expanded(shapes: list[Shape]) -> list[Shape]:
    """Turn each listed object or list into a shape of its own, so that it too can be written in every way."""

    def constant(value: Any) -> Node:
        return Node("#", lambda other: json_key(other) == json_key(value), [Values([value])])

    expanded: list[Shape] = [shape for shape in shapes if not isinstance(shape, Values)]
    listed = [value for shape in shapes if isinstance(shape, Values) for value in shape.values]
    for value in listed:
        if isinstance(value, dict):
            expanded.append(Object({key: constant(item) for key, item in value.items()}, set(value), {}, None))
        elif isinstance(value, list):
            nothing = Node("#", lambda other: False)
            expanded.append(Array(list(map(constant, value)), nothing, len(value), len(value), unique=False))
    plain = [value for value in listed if not isinstance(value, dict | list)]
    return [*expanded, Values(plain)] if plain else expanded


class _Syntax(NamedTuple):
    """How an object's members are written. `keys` gives each spelling of a key, with all that precedes its value."""

    keys: Callable[[str], set[str]]
    separator: str
    closing: str


def _keywords(key: str) -> set[str]:
    return {formats.format_key(key), *([f"{key}="] if re.fullmatch(r"[^=\s\")][^=]*", key) else [])}


def _spellings(value: Any, *, is_keyword_value: bool = False) -> set[str]:
    if not isinstance(value, str):
        return {json.dumps(value), repr(value)}
    bare = QUOTES if is_keyword_value and unescaped(value) == value and not value.endswith("\\") else ""
    return {
        json.dumps(value, ensure_ascii=False),
        repr(value),
        *(quote + escaped(value, quote) + quote for quote in QUOTES),
        *(quote + value + quote for quote in bare if not re.search(f"{quote}[,)]", value)),
    }


_KEYWORDS = _Syntax(_keywords, '", "', '")"')
_PARAMETERS = _Syntax(lambda key: {formats.parameter_tag(key)}, "", lark_literal(formats.FUNCTION_END))
_MEMBERS = _Syntax(lambda key: {f"{text}: " for text in _spellings(key)}, '", "', '"}"')


class _Rules:
    """Collects Lark rules in `lines`. Each method returns an expression that uses them."""

    def __init__(self, call_format: CallFormat) -> None:
        self._format = call_format
        self._names: dict[object, str] = {}
        self._waiting: list[tuple[Node, bool]] = []  # Nodes that have a name but no rule yet. They may be recursive.
        self.lines: list[str] = []

    def arguments(self, tool: Tool) -> str:
        """The rest of a call after its head."""
        try:
            schema = node_source(shapes_of(tool.parameters))["json_schema"]  # This refuses what no mask can enforce.
        except UnsupportedGrammar as error:
            raise UnsupportedGrammar(f"The tool {tool.name}: {error}") from None
        if self._format is CallFormat.JSON:
            return self._rule(f"%json {json.dumps(schema)}") + ' "}"'
        syntax = _PARAMETERS if self._format is CallFormat.TAGS else _KEYWORDS
        shapes = _enforceable_shapes(arguments_node(tool))
        arguments = self._rule(" | ".join(self._object(shape, syntax) for shape in shapes if isinstance(shape, Object)))
        while self._waiting:
            node, is_argument = item = self._waiting.pop()
            options = (self._shape(shape, is_argument) for shape in _enforceable_shapes(node))
            self.lines.append(f"{self._names[item]}: {' | '.join(options)}")
        return arguments

    def _rule(self, body: str, kind: str = "rule") -> str:
        if (kind, body) not in self._names:
            self._names[kind, body] = name = f"{kind}_{len(self._names)}"
            self.lines.append(f"{name}: {body}")
        return self._names[kind, body]

    def _terminal(self, body: str) -> str:
        return self._rule(body, "TERMINAL")

    def _one_of(self, texts: set[str]) -> str:
        return self._terminal(" | ".join(map(lark_literal, sorted(texts))))

    def _value(self, node: Node, is_argument: bool = False) -> str:
        if (item := (node, is_argument)) not in self._names:
            self._names[item] = f"value_{len(self._names)}"
            self._waiting.append(item)
        return self._names[item]

    def _shape(self, shape: Shape, is_argument: bool) -> str:
        end = formats.PARAMETER_END if is_argument and self._format is CallFormat.TAGS else ""
        if isinstance(shape, Values) and end:
            texts = (value if isinstance(value, str) else json.dumps(value) for value in shape.values)
            return self._one_of({text + end for text in texts})
        if isinstance(shape, Values):
            return self._one_of(set().union(*(_spellings(one, is_keyword_value=is_argument) for one in shape.values)))
        if isinstance(shape, Scalar) and shape.kind == "string":
            return self._string(shape, is_argument)
        if isinstance(shape, Scalar):
            value = self._rule(f"%json {json.dumps(leaf_source(shape)['json_schema'])}")
        else:
            value = f'"[" {self._items(shape)}' if isinstance(shape, Array) else f'"{{" {self._object(shape, _MEMBERS)}'
        return f"{value} {lark_literal(end)}" if end else value

    def _string(self, shape: Scalar, is_argument: bool) -> str:
        for tried in (shape, replace(shape, patterns={}), Scalar("string")):  # The cursor checks what is left out.
            is_tagged = is_argument and self._format is CallFormat.TAGS
            body = tagged_terminal(tried) if is_tagged else quoted_terminal(tried, is_keyword_value=is_argument)
            if ("TERMINAL", body) in self._names or not compile_error({"lark_grammar": f"start: TEXT\nTEXT: {body}"}):
                break
        return self._terminal(body)

    def _items(self, shape: Array) -> str:
        """A list after its opening bracket. This works back from the last item that has a schema of its own."""
        most = shape.max_items
        nodes = [*shape.prefix, shape.items][:most]
        count = next((index for index, node in enumerate(nodes) if not node.shapes), len(nodes))
        rest = '"]"'
        if count > len(shape.prefix) and most != count:
            repeats = f"{max(0, shape.min_items - count)},{'' if most is None else most - count}"
            rest = self._rule(f'(", " {self._value(shape.items)}){{{repeats}}} "]"')
        for index in reversed(range(count)):
            separator, other = '", "' if index else "", ' | "]"' if index >= shape.min_items else ""
            rest = self._rule(f"{separator} {self._value(nodes[index])} {rest}{other}")
        return rest

    def _object(self, shape: Object, syntax: _Syntax) -> str:
        """An object after its opening. One bit for each key lets them come in any order, with one rule for them all."""
        is_argument = syntax is not _MEMBERS
        keys = [key for key, node in shape.properties.items() if node.shapes]
        keys.sort(key=lambda key: key not in shape.required)
        members = [
            f"{self._one_of(syntax.keys(key))} {self._value(shape.properties[key], is_argument)}" for key in keys
        ]
        # Required keys that get no bit come first, in order. Optional ones may repeat, which the cursor catches.
        required = len(shape.required.intersection(keys))
        fixed = "".join(f"{member} {syntax.separator} " for member in members[: max(0, required - TRACKED_KEYS)])
        members, required = members[max(0, required - TRACKED_KEYS) :], min(required, TRACKED_KEYS)
        tracked, untracked = members[:TRACKED_KEYS], [*members[TRACKED_KEYS:], *self._other_members(shape, syntax)]
        options = [syntax.closing] if not required and not (shape.min_members and members + untracked) else []
        if tracked:
            self._names[shape, syntax, len(self._names)] = name = f"members_{len(self._names)}"
            choices = [f"{one} after_{name}::set_bit({bit}) %if bit_clear({bit})" for bit, one in enumerate(tracked)]
            choices += [f"{member} after_{name}::_" for member in untracked]
            is_complete = f" %if is_ones([0:{required}])" if required else ""
            has_more = "" if untracked else f" %if not(is_ones([0:{len(tracked)}]))"
            self.lines.append(f"{name}::_ : {' | '.join(choices)}")
            self.lines.append(
                f"after_{name}::_ : {syntax.closing}{is_complete} | {syntax.separator} {name}::_{has_more}"
            )
            options.append(f"{fixed} {name}::0x0")
        elif untracked:
            member = self._rule(" | ".join(untracked))
            options.append(f"{member} ({syntax.separator} {member})* {syntax.closing}")
        return self._rule(" | ".join(options))

    def _other_members(self, shape: Object, syntax: _Syntax) -> list[str]:
        """Members whose keys the schema does not name. The cursor checks which of the schemas applies to a key."""
        named = set().union(*map(syntax.keys, shape.properties))
        members = []
        for pattern, node in (*shape.patterns.items(), ("", shape.other)):
            if not node or not node.shapes:
                continue
            if syntax is _MEMBERS:
                keys = Scalar("string", patterns={enforceable(pattern, node.path): node.path} if pattern else {})
                key = f'{self._string(keys, is_argument=False)} ": "'
            else:
                before, _, after = min(syntax.keys("KEY")).partition("KEY")
                key = f"{lark_literal(before) if before else ''} {_OTHER_KEY} {lark_literal(after)}"
            # A named key that could also be read as another key would double the parser's work each time.
            key = self._terminal(f"({key}) & ~{self._one_of(named)}" if named else key)
            members.append(f"{key} {self._value(node, syntax is not _MEMBERS)}")
        return members


def _enforceable_shapes(node: Node) -> list[Shape]:
    """As in a JSON answer, a pattern that no mask can enforce is loosened, and such a branch of a union is dropped."""
    shapes = []
    for shape in _expanded(node.shapes):
        if isinstance(shape, Scalar) and shape.patterns:
            shape = replace(shape, patterns={enforceable(text, path): path for text, path in shape.patterns.items()})
        if not shape_error(shape, node):
            shapes.append(shape)
    return shapes
