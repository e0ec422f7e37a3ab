"""Read tool calls byte by byte, and translate their arguments to JSON for a `Cursor` to check."""

import json
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from lfm_tasks import ParseError, Tool
from lfm_tasks.schema.reduce import shapes_of
from lfm_tasks.schema.shapes import Scalar, Shape, Values
from lfm_tasks.schema.validation import json_key, load_json

from ..prompt import tool_formats as formats
from ..prompt.tool_formats import CallFormat, CallGrammar
from .calls import arguments_node
from .cursor import Container, Cursor, Mode, Violation
from .strings import QUOTES, escaped, unescaped

_JSON_LETTERS = bytes.maketrans(b"TFN", b"tfn")  # The first letters of True, False and None.
_PARAMETER_END, _FUNCTION_END = formats.PARAMETER_END.encode(), formats.FUNCTION_END.encode()


class Part(Enum):
    """What is being read. All but `VALUE` are translated only once they are complete."""

    VALUE = auto()  # Anything that is nearly JSON already: brackets, separators, numbers and words.
    KEY = auto()  # All that lies between two arguments' values, or after the last.
    STRING = auto()
    ESCAPE = auto()
    QUOTE = auto()  # The quote that may end a keyword's value. The next byte decides.
    TAGGED_TEXT = auto()  # A value between tags that may be a string, and so has no quotes.


