"""Image features and decoder states, cached by their content within one memory budget.

The keys do not identify the weights, so a cache must serve only one set. Per-request LoRA would need new keys.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from ..arrays import Floats
from ..families.base import View
from ..graphs.decoder.base import Span
from ..prompt.builder import Picture, Prompt

ENTRY_OVERHEAD_BYTES = 1024


@dataclass(frozen=True, slots=True)
class Prefix:
    """A snapshot of the state after a prompt's first tokens, stored as what it adds to a shorter prefix."""

    key: bytes
    parent: "Prefix | None"
    span: Span
    logits: Floats | None

    @property
    def size_bytes(self) -> int:
        return self.span.size_bytes + (0 if self.logits is None else self.logits.nbytes)

    def chain(self) -> list["Prefix"]:
        links = [self]
        while links[-1].parent:
            links.append(links[-1].parent)
        return links[::-1]


class MemoryCache:
    """A least-recently-used cache. It has no lock, so only the thread that runs the scheduler's step may use it."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = budget_bytes
        self._entries: OrderedDict[object, tuple[Prefix | Floats, int]] = OrderedDict()
        self.size_bytes = self._prefix_bytes = 0

    def features(self, picture: Picture, view: View) -> Floats | None:
        found = self._use((picture.cache_key, view))
        return None if isinstance(found, Prefix) else found

    def has_features(self, picture: Picture) -> bool:
        """Any thread may call this. The answer is only a hint, because the entry may be evicted at any time."""
        return (picture.cache_key, picture.views[0]) in self._entries

    def put_features(self, picture: Picture, view: View, features: Floats) -> None:
        self._add((picture.cache_key, view), features, features.nbytes)
        self._trim()

    def prefix(self, key: bytes) -> Prefix | None:
        found = self._use(key)
        if not isinstance(found, Prefix):
            return None
        self._touch(found)
        return found

    def clear(self) -> None:
        self._entries.clear()
        self.size_bytes = self._prefix_bytes = 0

    def has_room(self, parent: Prefix | None, size_bytes: int) -> bool:
        """Whether a span of this size can be cached together with the prefix that it continues."""
        return size_bytes + sum(link.size_bytes for link in (parent.chain() if parent else ())) < self._budget_bytes

    def put_prefix(self, prefix: Prefix) -> None:
        self._touch(prefix)
        self._trim()

    def _touch(self, prefix: Prefix) -> None:
        # Parents are marked as used after their children, so that none is evicted while a child refers to it.
        for link in reversed(prefix.chain()):
            self._add(link.key, link, link.size_bytes)

    def _use(self, key: object) -> Prefix | Floats | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def _add(self, key: object, value: Prefix | Floats, size_bytes: int) -> None:
        self._remove(key)
        size_bytes += ENTRY_OVERHEAD_BYTES
        self._entries[key] = (value, size_bytes)
        self.size_bytes += size_bytes
        self._prefix_bytes += size_bytes if isinstance(value, Prefix) else 0

    def _trim(self) -> None:
        while self.size_bytes > self._budget_bytes:
            # Features are small and slow to compute, so prefixes go first while they fill over half the budget.
            keys = (key for key, (value, _) in self._entries.items() if isinstance(value, Prefix))
            self._remove(next(keys if 2 * self._prefix_bytes > self._budget_bytes else iter(self._entries)))

    def _remove(self, key: object) -> None:
        value, size_bytes = self._entries.pop(key, (None, 0))
        self.size_bytes -= size_bytes
        self._prefix_bytes -= size_bytes if isinstance(value, Prefix) else 0


def prefix_keys(prompt: Prompt, lengths: Iterable[int]) -> dict[int, bytes]:
    """For each length, a hash of that many tokens and of the pictures that start within them."""
    text, pictures = hashlib.sha256(), hashlib.sha256()
    unhashed = list(reversed(prompt.pictures))
    keys, done = {}, 0
    for length in sorted(set(lengths)):
        text.update(prompt.tokens[done:length].tobytes())
        while unhashed and unhashed[-1].starts[0] < length:
            picture = unhashed.pop()
            pictures.update(repr((picture.cache_key, picture.views)).encode())
        keys[length], done = text.digest() + pictures.digest(), length
    return keys
