"""Find a short, valid way to end an answer without asking the model."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from lfm_tasks.schema.shapes import Scalar, Values

from ..prompt.tokenizer import Tokenizer
from .call_cursor import AnyCursor
from .cursor import Mode, Violation
from .samples import FORMAT_SAMPLES, pattern_sample

PUNCTUATION = [bytes([byte]) for byte in b')}],: 0nft123456789"[{-.']
LETTERS = [bytes([byte]) for byte in b"0abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ123456789"]
_BYTE_ORDER = (*range(32, 92), *range(93, 256), *range(32), 92)  # Control characters and the backslash come last.
ALL_BYTES = list(dict.fromkeys([*LETTERS, *(bytes([byte]) for byte in _BYTE_ORDER)]))
MAX_VIOLATIONS = 300
SPARE_BYTES = 128
SHUFFLE_PROBABILITY = 0.35  # How often a random attempt tries its proposals in a shuffled order.


class EndingSearch:
    """Until the answer is complete, proposes short byte strings and appends the first that fits the grammar.

    It works on a copy of the matcher. Attempt 0 keeps the proposals in order, and later attempts are randomised.
    """

    def __init__(self, tokenizer: Tokenizer, matcher: Any, cursor: AnyCursor | None, attempt: int) -> None:
        self._byte_tokens = tokenizer.byte_tokens
        self._matcher = matcher.deep_copy()
        self._cursor = cursor
        self._random = random.Random(attempt) if attempt else None
        self._violations = 0
        self._uses: Counter[bytes] = Counter()  # How often each proposal was used in the current value.

    def run(self, limit_bytes: int) -> bytes | None:
        written = b""
        while not self._is_complete():
            if len(written) >= limit_bytes or self._violations > MAX_VIOLATIONS or self._is_value_too_long():
                return None
            if (step := next(filter(self._try_bytes, self._proposals()), None)) is None:
                return None
            written += step
        return written

    def _is_value_too_long(self) -> bool:
        """Whether the current value has taken far more filler than its schema's `minLength` asks for."""
        return self._uses.total() >= SPARE_BYTES and self._uses.total() > SPARE_BYTES + self._min_length()

    def _min_length(self) -> float:
        if self._cursor is None:
            return math.inf
        scalars = (shape for shape in self._cursor.shapes if isinstance(shape, Scalar))
        return int(max((shape.keywords.get("minLength", 0) for shape in scalars), default=0))

    def _is_complete(self) -> bool:
        if self._matcher.is_error() or not self._matcher.is_accepting():
            return False
        return self._cursor is None or not isinstance(self._cursor.finish(), Violation)

    def _try_bytes(self, data: bytes) -> bool:
        tokens = [self._byte_tokens.get(byte) for byte in data]
        if not data or None in tokens or self._matcher.validate_tokens(tokens) < len(tokens):
            return False
        if self._cursor is not None:
            if isinstance(moved := self._cursor.feed(data), Violation):
                self._violations += moved.start is not None
                return False
            if moved.start != self._cursor.start or moved.mode is Mode.BETWEEN:
                self._uses.clear()
            self._cursor = moved
        self._uses[data] += 1
        return bool(self._matcher.consume_tokens(tokens))

    def _proposals(self) -> Iterator[bytes]:
        cursor = self._cursor
        shuffle = self._random is not None and self._random.random() < SHUFFLE_PROBABILITY
        yield from () if cursor is None or shuffle else cursor.shortcuts()
        if cursor is None or cursor.mode is Mode.ESCAPE:
            yield from self._ordered(self._least_used(), shuffle)
        elif cursor.mode is Mode.STRING:
            if self._min_length() > len(cursor.text) - cursor.start + 2 * SPARE_BYTES:
                yield b"".join(LETTERS)  # Filling a very long string letter by letter would take seconds.
            closings = cursor.string_closings()
            yield from self._ordered([rest + end for rest in self._string_endings(cursor) for end in closings], shuffle)
            yield from () if shuffle else closings
            yield from (byte + end for byte in self._ordered(LETTERS, shuffle) for end in closings)
            yield from self._ordered(self._least_used(), shuffle)
        else:
            avoid_zero = cursor.mode is Mode.ATOM and cursor.text.endswith(b"000")  # A fourth zero seldom helps.
            yield from self._ordered(sorted(PUNCTUATION, key=lambda byte: avoid_zero and byte == b"0"), shuffle)
            yield from ALL_BYTES

    def _string_endings(self, cursor: AnyCursor) -> list[bytes]:
        """The rest of each string that the schema suggests here, up to its closing."""
        begun = cursor.text[cursor.start :]
        if cursor.container and cursor.at_key:
            objects, seen = cursor.container.objects, cursor.container.seen
            named = [(key, key in s.required) for s in objects for key in s.properties if key not in seen]
            whole = [key for key, _ in sorted(named, key=lambda item: not item[1])]
            samples = [pattern_sample(pattern) for shape in objects for pattern in shape.patterns]
        else:
            listed = (value for shape in cursor.shapes if isinstance(shape, Values) for value in shape.values)
            whole = sorted((value for value in listed if isinstance(value, str)), key=len)
            strings = [shape for shape in cursor.shapes if isinstance(shape, Scalar)]
            samples = [FORMAT_SAMPLES[shape.keywords["format"]] for shape in strings if "format" in shape.keywords]
            samples += [pattern_sample(pattern) for shape in strings for pattern in shape.patterns]
        endings = [text[len(begun) :] for text in map(cursor.spelled, whole) if text.startswith(begun)]
        for sample in (cursor.spelled(text)[len(cursor.spelled("")) :] for text in samples):
            endings += [sample[len(sample) - count :] for count in (*range(min(len(sample) + 1, 63)), len(sample))]
        return endings

    def _least_used(self) -> list[bytes]:
        # Always taking the first byte that fits would never reach the @ of an email address.
        return sorted(ALL_BYTES, key=lambda byte: (byte >= b"\x80", self._uses[byte]))

    def _ordered(self, proposals: list[bytes], shuffle: bool) -> Iterable[bytes]:
        if not shuffle or self._random is None:
            return proposals
        first, rest = proposals[:94], proposals[94:]  # Among single bytes, this leaves the non-ASCII ones last.
        return [*self._random.sample(first, len(first)), *rest]
