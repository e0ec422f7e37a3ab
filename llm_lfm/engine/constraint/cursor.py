"""Follow a JSON answer byte by byte, and catch what the mask lets through but the schema does not.

Cursors never change, so any earlier one can be returned to.
"""

import json
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from lfm_tasks import ParseError
from lfm_tasks.result import WHOLE_ANSWER
from lfm_tasks.schema.shapes import Array, Object, Slot, closed_values
from lfm_tasks.schema.validation import identity, load_json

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


class Fault(NamedTuple):
    """The value that starts at `start` is wrong; with None, only the last bytes are.

    `ending` is the text with that value dropped and its list or object closed, where that would cure it.
    """

    start: int | None
    ending: bytes | None = None


class Frame(NamedTuple):
    """An open list or object. `seen` holds a list's items, or an object's keys."""

    parent: "Frame | None"
    start: int
    slots: tuple[Slot, ...]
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
    root: Slot
    text: bytes = b""
    frame: Frame | None = None
    mode: Mode = Mode.BETWEEN
    start: int = 0  # Of the string or atom being written.

    @property
    def at_key(self) -> bool:
        return self.frame is not None and self.frame.is_object and self.frame.key is None

    @property
    def slots(self) -> tuple[Slot, ...]:
        """What the next or current value may be: more than one slot inside a union."""
        if (frame := self.frame) is None:
            return (self.root,)
        if frame.key is not None:
            return tuple(dict.fromkeys(filter(None, (shape.member(frame.key) for shape in frame.objects))))
        return tuple(dict.fromkeys(shape.item(frame.members) for shape in frame.arrays))

    @property
    def field(self) -> str | None:
        """The dotted path of the member being written, down to the first list. None between members."""
        keys: list[str | None] = []
        frame = self.frame
        while frame:
            keys, frame = [frame.key, *keys] if frame.is_object else [], frame.parent
        if not keys:
            starts_object = self.frame is None and any(isinstance(shape, Object) for shape in self.root.shapes)
            return None if starts_object else WHOLE_ANSWER
        return None if None in keys else ".".join(map(str, keys))

    def feed(self, data: bytes) -> "Cursor | Fault":
        cursor: Cursor | Fault = self
        if self.mode is Mode.STRING and QUOTE not in data and BACKSLASH not in data:
            cursor, data = self._replace(text=self.text + data), b""
        for byte in data:
            if isinstance(cursor, Cursor):
                cursor = cursor._take(byte)
        return Fault(None) if isinstance(cursor, Cursor) and cursor._heads_for_a_repeat() else cursor

    def finish(self) -> "Cursor | Fault":
        """The text ends here."""
        return self._complete(self.start, self.slots) if self.mode is Mode.ATOM else self

    def _take(self, byte: int) -> "Cursor | Fault":
        longer = self._replace(text=self.text + bytes([byte]))
        if self.mode is Mode.ESCAPE:
            return longer._replace(mode=Mode.STRING)
        if self.mode is Mode.STRING:
            if byte == QUOTE:
                return longer._name() if self.at_key else longer._complete(self.start, self.slots)
            return longer._replace(mode=Mode.ESCAPE) if byte == BACKSLASH else longer
        if self.mode is Mode.ATOM:
            if byte not in b",]} ":
                return Fault(None) if _is_overlong(longer.text[self.start :]) else longer
            ended = self._complete(self.start, self.slots)
            return ended._take(byte) if isinstance(ended, Cursor) else ended
        if byte in b"[{":
            return longer._open(is_object=byte == ord("{"))
        if byte in b"]}" and self.frame:
            return longer._replace(frame=self.frame.parent)._complete(self.frame.start, self.frame.slots)
        if byte in b",: ":
            return longer
        return longer._replace(mode=Mode.STRING if byte == QUOTE else Mode.ATOM, start=len(self.text))

    def _open(self, *, is_object: bool) -> "Cursor | Fault":
        depth, frame = 0, self.frame
        while frame:
            depth, frame = depth + 1, frame.parent
        if depth >= MAX_DEPTH:
            return Fault(None)
        shapes = [shape for slot in self.slots for shape in slot.shapes]
        arrays = tuple(shape for shape in shapes if isinstance(shape, Array) and not is_object)
        objects = tuple(shape for shape in shapes if isinstance(shape, Object) and is_object)
        return self._replace(frame=Frame(self.frame, len(self.text) - 1, self.slots, arrays, objects, is_object))

    def _name(self) -> "Cursor | Fault":
        frame = self.frame
        assert frame is not None
        key = json.loads(self.text[self.start :])
        objects = tuple(shape for shape in frame.objects if shape.member(key))
        is_full = objects and all(s.max_members is not None and frame.members >= s.max_members for s in objects)
        if key in frame.seen or is_full:
            return Fault(self.start, self.text[: frame.last_end] + b"}" if frame.members else None)
        return self._replace(mode=Mode.BETWEEN, frame=frame._replace(key=key, objects=objects, seen=frame.seen | {key}))

    def _complete(self, start: int, slots: tuple[Slot, ...]) -> "Cursor | Fault":
        try:
            value = load_json(self.text[start:].decode())
        except ParseError:
            return Fault(start)
        # Inside an enum's own list or object there are no slots, and the mask is exact.
        if slots and not any(slot.accepts(value) for slot in slots):
            return Fault(start)
        if (frame := self.frame) is None:
            return self._replace(mode=Mode.BETWEEN)
        seen = frame.seen
        if frame.unique:
            if identity(value) in seen:
                return Fault(start, self.text[: frame.last_end] + b"]")
            seen |= {identity(value)}
        frame = frame._replace(key=None, members=frame.members + 1, seen=seen, last_end=len(self.text))
        return self._replace(mode=Mode.BETWEEN, frame=frame)

    def _heads_for_a_repeat(self) -> bool:
        """In a list that cannot end yet, an item from a closed set must begin like one that is still unused."""
        frame = self.frame
        if self.mode is Mode.BETWEEN or not frame or not frame.unique or len(self.slots) != 1:
            return False
        if frame.members >= max(array.min_items for array in frame.arrays) or not (known := _spelled(self.slots[0])):
            return False
        begun = self.text[self.start :]
        return not any(text.startswith(begun) and value not in frame.seen for text, value in known)


@lru_cache(maxsize=256)
def _spelled(slot: Slot) -> list[tuple[bytes, Any]]:
    values = closed_values(slot, 1000) or []
    if any(isinstance(value, float) for value in values):  # These have several spellings.
        return []
    return [(json.dumps(value, ensure_ascii=False).encode(), identity(value)) for value in values]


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
