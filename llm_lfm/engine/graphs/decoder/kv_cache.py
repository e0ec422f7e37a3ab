"""The key and value buffers that the graph updates in place, with a slot for each running sequence."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from ...arrays import Floats
from .base import RewindPoint, Span

KEPT_WHEN_IDLE_BYTES = 128 * 2**20


class KvCache:
    """`buffers` is [keys and values of each layer, slots, heads, capacity, head size]. Growing replaces it.

    `bound` holds whatever points into the buffers, and is emptied when they go.
    """

    def __init__(self, tensors: int, heads: int, head_size: int, blank_recurrent: Floats) -> None:
        self._none = np.zeros((tensors, 0, heads, 0, head_size), np.float32)
        self._blank_recurrent = blank_recurrent
        self.buffers: Floats = self._none
        self.bound: dict[Any, Any] = {}
        self.states: dict[int, SlotState] = {}

    def take(self, expected_tokens: int) -> "SlotState":
        slot = next(index for index in range(len(self.states) + 1) if index not in self.states)
        self.reserve(expected_tokens, slot + 1)
        self.states[slot] = SlotState(self, slot, self._blank_recurrent)
        return self.states[slot]

    def give_back(self, state: "SlotState") -> None:
        if self.states.get(state.slot) is state:
            del self.states[state.slot]
        if not self.states and self.buffers.nbytes > KEPT_WHEN_IDLE_BYTES:
            self.buffers, self.bound = self._none, {}

    def reserve(self, tokens: int, slots: int = 1) -> None:
        tensors, had_slots, heads, capacity, head_size = self.buffers.shape
        if tokens <= capacity and slots <= had_slots:
            return
        if tokens > capacity:
            capacity = -(-max(tokens, capacity * 3 // 2) // 256) * 256
        shape = (tensors, had_slots if slots <= had_slots else max(slots, 2 * had_slots), heads, capacity, head_size)
        grown = _untouched(shape)
        for slot, state in self.states.items():
            grown[:, slot, :, : state.length] = self.buffers[:, slot, :, : state.length]
        self.buffers, self.bound = grown, {}


class SlotState:
    def __init__(self, pool: KvCache, slot: int, recurrent: Floats) -> None:
        self._kv_cache = pool
        self.slot = slot
        self.length = 0
        self.recurrent = recurrent  # [convolution layers, last inputs, width]; replaced, never changed in place.

    def mark(self) -> RewindPoint:
        return RewindPoint(self.length, self.recurrent)

    def rewind(self, mark: RewindPoint) -> None:
        self.length, self.recurrent = mark.length, mark.recurrent

    def save(self, start: int) -> Span:
        attention = self._kv_cache.buffers[:, self.slot, :, start : self.length].copy()
        return Span(
            attention, RewindPoint(self.length, self.recurrent.copy()), attention.nbytes + self.recurrent.nbytes
        )

    def append(self, span: Span) -> None:
        self._kv_cache.reserve(span.end.length)
        self._kv_cache.buffers[:, self.slot, :, self.length : span.end.length] = span.attention
        self.rewind(span.end)

    def close(self) -> None:
        self._kv_cache.give_back(self)


def _untouched(shape: tuple[int, ...]) -> Floats:
    """Zeros that cost memory only where they are written. numpy would ask for huge pages, and commit them all."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        pages = mmap.mmap(-1, 4 * int(np.prod(shape)), **private)
    except OSError as error:
        raise MemoryError from error
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with suppress(OSError):
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)
