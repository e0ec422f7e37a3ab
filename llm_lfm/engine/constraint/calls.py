"""Hold tool calls to their tools: a grammar for the mask, and a cursor that checks the arguments as JSON."""

import json
from typing import Any, NamedTuple

from lfm_tasks import Tool, UnsupportedGrammar
from lfm_tasks.schema.reduce import shapes_of
from lfm_tasks.schema.shapes import Node, Object, Values
from lfm_tasks.schema.validation import json_key

from ..prompt.tool_formats import PYTHON_WORDS, CallGrammar, spelled_key, spelled_value
from .cursor import Container, Cursor, Mode, Violation
from .source import lark_literal, node_source

_JSON_LETTERS = bytes.maketrans(b"TFN", b"tfn")


def calls_source(calls: CallGrammar) -> str:
    rules: list[str] = []
    options = [f"{lark_literal(calls.head(tool))} {_arguments(tool, calls.is_python, rules)}" for tool in calls.tools]
    more = f'(", " call){{0,{calls.most - 1}}}' if calls.most > 1 else ""
    lines = [
        f'start: "[" call {more} "]"',
        f"call: {' | '.join(options)}",
        *rules,
        "KEY: /[A-Za-z_][A-Za-z0-9_-]{0,40}=/",
    ]
    return json.dumps({"grammars": [{"lark_grammar": "\n".join(lines)}]})


def _arguments(tool: Tool, is_python: bool, rules: list[str]) -> str:
    def rule(body: str) -> str:
        rules.append(f"rule_{len(rules)}: {body}")
        return f"rule_{len(rules) - 1}"

    def value(node: Node) -> str:
        listed = [item for shape in node.shapes if isinstance(shape, Values) for item in shape.values]
        words = [
            lark_literal(word) for word in map(spelled_value, listed) if is_python and word in PYTHON_WORDS.values()
        ]
        return rule(" | ".join([rule(f"%json {json.dumps(node_source(node)['json_schema'])}"), *words]))

    def keywords(shape: Object) -> str:
        """Built from the last key back. `first` is the rest of the list before any argument, and `later` after one."""
        first = later = '")"'
        if others := [node for node in (*shape.patterns.values(), shape.other) if node and node.shapes]:
            extra = rule(f"KEY {rule(' | '.join(map(value, others)))}")  # The cursor holds each key to its own schema.
            later = rule(f'(", " {extra})* ")"')
            first = rule(f'{extra} {later} | ")"')
        for key, node in reversed([item for item in shape.properties.items() if item[1].shapes]):
            given = rule(f"{lark_literal(spelled_key(key))} {value(node)} {later}")
            is_required = key in shape.required
            first, later = (
                rule(given + f" | {first}" * (not is_required)),
                rule(f'", " {given}' + f" | {later}" * (not is_required)),
            )
        return first

    try:
        root = shapes_of(tool.parameters)
        if not is_python:
            return value(root) + ' "}"'
        options = [keywords(shape) for shape in root.shapes if isinstance(shape, Object)]
        for fixed in (item for shape in root.shapes if isinstance(shape, Values) for item in shape.values):
            options.append(
                lark_literal(", ".join(spelled_key(key) + spelled_value(item) for key, item in fixed.items()) + ")")
            )
        return rule(" | ".join(options))
    except UnsupportedGrammar as error:
        raise UnsupportedGrammar(f"The tool {tool.name}: {error}") from None


class CallCursor(NamedTuple):
    """Passes each call's arguments on to a JSON cursor. Inside a value, both texts grow byte for byte."""

    grammar: CallGrammar
    text: bytes = b""
    done: tuple[tuple[Tool, bytes], ...] = ()
    last_end: int = 0
    tool: Tool | None = None
    inner: Cursor | None = None
    key_start: int | None = None  # Of the Python keyword being written.

    @property
    def field(self) -> str | None:
        return None  # Arguments get no probabilities.

    @property
    def mode(self) -> Mode:
        return self.inner.mode if self.inner else Mode.BETWEEN

    @property
    def start(self) -> int:
        return self.inner.start + len(self.text) - len(self.inner.text) if self.inner else 0

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.inner.nodes if self.inner else ()

    @property
    def container(self) -> Container | None:
        return self.inner.container if self.inner else None

    @property
    def at_key(self) -> bool:
        return bool(self.inner and self.inner.at_key)

    def feed(self, data: bytes) -> "CallCursor | Violation":
        cursor: CallCursor | Violation = self
        for byte in data:
            if isinstance(cursor, CallCursor):
                cursor = cursor._replace(text=cursor.text + bytes([byte]))._took(bytes([byte]))
        return cursor

    def finish(self) -> "CallCursor | Violation":
        return self

    def _took(self, byte: bytes) -> "CallCursor | Violation":
        if self.inner is None:
            return self._between_calls()
        if self.key_start is not None:
            return self._in_key(self.text[self.key_start :].lstrip())
        if (
            not self.grammar.is_python
            or self.mode in (Mode.STRING, Mode.ESCAPE)
            or (self.container and self.container.parent)
        ):
            return self._passing(byte)
        if byte == b",":
            return self._replace(key_start=len(self.text))._passing(byte)
        if self.mode is Mode.ATOM and self.inner.text[self.inner.start] == ord("n") and byte != b")":
            byte = b"null"[len(self.inner.text) - self.inner.start :][:1]
        return self._passing(b"}" if byte == b")" else byte.translate(_JSON_LETTERS))

    def _between_calls(self) -> "CallCursor | Violation":
        head = self.text[self.last_end :].removeprefix(b"[").removeprefix(b", ")
        for tool in self.grammar.tools:
            if head == self.grammar.head(tool).encode():
                begun = self._replace(tool=tool, inner=Cursor(shapes_of(tool.parameters)))
                return begun._replace(key_start=len(self.text))._passing(b"{") if self.grammar.is_python else begun
        return self

    def _in_key(self, begun: bytes) -> "CallCursor | Violation":
        if begun == b")":
            return self._passing(b"}")
        if not begun.endswith(b"="):
            return self
        key = begun[:-1] if begun.startswith(b'"') else b'"%s"' % begun[:-1]
        try:
            json.loads(key)
        except ValueError:  # That sign is inside a quoted key.
            return self
        moved = self._replace(key_start=None)._passing(key + b":")
        return Violation(self.key_start) if isinstance(moved, Violation) else moved

    def _passing(self, data: bytes) -> "CallCursor | Violation":
        assert self.inner and self.tool
        moved = self.inner.feed(data)
        if isinstance(moved, Violation):
            return self._outer(moved, len(self.text) - len(self.inner.text) - len(data))
        if moved.container:
            return self._replace(inner=moved)
        if any(tool == self.tool and _same(text, moved.text) for tool, text in self.done):  # The start of a loop.
            return Violation(self.last_end, self.text[: self.last_end] + b"]")
        last_end = len(self.text) + (not self.grammar.is_python)  # JSON has a brace to come.
        return CallCursor(self.grammar, self.text, (*self.done, (self.tool, moved.text)), last_end)

    def _outer(self, violation: Violation, shift: int) -> Violation:
        if violation.start is None:
            return violation
        ending = violation.ending and self.text[: len(violation.ending) - 1 + shift] + violation.ending[-1:]
        return Violation(max(self.last_end, violation.start + shift), ending)


AnyCursor = Cursor | CallCursor


def _same(one: bytes, other: bytes) -> bool:
    values: list[Any] = [json_key(json.loads(text)) for text in (one, other)]
    return bool(values[0] == values[1])
