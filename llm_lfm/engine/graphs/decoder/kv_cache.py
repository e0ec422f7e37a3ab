"""The key and value buffers that the graph updates in place, with a slot for each running sequence."""

import math
import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from ...arrays import Floats
from .base import RewindPoint, Span

KEPT_WHEN_IDLE_BYTES = 128 * 2**20
COMMITS_UNUSED_PAGES = sys.platform == "win32"  # Windows counts all of a map against its memory, written or not.


class KvCache:
    """`buffers` is [keys and values of each layer, slots, heads, capacity, head size]. Growing replaces it.

    `bindings` caches objects that point into the buffers, so it is emptied whenever they are replaced.
    """

    def __init__(self, tensors: int, heads: int, head_size: int, blank_recurrent: Floats) -> None:
        self._empty = np.zeros((tensors, 0, heads, 0, head_size), np.float32)
        self._blank_recurrent = blank_recurrent
        self.buffers: Floats = self._empty
        self.bindings: dict[Any, Any] = {}
        self.states: dict[int, SlotState] = {}

    def acquire(self, expected_tokens: int) -> "SlotState":
        slot = next(index for index in range(len(self.states) + 1) if index not in self.states)
        if not self.states and expected_tokens > self.buffers.shape[3]:
            self.buffers = self._empty  # Otherwise one long sequence would lengthen every slot of an earlier batch.
        self.reserve(expected_tokens, slot + 1)
        self.states[slot] = SlotState(self, slot, self._blank_recurrent)
        return self.states[slot]

    def release(self, state: "SlotState") -> None:
        if self.states.get(state.slot) is state:
            del self.states[state.slot]
        if not self.states and self.buffers.nbytes > KEPT_WHEN_IDLE_BYTES:
            self.buffers, self.bindings = self._empty, {}

    def reserve(self, tokens: int, slots: int = 1) -> None:
        tensors, old_slots, heads, capacity, head_size = self.buffers.shape
        if tokens <= capacity and slots <= old_slots:
            return
        if tokens > capacity:
            capacity = math.ceil(max(tokens, capacity * 3 // 2) / 256) * 256
        slots = old_slots if slots <= old_slots else max(slots, 2 * old_slots)
        grown = _lazy_zeros((tensors, slots, heads, capacity, head_size))
        for slot, state in self.states.items():
            grown[:, slot, :, : state.length] = self.buffers[:, slot, :, : state.length]
        self.buffers, self.bindings = grown, {}


class SlotState:
    def __init__(self, kv_cache: KvCache, slot: int, recurrent: Floats) -> None:
        self._kv_cache = kv_cache
        self.slot = slot
        self.length = 0
        self.recurrent = recurrent  # [convolution layers, last inputs, width]. It is replaced, never changed in place.

    def rewind_point(self) -> RewindPoint:
        return RewindPoint(self.length, self.recurrent)

    def rewind(self, rewind_point: RewindPoint) -> None:
        self.length, self.recurrent = rewind_point.length, rewind_point.recurrent

    def save(self, start: int) -> Span:
        attention = self._kv_cache.buffers[:, self.slot, :, start : self.length].copy()
        end = RewindPoint(self.length, self.recurrent.copy())
        return Span(attention, end, attention.nbytes + self.recurrent.nbytes)

    def append(self, span: Span) -> None:
        self._kv_cache.reserve(span.end.length)
        self._kv_cache.buffers[:, self.slot, :, self.length : span.end.length] = span.attention
        self.rewind(span.end)

    def close(self) -> None:
        self._kv_cache.release(self)


def _lazy_zeros(shape: tuple[int, ...]) -> Floats:
    """Return zeros that use memory only once written. numpy would ask for huge pages, and so commit them all."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        pages = mmap.mmap(-1, 4 * int(np.prod(shape)), **private)
    except OSError as error:
        raise MemoryError from error
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with suppress(OSError):
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)
