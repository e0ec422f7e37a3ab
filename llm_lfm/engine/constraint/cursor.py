"""Parse a JSON answer byte by byte, and catch what the mask allows but the schema does not.

Cursors are immutable, so the writer backtracks by going back to an earlier one.
"""

import json
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from lfm_tasks import ParseError
from lfm_tasks.result import WHOLE_ANSWER
from lfm_tasks.schema.shapes import Array, Node, Object, Shape, listed_values
from lfm_tasks.schema.validation import json_key, load_json

MAX_INTEGER_DIGITS = 19  # Any 64-bit id fits.
MAX_SIGNIFICANT_DIGITS = 15  # The precision of a double.
MAX_LEADING_ZEROS = 20
MAX_EXPONENT_DIGITS = 2
MAX_DEPTH = 64
QUOTE, BACKSLASH = ord('"'), ord("\\")


class Mode(Enum):
    BETWEEN = auto()  # Outside any string or atom.
    STRING = auto()
    ESCAPE = auto()
    ATOM = auto()  # A number, true, false or null.


class Violation(NamedTuple):
    """The value that starts at byte `start` breaks the schema. If `start` is None, only the bytes just fed do.

    `repair` is the text with that value dropped and its list or object closed, where that may fix it.
    With `ends_answer`, nothing may follow the repair.
    """

    start: int | None
    repair: bytes | None = None
    ends_answer: bool = False


class Container(NamedTuple):
    """An open list or object. `seen` holds a list's items, or an object's keys."""

    parent: "Container | None"
    start: int
    nodes: tuple[Node, ...]
    arrays: tuple[Array, ...]
    objects: tuple[Object, ...]
    is_object: bool
    depth: int
    key: str | None = None  # The key whose value is being written.
    members: int = 0
    seen: frozenset[Any] = frozenset()
    last_end: int = 0  # Where the last complete member ends.

    @property
    def unique(self) -> bool:
        return any(array.unique for array in self.arrays)


