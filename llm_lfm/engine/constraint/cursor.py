"""Follow a JSON answer byte by byte, and catch what the mask lets through but the schema does not.

Cursors never change, so any earlier one can be returned to.
"""

import json
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from lfm_tasks import ParseError
from lfm_tasks.result import WHOLE_ANSWER
from lfm_tasks.schema.shapes import Array, Node, Object, closed_values
from lfm_tasks.schema.validation import json_key, load_json

MAX_INTEGER_DIGITS = 19  # Any 64-bit id fits.
MAX_SIGNIFICANT_DIGITS = 15  # What a double keeps.
MAX_LEADING_ZEROS = 20
MAX_EXPONENT_DIGITS = 2
MAX_DEPTH = 64
QUOTE, BACKSLASH = ord('"'), ord("\\")


class Mode(Enum):
    BETWEEN = auto()
    STRING = auto()
    ESCAPE = auto()
    ATOM = auto()  # A number, true, false or null.


class Violation(NamedTuple):
    """The value that starts at `start` is wrong; with None, only the last bytes are.

    `ending` is the text with that value dropped and its list or object closed, where that would cure it.
    """

    start: int | None
    ending: bytes | None = None


class Container(NamedTuple):
    """An open list or object. `seen` holds a list's items, or an object's keys."""

    parent: "Container | None"
    start: int
    nodes: tuple[Node, ...]
    arrays: tuple[Array, ...]
    objects: tuple[Object, ...]
    is_object: bool
    key: str | None = None
    members: int = 0
    seen: frozenset[Any] = frozenset()
    last_end: int = 0

    @property
    def unique(self) -> bool:
        return any(array.unique for array in self.arrays)


class Cursor(NamedTuple):
    root: Node
    text: bytes = b""
    container: Container | None = None
    mode: Mode = Mode.BETWEEN
    start: int = 0  # Of the string or atom being written.

    @property
    def at_key(self) -> bool:
        return self.container is not None and self.container.is_object and self.container.key is None

    @property
    def nodes(self) -> tuple[Node, ...]:
        """What the next or current value may be: more than one slot inside a union."""
        if (container := self.container) is None:
            return (self.root,)
        if container.key is not None:
            return tuple(dict.fromkeys(filter(None, (shape.member(container.key) for shape in container.objects))))
        return tuple(dict.fromkeys(shape.item(container.members) for shape in container.arrays))

    @property
    def field(self) -> str | None:
        """The dotted path of the member being written, down to the first list. None between members."""
        keys: list[str | None] = []
        container = self.container
        while container:
            keys, container = [container.key, *keys] if container.is_object else [], container.parent
        if not keys:
            starts_object = self.container is None and any(isinstance(shape, Object) for shape in self.root.shapes)
            return None if starts_object else WHOLE_ANSWER
        return None if None in keys else ".".join(map(str, keys))

    def feed(self, data: bytes) -> "Cursor | Violation":
        cursor: Cursor | Violation = self
        if self.mode is Mode.STRING and QUOTE not in data and BACKSLASH not in data:
            cursor, data = self._replace(text=self.text + data), b""
        for byte in data:
            if isinstance(cursor, Cursor):
                cursor = cursor._take(byte)
        return Violation(None) if isinstance(cursor, Cursor) and cursor._heads_for_a_repeat() else cursor

    def finish(self) -> "Cursor | Violation":
        """The text ends here."""
        return self._complete(self.start, self.nodes) if self.mode is Mode.ATOM else self

    def _take(self, byte: int) -> "Cursor | Violation":
        longer = self._replace(text=self.text + bytes([byte]))
        if self.mode is Mode.ESCAPE:
            return longer._replace(mode=Mode.STRING)
        if self.mode is Mode.STRING:
            if byte == QUOTE:
                return longer._name() if self.at_key else longer._complete(self.start, self.nodes)
            return longer._replace(mode=Mode.ESCAPE) if byte == BACKSLASH else longer
        if self.mode is Mode.ATOM:
            if byte not in b",]} ":
                return Violation(None) if _is_overlong(longer.text[self.start :]) else longer
            ended = self._complete(self.start, self.nodes)
            return ended._take(byte) if isinstance(ended, Cursor) else ended
        if byte in b"[{":
            return longer._open(is_object=byte == ord("{"))
        if byte in b"]}" and self.container:
            return longer._replace(container=self.container.parent)._complete(
                self.container.start, self.container.nodes
            )
        if byte in b",: ":
            return longer
        return longer._replace(mode=Mode.STRING if byte == QUOTE else Mode.ATOM, start=len(self.text))

    def _open(self, *, is_object: bool) -> "Cursor | Violation":
        depth, container = 0, self.container
        while container:
            depth, container = depth + 1, container.parent
        if depth >= MAX_DEPTH:
            return Violation(None)
        shapes = [shape for node in self.nodes for shape in node.shapes]
        arrays = tuple(shape for shape in shapes if isinstance(shape, Array) and not is_object)
        objects = tuple(shape for shape in shapes if isinstance(shape, Object) and is_object)
        return self._replace(
            container=Container(self.container, len(self.text) - 1, self.nodes, arrays, objects, is_object)
        )

    def _name(self) -> "Cursor | Violation":
        container = self.container
        assert container is not None
        key = json.loads(self.text[self.start :])
        objects = tuple(shape for shape in container.objects if shape.member(key))
        is_full = objects and all(s.max_members is not None and container.members >= s.max_members for s in objects)
        if key in container.seen or is_full:
            return Violation(self.start, self.text[: container.last_end] + b"}" if container.members else None)
        return self._replace(
            mode=Mode.BETWEEN, container=container._replace(key=key, objects=objects, seen=container.seen | {key})
        )

    def _complete(self, start: int, nodes: tuple[Node, ...]) -> "Cursor | Violation":
        try:
            value = load_json(self.text[start:].decode())
        except ParseError:
            return Violation(start)
        # Inside an enum's own list or object there are no slots, and the mask is exact.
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

    def _heads_for_a_repeat(self) -> bool:
        """In a list that cannot end yet, an item from a closed set must begin like one that is still unused."""
        container = self.container
        if self.mode is Mode.BETWEEN or not container or not container.unique or len(self.nodes) != 1:
            return False
        if container.members >= max(array.min_items for array in container.arrays) or not (
            known := _spelled(self.nodes[0])
        ):
            return False
        begun = self.text[self.start :]
        return not any(text.startswith(begun) and value not in container.seen for text, value in known)


@lru_cache(maxsize=256)
def _spelled(node: Node) -> list[tuple[bytes, Any]]:
    values = closed_values(node, 1000) or []
    if any(isinstance(value, float) for value in values):  # These have several spellings.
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
    return (len(fraction) > 1 and len(significant) > MAX_SIGNIFICANT_DIGITS) or len(fraction) - len(
        significant
    ) > MAX_LEADING_ZEROS
