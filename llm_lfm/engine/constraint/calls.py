"""Make tool calls fit their tools: a grammar for the mask, and a cursor that checks the arguments as JSON."""

import json
from typing import NamedTuple

from lfm_tasks import Tool, UnsupportedGrammar
from lfm_tasks.schema.reduce import shapes_of
from lfm_tasks.schema.shapes import Node, Object, Shape, Values
from lfm_tasks.schema.validation import json_key

from ..prompt.tool_formats import PYTHON_WORDS, CallGrammar, format_key, format_value, spelled_arguments
from .cursor import Container, Cursor, Mode, Violation
from .source import lark_literal, node_source

_JSON_LETTERS = bytes.maketrans(b"TFN", b"tfn")  # The first letters of True, False and None.
_KEY_RULE = "KEY: /[A-Za-z_][A-Za-z0-9_-]{0,40}=/"


def calls_source(calls: CallGrammar) -> str:
    rules: list[str] = []
    options = [f"{lark_literal(calls.head(tool))} {_arguments(tool, calls.is_python, rules)}" for tool in calls.tools]
    more = f'(", " call){{0,{calls.max_calls - 1}}}' if calls.max_calls > 1 else ""
    lines = [f'start: "[" call {more} "]"', f"call: {' | '.join(options)}", *rules, _KEY_RULE]
    return json.dumps({"grammars": [{"lark_grammar": "\n".join(lines)}]})


def _arguments(tool: Tool, is_python: bool, rules: list[str]) -> str:
    """Return the Lark expression for the rest of a call after its head. The rules that it uses are added to `rules`."""

    def rule(body: str) -> str:
        rules.append(f"rule_{len(rules)}: {body}")
        return f"rule_{len(rules) - 1}"

    def value(node: Node) -> str:
        listed = [format_value(item) for shape in node.shapes if isinstance(shape, Values) for item in shape.values]
        words = [lark_literal(word) for word in listed if is_python and word in PYTHON_WORDS.values()]
        return rule(" | ".join([rule(f"%json {json.dumps(node_source(node)['json_schema'])}"), *words]))

    def keywords(shape: Object) -> str:
        """Work back from the last key. `first` matches the remaining arguments. `later` adds a comma before them."""
        first = later = '")"'
        if others := [node for node in (*shape.patterns.values(), shape.other) if node and node.shapes]:
            extra = rule(f"KEY {rule(' | '.join(map(value, others)))}")  # The cursor checks which schema applies.
            later = rule(f'(", " {extra})* ")"')
            first = rule(f'{extra} {later} | ")"')
        for key, node in reversed([item for item in shape.properties.items() if item[1].shapes]):
            given = rule(f"{lark_literal(format_key(key))} {value(node)} {later}")
            if key in shape.required:
                first, later = rule(given), rule(f'", " {given}')
            else:
                first, later = rule(f"{given} | {first}"), rule(f'", " {given} | {later}')
        return first

    try:
        root = shapes_of(tool.parameters)
        if not is_python:
            return value(root) + ' "}"'
        options = [keywords(shape) for shape in root.shapes if isinstance(shape, Object)]
        fixed = (item for shape in root.shapes if isinstance(shape, Values) for item in shape.values)
        options += [lark_literal(spelled_arguments(arguments) + ")") for arguments in fixed]
        return rule(" | ".join(options))
    except UnsupportedGrammar as error:
        raise UnsupportedGrammar(f"The tool {tool.name}: {error}") from None


