"""The decoder graph that our converter writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Integers
from ..families.base import Family
from ..runtime import Binding, Port, Session
from .base import Feed, Mark, Reading
from .files import Embeddings, Geometry
from .pool import Pool, SlotState
from .wiring import MIN_QUERIES, Row, Wiring, tree_bias, wire

ROUTINE_TOKENS = 8
LENGTH_STEP = 64  # The length that attention is told rises in such steps, so that one call serves for many tokens.
KEPT_CALLS = 16


@dataclass(frozen=True, slots=True)
class _Call:
    """The graph's inputs and outputs for one shape of step. They are written in place."""

    slots: range
    wiring: Wiring
    logit_starts: list[int]
    inputs: dict[str, NDArray[Any]]
    hidden: Floats
    recurrent: Floats
    run: Binding


class ConvertedDecoder:
    chunk_tokens = 320
    max_batch = 16

    def __init__(self, session: Session, family: Family, folder: Path) -> None:
        self._session = session
        self._family = family
        geometry = Geometry.read(folder)
        self._memory, self._tail_reach = geometry.convolution_memory, geometry.tail_reach
        self._frequencies = np.array(geometry.rotary_frequencies, np.float32)
        self._rotary = np.zeros((2, 0, len(self._frequencies)), np.float32)
        self._embeddings = Embeddings(folder, family)
        heads, head_size = geometry.key_value_heads, 2 * len(self._frequencies)
        self._buffer_names = [(f"past.{n}", f"present.{n}") for n in range(2 * geometry.attention_layers)]
        blank = np.zeros((geometry.convolution_layers, self._memory, family.width), np.float32)
        self._pool = Pool(len(self._buffer_names), heads, head_size, blank)
        self._head_is_sound = False
        self._convolutions = len(blank)
        self._cheap_tokens: int = geometry.cheap_tokens
        self.bytes_per_token = len(self._buffer_names) * heads * head_size * 4
        self._skims = "skimmed_logits" in session.outputs
        self._outputs = [
            "logits",
            *(["skimmed_logits"] if self._skims else []),
            "hidden",
            *(["next_recurrent"] if self._memory else []),
        ]
        self._check_signature(Port("float32", (None, heads, None, head_size)))

    @property
    def spare_tokens(self) -> int:
        return self._cheap_tokens // max(len(self._pool.states), 1) - 1

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        return self._embeddings.rows(tokens)

    def new_state(self, expected_tokens: int) -> SlotState:
        return self._pool.take(expected_tokens)

    def step(self, feeds: Sequence[Feed[SlotState]]) -> list[Reading]:
        call = self._call(feeds)
        inputs, states = call.inputs, self._pool.states
        for row, slot in enumerate(call.slots):
            past = states[slot].length if slot in states else 0
            np.add(call.wiring.depths[row], past, out=inputs["positions"][row])
            inputs["last_positions"][row] = max(past + call.wiring.queries[row] - 1, 0)
        np.concatenate([feed.embeddings for feed in feeds], out=inputs["embeddings"])
        if self._memory:
            np.concatenate([feed.state.recurrent for feed in feeds], axis=1, out=inputs["recurrent"])
        logits = np.empty((len(call.hidden), self._family.vocabulary_size), np.float32)
        heads = [logits[: len(inputs["exact"])], logits[len(inputs["exact"]) :]] if self._skims else [logits]
        call.run(inputs, [*heads, call.hidden, *([call.recurrent] if self._memory else [])])
        # Logits are slow to scan. Once the head has proved sound, a fault can only come through the hidden states.
        if not self._head_is_sound or not math.isfinite(np.vdot(call.hidden, call.hidden)):
            self._session.checked("logits", logits, logits.shape)
            self._head_is_sound = self._head_is_sound or bool(logits.size)

        readings, read, kept = [], 0, 0
        for feed, start in zip(feeds, call.logit_starts, strict=True):
            rows = slice(read, read := read + len(feed.read))
            window = call.recurrent[:, kept : (kept := kept + self._memory + feed.guesses)].copy()
            end = feed.state.length + len(feed.embeddings) - feed.guesses
            *marks, last = (Mark(end + n, window[:, n : n + self._memory]) for n in range(feed.guesses + 1))
            if feed.parents is None:
                feed.state.rewind(last)
            hidden = call.hidden[rows].copy() if feed.wants_hidden else None
            readings.append(Reading(logits[start : start + len(feed.read)], hidden, marks))
        return readings

    def _call(self, feeds: Sequence[Feed[SlotState]]) -> _Call:
        """Short steps come in the same few shapes again and again, so theirs are kept, already bound."""
        used = [feed.state.slot for feed in feeds]
        slots = range(min(used), max(used) + 1)
        rows = tuple(
            Row(
                feed.state.slot - slots.start,
                len(feed.embeddings),
                tuple(feed.read),
                _tuple(feed.parents),
                feed.guesses,
                feed.skim and self._skims,
            )
            for feed in feeds
        )
        columns, states = max(MIN_QUERIES, *(row.tokens for row in rows)), self._pool.states
        total = max(states[slot].length for slot in slots if slot in states) + columns
        is_routine = columns <= ROUTINE_TOKENS and rows[0].parents is None
        total += -total % LENGTH_STEP if is_routine else 0
        self._pool.reserve(total)
        calls, key = self._pool.bound, (rows, slots, total)
        if (call := calls.get(key)) is None:
            call = self._new_call(rows, slots, total)
            if len(calls) >= KEPT_CALLS:
                del calls[next(iter(calls))]
            if is_routine:
                calls[key] = call
        return call

    def _new_call(self, rows: Sequence[Row], slots: range, total: int) -> _Call:
        wiring, width, parents = (
            wire(rows, len(slots), self._memory, self._tail_reach),
            self._family.width,
            rows[0].parents,
        )
        assert len(rows) == 1 or all(row.parents is None for row in rows), "a tree is fed alone"
        columns = wiring.depths.shape[1]
        bias = tree_bias(parents, total - columns, columns) if parents else np.zeros((1, 1, columns, total), np.float32)
        cosines, sines = self._rotary_tables()
        inputs: dict[str, NDArray[Any]] = {
            **wiring.inputs,
            "embeddings": np.empty((len(wiring.inputs["cells"]), width), np.float32),
            "positions": np.empty_like(wiring.depths),
            "bias": bias,
            "query_counts": wiring.queries.astype(np.int32),
            "last_positions": np.empty(len(slots), np.int32),
            "total_length": np.array(total, np.int32),
            "cosines": cosines,
            "sines": sines,
        }
        if self._memory:
            inputs["recurrent"] = np.empty((self._convolutions, len(rows) * self._memory, width), np.float32)
        is_skimmed = np.repeat([row.skim for row in rows], [len(row.read) for row in rows])
        if self._skims:
            inputs |= {"exact": np.flatnonzero(~is_skimmed), "skimmed": np.flatnonzero(is_skimmed)}
        order = sorted(range(len(rows)), key=lambda number: rows[number].skim)  # Exact logits come first.
        starts = dict(zip(order, accumulate((len(rows[number].read) for number in order), initial=0), strict=False))
        buffers = dict(zip(self._buffer_names, self._pool.buffers[:, slots.start : slots.stop], strict=True))
        return _Call(
            slots,
            wiring,
            [starts[number] for number in range(len(rows))],
            inputs,
            np.empty((len(wiring.inputs["read"]), width), np.float32),
            np.empty((self._convolutions, len(wiring.inputs.get("kept", ())), width), np.float32),
            self._session.bind_in_place(buffers, self._outputs),
        )

    def _rotary_tables(self) -> Floats:
        capacity = self._pool.buffers.shape[3]
        if self._rotary.shape[1] < capacity:
            angles = np.arange(capacity, dtype=np.float32)[:, None] * self._frequencies
            self._rotary = np.stack([np.cos(angles), np.sin(angles)])
        return self._rotary

    def _check_signature(self, buffer: Port) -> None:
        width, vocabulary = self._family.width, self._family.vocabulary_size
        ranks = {"grid": 2, "cells": 1, "tail": 1, "read": 1, "positions": 2}
        ranks |= {"earlier": 2, "kept": 1, "tail_earlier": 2, "tail_kept": 1} if self._memory else {}
        ranks |= {"exact": 1, "skimmed": 1} if self._skims else {}
        inputs = {name: Port("int64", (None,) * rank) for name, rank in ranks.items()}
        inputs |= dict.fromkeys(("query_counts", "last_positions"), Port("int32", (None,)))
        inputs |= dict.fromkeys(("cosines", "sines"), Port("float32", (None, len(self._frequencies))))
        inputs |= {source: buffer for source, _ in self._buffer_names}
        inputs |= {"recurrent": Port("float32", (None, None, width))} if self._memory else {}
        inputs["embeddings"] = Port("float32", (None, width))
        inputs["bias"] = Port("float32", (1, 1, None, None))
        inputs["total_length"] = Port("int32", ())
        outputs = {"logits": Port("float32", (None, vocabulary)), "hidden": Port("float32", (None, width))}
        self._session.require(inputs, outputs)


def _tuple(values: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if values is None else tuple(values)