class CallCursor(NamedTuple):
    grammar: CallGrammar
    text: bytes = b""
    calls: tuple[tuple[Tool, bytes], ...] = ()
    last_end: int = 0  # Where the last complete call ends.
    tool: Tool | None = None
    arguments: Cursor | None = None
    origins: tuple[int, ...] = ()  # For each byte of the arguments' JSON, where in `text` it came from.
    part: Part = Part.VALUE
    part_start: int = 0

    @property
    def field(self) -> str | None:
        return None  # Arguments get no probabilities.

    @property
    def mode(self) -> Mode:
        if self.part in (Part.VALUE, Part.KEY):
            return self.arguments.mode if self.arguments else Mode.BETWEEN
        return Mode.ESCAPE if self.part is Part.ESCAPE else Mode.STRING

    @property
    def start(self) -> int:
        if self.part is not Part.VALUE:
            return self.part_start
        return self.origins[self.arguments.start] if self.arguments and self.origins else 0

    @property
    def shapes(self) -> list[Shape]:
        return self.arguments.shapes if self.arguments else []

    @property
    def container(self) -> Container | None:
        return self.arguments.container if self.arguments else None

    @property
    def at_key(self) -> bool:
        return bool(self.arguments and self.arguments.at_key)

    @property
    def _quote(self) -> bytes:
        return b"" if self.part is Part.TAGGED_TEXT else self.text[self.start : self.start + 1]

    @property
    def _is_nested(self) -> bool:
        return bool(self.container and self.container.parent)

    @property
    def _closing(self) -> bytes:
        """What ends the arguments, after a value."""
        return b")" if self.grammar.format is CallFormat.PYTHON else _PARAMETER_END + _FUNCTION_END

    def string_closings(self) -> list[bytes]:
        if self.part is Part.TAGGED_TEXT:
            return [_PARAMETER_END]
        is_keyword_value = self.grammar.format is CallFormat.PYTHON and not self._is_nested
        return [self._quote + following for following in ((b")", b",") if is_keyword_value else (b"",))]

    def spelled(self, text: str) -> bytes:
        """The current string up to its closing, if its value were `text`."""
        if self.grammar.format is CallFormat.JSON:
            return _json(text)[:-1]
        return self._quote + (escaped(text, self._quote.decode()) if self._quote else text).encode(errors="replace")

    def shortcuts(self) -> Iterator[bytes]:
        """Bytes that lead towards the end of the call, and that a search of single bytes would be slow to find."""
        is_python = self.grammar.format is CallFormat.PYTHON
        if self.part is Part.KEY and (container := self.container):
            begun, seen = self.text[self.part_start :], container.seen
            keys = [(key not in s.required, key) for s in container.objects for key in s.properties if key not in seen]
            separator = (b", " if is_python else _PARAMETER_END) if container.members else b""
            spell = formats.format_key if is_python else formats.parameter_tag
            wholes = [self._closing if container.members else self._closing.removeprefix(_PARAMETER_END)]
            wholes += [separator + spell(key).encode() for _, key in sorted(keys, key=lambda item: item[0])]
            yield from (whole[len(begun) :] for whole in wholes if whole.startswith(begun))
        elif self.part is Part.QUOTE:
            yield from (b")", b",")
        elif self.part is Part.TAGGED_TEXT:
            begun = self.text[self.part_start :]
            yield from (_PARAMETER_END[n:] for n in range(1, len(_PARAMETER_END)) if begun.endswith(_PARAMETER_END[:n]))
        elif self.grammar.format is CallFormat.TAGS and self.part is Part.VALUE and not self._is_nested:
            yield b"\n"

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
        if self.grammar.format is CallFormat.JSON:
            return self._feed_json(byte, len(self.text) - 1)
        if self.part is Part.KEY:
            return self._in_keyword() if self.grammar.format is CallFormat.PYTHON else self._in_tags()
        if self.part is Part.TAGGED_TEXT:
            return self._in_tagged_text()
        return self._in_value(byte) if self.part is Part.VALUE else self._in_string(byte)

    def _between_calls(self) -> "CallCursor | Violation":
        call_format, since = self.grammar.format, self.text[self.last_end :]
        if call_format is CallFormat.TAGS:
            head = since[since.rfind(b"\n<function=") :]
        else:
            head = since.removeprefix(b"[").removeprefix(b", ")
        for tool in self.grammar.tools:
            if head != call_format.head(tool.name).encode():
                continue
            if call_format is CallFormat.JSON:
                return self._replace(tool=tool, arguments=Cursor(shapes_of(tool.parameters)))
            begun = self._replace(tool=tool, arguments=Cursor(arguments_node(tool)))
            return begun._starting(Part.KEY, len(self.text))._feed_json(b"{", len(self.text) - 1)
        return self

    def _in_keyword(self) -> "CallCursor | Violation":
        begun = self.text[self.part_start :].removeprefix(b", ")
        if begun == b")":
            return self._feed_json(b"}", self.part_start)
        if not begun.endswith(b"="):
            return self
        key = begun[:-1].decode()
        try:
            return self._after_key(json.loads(key) if key.startswith('"') else key)
        except json.JSONDecodeError:  # This "=" is inside a quoted key.
            return self

    def _in_tags(self) -> "CallCursor | Violation":
        begun = self.text[self.part_start :].removeprefix(_PARAMETER_END)
        if begun == _FUNCTION_END:
            return self._feed_json(b"}", self.part_start)
        if not begun.endswith(b">\n"):
            return self
        moved = self._after_key(begun.removeprefix(b"<parameter=").removesuffix(b">\n").decode())
        may_be_text = isinstance(moved, CallCursor) and any(map(_has_strings, moved.shapes))
        return moved._starting(Part.TAGGED_TEXT, len(self.text)) if may_be_text else moved  # type: ignore[union-attr]

    def _after_key(self, key: str) -> "CallCursor | Violation":
        comma = b"," if self.container and self.container.members else b""
        return self._replace(part=Part.VALUE)._feed_json(comma + _json(key) + b":", self.part_start)

    def _in_value(self, byte: bytes) -> "CallCursor | Violation":
        assert self.arguments
        position = len(self.text) - 1
        if byte in QUOTES.encode():
            return self._starting(Part.STRING, position)
        if byte in b",\n" and not self._is_nested:  # A space ends a number or a word. The comma comes with the key.
            return self._starting(Part.KEY, position)._feed_json(b" ", position)
        atom = self.arguments.text[self.arguments.start :] if self.mode is Mode.ATOM else b""
        if atom.startswith(b"n") and byte.isalpha():
            byte = b"null"[len(atom) :][:1]  # Translate None.
        return self._feed_json(b"}" if byte == b")" else byte.translate(_JSON_LETTERS), position)

    def _in_string(self, byte: bytes) -> "CallCursor | Violation":
        if self.part is Part.QUOTE and byte in b",)":
            ended = self._end_string(self.text[self.part_start + 1 : -2])
            return ended._in_value(byte) if isinstance(ended, CallCursor) else ended
        if self.part is Part.ESCAPE or byte not in (b"\\", self._quote):
            return self._replace(part=Part.STRING)
        if byte == self._quote and self._is_nested:
            return self._end_string(self.text[self.part_start + 1 : -1])
        return self._replace(part=Part.ESCAPE if byte == b"\\" else Part.QUOTE)

    def _end_string(self, body: bytes) -> "CallCursor | Violation":
        return self._replace(part=Part.VALUE)._feed_json(_json(unescaped(body.decode())), self.part_start)

    def _in_tagged_text(self) -> "CallCursor | Violation":
        """Text that is JSON of another type that the schema allows has that type. Any other text is a string."""
        assert self.arguments
        if not self.text.endswith(_PARAMETER_END, self.part_start):
            return self
        end = len(self.text) - len(_PARAMETER_END)
        value = self.text[self.part_start : end].decode()
        with suppress(ParseError):
            parsed = load_json(value)
            if not isinstance(parsed, str) and any(node.accepts(parsed) for node in self.arguments.nodes):
                value = parsed
        moved = self._feed_json(_json(value), self.part_start)
        return moved._starting(Part.KEY, end)._feed_json(b" ", end) if isinstance(moved, CallCursor) else moved

    def _starting(self, part: Part, position: int) -> "CallCursor":
        return self._replace(part=part, part_start=position)

    def _feed_json(self, data: bytes, origin: int) -> "CallCursor | Violation":
        assert self.arguments and self.tool
        moved, origins = self.arguments.feed(data), self.origins + (origin,) * len(data)
        if isinstance(moved, Violation):
            return self._located(moved, origins)
        if moved.container:
            return self._replace(arguments=moved, origins=origins)
        if any(tool == self.tool and _same_json(text, moved.text) for tool, text in self.calls):
            closing = b"" if self.grammar.format is CallFormat.TAGS else b"]"  # End the calls, or the model loops.
            return Violation(self.last_end, self.text[: self.last_end] + closing, ends_answer=True)
        last_end = len(self.text) + (self.grammar.format is CallFormat.JSON)  # That call still needs its closing brace.
        return CallCursor(self.grammar, self.text, (*self.calls, (self.tool, moved.text)), last_end)

    def _located(self, violation: Violation, origins: tuple[int, ...]) -> Violation:
        """Move a violation from the arguments' JSON to its place in this cursor's text."""
        if violation.start is None:
            return violation
        if (repair := violation.repair) is not None:
            is_translated = self.grammar.format is not CallFormat.JSON and not self._is_nested
            repair = self.text[: origins[len(repair) - 1]] + (self._closing if is_translated else repair[-1:])
        return Violation(origins[violation.start], repair)


AnyCursor = Cursor | CallCursor


def _has_strings(shape: Shape) -> bool:
    if isinstance(shape, Values):
        return any(isinstance(value, str) for value in shape.values)
    return isinstance(shape, Scalar) and shape.kind == "string"


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _same_json(one: bytes, other: bytes) -> bool:
    return bool(json_key(json.loads(one)) == json_key(json.loads(other)))