class CallCursor(NamedTuple):
    """Translates each call's arguments to JSON for an inner `Cursor`. Values keep their length, so offsets map back."""

    grammar: CallGrammar
    text: bytes = b""
    calls: tuple[tuple[Tool, bytes], ...] = ()
    last_end: int = 0  # Where the last complete call ends.
    tool: Tool | None = None
    arguments: Cursor | None = None
    key_start: int | None = None  # Where the current Python keyword starts.

    @property
    def field(self) -> str | None:
        return None  # Arguments get no probabilities.

    @property
    def mode(self) -> Mode:
        return self.arguments.mode if self.arguments else Mode.BETWEEN

    @property
    def start(self) -> int:
        return self.arguments.start + len(self.text) - len(self.arguments.text) if self.arguments else 0

    @property
    def shapes(self) -> list[Shape]:
        return self.arguments.shapes if self.arguments else []

    @property
    def container(self) -> Container | None:
        return self.arguments.container if self.arguments else None

    @property
    def at_key(self) -> bool:
        return bool(self.arguments and self.arguments.at_key)

    def feed(self, data: bytes) -> "CallCursor | Violation":
        cursor: CallCursor | Violation = self
        for byte in data:
            if isinstance(cursor, CallCursor):
                cursor = cursor._replace(text=cursor.text + bytes([byte]))._after_byte(bytes([byte]))
        return cursor

    def finish(self) -> "CallCursor | Violation":
        return self

    def _after_byte(self, byte: bytes) -> "CallCursor | Violation":
        if self.arguments is None:
            return self._between_calls()
        if self.key_start is not None:
            return self._in_key(self.text[self.key_start :].lstrip())
        is_nested = self.container and self.container.parent
        if not self.grammar.is_python or is_nested or self.mode in (Mode.STRING, Mode.ESCAPE):
            return self._feed_json(byte)
        if byte == b",":
            return self._replace(key_start=len(self.text))._feed_json(byte)
        if self.mode is Mode.ATOM and self.arguments.text[self.arguments.start] == ord("n") and byte != b")":
            byte = b"null"[len(self.arguments.text) - self.arguments.start :][:1]  # Translate None.
        return self._feed_json(b"}" if byte == b")" else byte.translate(_JSON_LETTERS))

    def _between_calls(self) -> "CallCursor | Violation":
        head = self.text[self.last_end :].removeprefix(b"[").removeprefix(b", ")
        for tool in self.grammar.tools:
            if head == self.grammar.head(tool).encode():
                begun = self._replace(tool=tool, arguments=Cursor(shapes_of(tool.parameters)))
                return begun._replace(key_start=len(self.text))._feed_json(b"{") if self.grammar.is_python else begun
        return self

    def _in_key(self, begun: bytes) -> "CallCursor | Violation":
        if begun == b")":
            return self._feed_json(b"}")
        if not begun.endswith(b"="):
            return self
        key = begun[:-1] if begun.startswith(b'"') else b'"%s"' % begun[:-1]
        try:
            json.loads(key)
        except ValueError:  # This "=" is inside a quoted key.
            return self
        moved = self._replace(key_start=None)._feed_json(key + b":")
        return Violation(self.key_start) if isinstance(moved, Violation) else moved

    def _feed_json(self, data: bytes) -> "CallCursor | Violation":
        assert self.arguments and self.tool
        moved = self.arguments.feed(data)
        if isinstance(moved, Violation):
            return self._located(moved, len(self.text) - len(self.arguments.text) - len(data))
        if moved.container:
            return self._replace(arguments=moved)
        if any(tool == self.tool and _same_json(text, moved.text) for tool, text in self.calls):
            return Violation(self.last_end, self.text[: self.last_end] + b"]")  # End the list, or the model loops.
        last_end = len(self.text) + (not self.grammar.is_python)  # A JSON call still needs its closing brace.
        return CallCursor(self.grammar, self.text, (*self.calls, (self.tool, moved.text)), last_end)

    def _located(self, violation: Violation, shift: int) -> Violation:
        """Move a violation from the arguments' JSON to its place in this cursor's text."""
        if violation.start is None:
            return violation
        repair = violation.repair and self.text[: len(violation.repair) - 1 + shift] + violation.repair[-1:]
        return Violation(max(self.last_end, violation.start + shift), repair)


AnyCursor = Cursor | CallCursor


def _same_json(one: bytes, other: bytes) -> bool:
    return bool(json_key(json.loads(one)) == json_key(json.loads(other)))
