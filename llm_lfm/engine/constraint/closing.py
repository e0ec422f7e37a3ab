"""Find a short, valid way to end an answer without asking the model."""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from lfm_tasks.schema.shapes import Scalar, Values

from ..prompt.tokenizer import Tokenizer
from .calls import AnyCursor
from .cursor import Mode, Violation
from .samples import FORMAT_SAMPLES, pattern_sample

PUNCTUATION = [bytes([byte]) for byte in b')}],: 0nft123456789"[{-.']
LETTERS = [bytes([byte]) for byte in b"0abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ123456789"]
ALL_BYTES = list(
    dict.fromkeys([*LETTERS, *(bytes([byte]) for byte in (*range(32, 92), *range(93, 256), *range(32), 92))])
)
MAX_VIOLATIONS = 300
SPARE_BYTES = 128
STRAY_SHARE = 0.35  # How often a random attempt leaves the shortest path.


class EndingSearch:
    """Works on copies, a byte at a time, asking the matcher what it would take."""

    def __init__(self, tokenizer: Tokenizer, matcher: Any, cursor: AnyCursor | None, attempt: int) -> None:
        self._byte_tokens = tokenizer.byte_tokens
        self._matcher = matcher.deep_copy()
        self._cursor = cursor
        self._random = random.Random(attempt) if attempt else None
        self._violations = 0
        self._used: Counter[bytes] = Counter()

    def ending(self, limit_bytes: int) -> bytes | None:
        written = b""
        while not self._is_complete():
            if len(written) >= limit_bytes or self._violations > MAX_VIOLATIONS or self._is_lost():
                return None
            if (step := next(filter(self._take, self._proposals()), None)) is None:
                return None
            written += step
        return written

    def _is_lost(self) -> bool:
        """Whether one string has taken far more filler than its schema asks for."""
        if self._cursor is None or self._used.total() < SPARE_BYTES:
            return False
        shapes = (shape for node in self._cursor.nodes for shape in node.shapes if isinstance(shape, Scalar))
        shortest = max((shape.keywords.get("minLength", 0) for shape in shapes), default=0)
        return bool(self._used.total() > SPARE_BYTES + shortest)

    def _is_complete(self) -> bool:
        if self._matcher.is_error() or not self._matcher.is_accepting():
            return False
        return self._cursor is None or not isinstance(self._cursor.finish(), Violation)

    def _take(self, data: bytes) -> bool:
        tokens = [self._byte_tokens.get(byte) for byte in data]
        if not data or None in tokens or self._matcher.validate_tokens(tokens) < len(tokens):
            return False
        if self._cursor is not None:
            if isinstance(moved := self._cursor.feed(data), Violation):
                self._violations += moved.start is not None
                return False
            if moved.start != self._cursor.start or moved.mode is Mode.BETWEEN:
                self._used.clear()
            self._cursor = moved
        self._used[data] += 1
        return bool(self._matcher.consume_tokens(tokens))

    def _proposals(self) -> Iterator[bytes]:
        cursor = self._cursor
        strays = self._random is not None and self._random.random() < STRAY_SHARE
        if cursor is None or cursor.mode is Mode.ESCAPE:
            yield from self._ordered(self._least_used(), shuffle=strays)
        elif cursor.mode is Mode.STRING:
            yield from self._ordered(self._string_endings(cursor), shuffle=strays)
            yield from () if strays else [b'"']
            yield from (byte + b'"' for byte in self._ordered(LETTERS, shuffle=strays))
            yield from self._ordered(self._least_used(), shuffle=strays)
        else:
            zeros = cursor.mode is Mode.ATOM and cursor.text.endswith(b"000")  # More of them seldom help.
            order = sorted(PUNCTUATION, key=lambda byte: zeros and byte == b"0")
            yield from self._ordered(order, shuffle=strays)
            yield from ALL_BYTES

    def _string_endings(self, cursor: AnyCursor) -> list[bytes]:
        """The rest of each string that the schema suggests here, closing quote included."""
        begun = cursor.text[cursor.start :]
        if cursor.container and cursor.at_key:
            objects, seen = cursor.container.objects, cursor.container.seen
            named = [(key, key in s.required) for s in objects for key in s.properties if key not in seen]
            whole = [key for key, _ in sorted(named, key=lambda item: not item[1])]
            samples = [pattern_sample(pattern) for shape in objects for pattern in shape.patterns]
        else:
            shapes = [shape for node in cursor.nodes for shape in node.shapes]
            listed = (value for shape in shapes if isinstance(shape, Values) for value in shape.values)
            whole = sorted((value for value in listed if isinstance(value, str)), key=len)
            strings = [shape for shape in shapes if isinstance(shape, Scalar)]
            samples = [FORMAT_SAMPLES[shape.keywords["format"]] for shape in strings if "format" in shape.keywords]
            samples += [pattern_sample(pattern) for shape in strings for pattern in shape.patterns]
        endings = [text[len(begun) :] for text in map(_quoted, whole) if text.startswith(begun)]
        for sample in map(_quoted, samples):
            endings += [sample[-count:] for count in (*range(1, min(len(sample), 64)), len(sample) - 1)]
        return endings

    def _least_used(self) -> list[bytes]:
        # Always taking the first byte that fits would never reach the @ of an address.
        return sorted(ALL_BYTES, key=lambda byte: (byte >= b"\x80", self._used[byte]))

    def _ordered(self, options: list[bytes], *, shuffle: bool) -> Iterable[bytes]:
        if not shuffle or self._random is None:
            return options
        return [*self._random.sample(options[:94], len(options[:94])), *options[94:]]


def _quoted(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False).encode(errors="replace")