class Cursor(NamedTuple):
    root: Node
    text: bytes = b""
    container: Container | None = None
    mode: Mode = Mode.BETWEEN
    start: int = 0  # Where the current string or atom starts.

    @property
    def at_key(self) -> bool:
        return self.container is not None and self.container.is_object and self.container.key is None

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The schema nodes that the current or next value may match. Inside a union there are several."""
        if (container := self.container) is None:
            return (self.root,)
        if container.key is not None:
            return tuple(dict.fromkeys(filter(None, (shape.member(container.key) for shape in container.objects))))
        return tuple(dict.fromkeys(shape.item(container.members) for shape in container.arrays))

    @property
    def shapes(self) -> list[Shape]:
        return [shape for node in self.nodes for shape in node.shapes]

    @property
    def field(self) -> str | None:
        """The dotted path of the member being written, down to the first list. None between members."""
        keys: list[str | None] = []
        container = self.container
        while container:
            keys = [container.key, *keys] if container.is_object else []
            container = container.parent
        if not keys:
            starts_object = self.container is None and any(isinstance(shape, Object) for shape in self.root.shapes)
            return None if starts_object else WHOLE_ANSWER
        return None if None in keys else ".".join(map(str, keys))

    def string_closings(self) -> list[bytes]:
        return [b'"']

    def spelled(self, text: str) -> bytes:
        """The current string up to its closing, if its value were `text`."""
        return json.dumps(text, ensure_ascii=False).encode(errors="replace")[:-1]

    def shortcuts(self) -> list[bytes]:
        return []

    def feed(self, data: bytes) -> "Cursor | Violation":
        cursor: Cursor | Violation = self
        if self.mode is Mode.STRING and QUOTE not in data and BACKSLASH not in data:
            cursor, data = self._replace(text=self.text + data), b""
        for byte in data:
            if isinstance(cursor, Cursor):
                cursor = cursor._feed_byte(byte)
        return Violation(None) if isinstance(cursor, Cursor) and cursor._must_repeat_an_item() else cursor

    def finish(self) -> "Cursor | Violation":
        """Check the end of the text, which completes a top-level atom."""
        return self._end_value(self.start, self.nodes) if self.mode is Mode.ATOM else self

    def _feed_byte(self, byte: int) -> "Cursor | Violation":
        cursor = self._replace(text=self.text + bytes([byte]))
        if self.mode is Mode.ESCAPE:
            return cursor._replace(mode=Mode.STRING)
        if self.mode is Mode.STRING:
            if byte == QUOTE:
                return cursor._end_key() if self.at_key else cursor._end_value(self.start, self.nodes)
            return cursor._replace(mode=Mode.ESCAPE) if byte == BACKSLASH else cursor
        if self.mode is Mode.ATOM:
            if byte not in b",]} ":
                return Violation(None) if _is_overlong(cursor.text[self.start :]) else cursor
            ended = self._end_value(self.start, self.nodes)
            return ended._feed_byte(byte) if isinstance(ended, Cursor) else ended
        if byte in b"[{":
            return cursor._open(is_object=byte == ord("{"))
        if byte in b"]}" and (closed := self.container):
            return cursor._replace(container=closed.parent)._end_value(closed.start, closed.nodes)
        if byte in b",: ":
            return cursor
        return cursor._replace(mode=Mode.STRING if byte == QUOTE else Mode.ATOM, start=len(self.text))

    def _open(self, *, is_object: bool) -> "Cursor | Violation":
        depth = self.container.depth + 1 if self.container else 1
        if depth > MAX_DEPTH:
            return Violation(None)
        arrays = () if is_object else tuple(shape for shape in self.shapes if isinstance(shape, Array))
        objects = tuple(shape for shape in self.shapes if isinstance(shape, Object)) if is_object else ()
        container = Container(self.container, len(self.text) - 1, self.nodes, arrays, objects, is_object, depth)
        return self._replace(container=container)

    def _end_key(self) -> "Cursor | Violation":
        container = self.container
        assert container is not None
        key = json.loads(self.text[self.start :])
        objects = tuple(shape for shape in container.objects if shape.member(key))
        is_full = objects and all(s.max_members is not None and container.members >= s.max_members for s in objects)
        if key in container.seen or is_full or (container.objects and not objects):
            return Violation(self.start, self.text[: container.last_end] + b"}" if container.members else None)
        container = container._replace(key=key, objects=objects, seen=container.seen | {key})
        return self._replace(mode=Mode.BETWEEN, container=container)

    def _end_value(self, start: int, nodes: tuple[Node, ...]) -> "Cursor | Violation":
        try:
            value = load_json(self.text[start:].decode())
        except ParseError:
            return Violation(start)
        # `nodes` is empty inside an enum value that is a list or object. The mask is exact there, and needs no check.
        if nodes and not any(node.accepts(value) for node in nodes):
            return Violation(start)
        if (container := self.container) is None:
            return self._replace(mode=Mode.BETWEEN)
        seen = container.seen
        if container.unique:
            if json_key(value) in seen:
                return Violation(start, self.text[: container.last_end] + b"]")
            seen |= {json_key(value)}
        container = container._replace(key=None, members=container.members + 1, seen=seen, last_end=len(self.text))
        return self._replace(mode=Mode.BETWEEN, container=container)

    def _must_repeat_an_item(self) -> bool:
        """Whether the current item of a unique list can only become a duplicate, while the list is too short to end."""
        container = self.container
        if self.mode is Mode.BETWEEN or not container or not container.unique or len(self.nodes) != 1:
            return False
        if container.members >= max(array.min_items for array in container.arrays):
            return False
        values, begun = _listed_values(self.nodes[0]), self.text[self.start :]
        return bool(values) and not any(text.startswith(begun) and key not in container.seen for text, key in values)


@lru_cache(maxsize=256)
def _listed_values(node: Node) -> list[tuple[bytes, Any]]:
    """The JSON text and key of each value that the node allows, or an empty list if they cannot be listed."""
    values = listed_values(node, 1000) or []
    if any(isinstance(value, float) for value in values):  # A float can be written in several ways.
        return []
    return [(json.dumps(value, ensure_ascii=False).encode(), json_key(value)) for value in values]


def _is_overlong(atom: bytes) -> bool:
    if not atom[-1:].isdigit():
        return False
    mantissa, _, exponent = atom.lower().partition(b"e")
    if exponent:
        return len(exponent.lstrip(b"+-")) > MAX_EXPONENT_DIGITS
    whole, _, fraction = mantissa.lstrip(b"-").partition(b".")
    if not fraction:
        return len(whole) > MAX_INTEGER_DIGITS
    significant = (whole + fraction).lstrip(b"0")
    leading_zeros = len(fraction) - len(significant)
    return (len(fraction) > 1 and len(significant) > MAX_SIGNIFICANT_DIGITS) or leading_zeros > MAX_LEADING_ZEROS
