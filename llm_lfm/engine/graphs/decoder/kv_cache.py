"""The key and value buffers that the graph updates in place, with a slot for each running sequence."""

import math
import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from ...arrays import Floats, Integers
from .base import RewindPoint, Span
from .files import DecoderConfig

KEPT_WHEN_IDLE_BYTES = 128 * 2**20
COMMITS_UNUSED_PAGES = sys.platform == "win32"  # Windows counts all of a map against its memory, written or not.


class KvCache:
    """`buffers` is [keys and values of each layer, slots, heads, capacity, head size]. Growing replaces it.

    `bindings` caches objects that point into the buffers, so it is emptied whenever they are replaced.
    """

    def __init__(self, config: DecoderConfig, blank_recurrent: Floats) -> None:
        tensors = np.arange(2 * config.attention_layers)
        self._empty = np.zeros((len(tensors), 0, config.key_value_heads, 0, config.head_size), np.float32)
        self._blank_recurrent = blank_recurrent
        is_sliding = np.isin(tensors // 2, config.sliding_layers)
        # The tensors of each kind of layer, and how many earlier tokens the next token can see in them.
        self.reaches = [(tensors[~is_sliding], sys.maxsize), (tensors[is_sliding], config.window_tokens - 1)]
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

    def span_bytes(self, start: int) -> int:
        slot = self._kv_cache.buffers[0, self.slot]
        attention = sum(len(tensors) * slot[:, positions].nbytes for tensors, positions in self._visible(start))
        return attention + self.recurrent.nbytes

    def save(self, start: int) -> Span:
        slot = self._kv_cache.buffers[:, self.slot]
        attention = [slot[tensors, :, positions] for tensors, positions in self._visible(start)]
        return Span(attention, RewindPoint(self.length, self.recurrent.copy()), self.span_bytes(start))

    def append(self, span: Span) -> None:
        self._kv_cache.reserve(span.end.length)
        slot, start = self._kv_cache.buffers[:, self.slot], self.length
        self.rewind(span.end)
        for (tensors, positions), saved in zip(self._visible(start), span.attention, strict=True):
            slot[tensors, :, start : positions.start] = 0  # They are masked, but a mask cannot hide a stale NaN.
            slot[tensors, :, positions] = saved

    def close(self) -> None:
        self._kv_cache.release(self)

    def _visible(self, start: int) -> list[tuple[Integers, slice]]:
        """For each kind of layer, its tensors and the positions from `start` on that a later token can still see."""
        reaches = self._kv_cache.reaches
        return [(tensors, slice(max(start, self.length - reach), self.length)) for tensors, reach in reaches]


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
