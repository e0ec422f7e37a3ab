"""Run the decoder graph that our converter writes for the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Integers
from ...families.base import Family
from ..runtime import Binding, Session, TensorSpec
from .base import RewindPoint, StepInput, StepOutput
from .files import SLIDING_PREFIX, DecoderConfig, Embeddings
from .indices import InputShape, StepIndices, padded_queries, step_indices, tree_bias, window_bias
from .kv_cache import KvCache, SlotState

SHORT_STEP_TOKENS = 8
LENGTH_MULTIPLE = 64  # Short steps round their total length up to a multiple of this, so that they can reuse a `_Call`.
CACHED_CALLS = 16
CACHED_RECURRENT_BYTES = 32 * 2**20  # Fewer calls are cached if their copies of the convolutions' state exceed this.


@dataclass(frozen=True, slots=True)
class _Call:
    """The graph's input and output arrays for one shape of step. Each such step overwrites them."""

    slots: range
    indices: StepIndices
    logit_starts: list[int]  # Each input's first row of logits.
    inputs: dict[str, NDArray[Any]]
    hidden: Floats
    recurrent: Floats
    run: Binding


class ConvertedDecoder:
    chunk_tokens = 320
    max_batch = 16

    def __init__(self, session: Session, family: Family, folder: Path, config: DecoderConfig) -> None:
        self._session = session
        self._family = family
        self._history, self._tail_reach = config.convolution_memory, config.tail_reach
        self._frequencies, self._window_tokens = config.frequencies, config.window_tokens
        self._rotary: dict[str, Floats] = {}
        self._embeddings = Embeddings(folder, family)
        heads, head_size = config.key_value_heads, config.head_size
        self._buffer_names = [(f"past.{n}", f"present.{n}") for n in range(2 * config.attention_layers)]
        blank = np.zeros((config.convolution_layers, self._history, family.width), np.float32)
        self._kv_cache = KvCache(config, blank)
        self._has_checked_logits = False
        self._convolutions = len(blank)
        self._cheap_tokens = config.cheap_tokens
        self.bytes_per_token = len(self._buffer_names) * heads * head_size * 4
        # With two output layers, the input "exact" lists the rows for the 8-bit one and "skimmed" for the 4-bit one.
        self._has_two_heads = "skimmed_logits" in session.outputs
        self._outputs = ["logits", "skimmed_logits", "hidden"] if self._has_two_heads else ["logits", "hidden"]
        self._outputs += ["next_recurrent"] if self._history else []
        self._check_signature(TensorSpec("float32", (None, heads, None, head_size)))

    @property
    def max_guesses(self) -> int:
        return self._cheap_tokens // max(len(self._kv_cache.states), 1) - 1

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        return self._embeddings.rows(tokens)

    def new_state(self, expected_tokens: int) -> SlotState:
        return self._kv_cache.acquire(expected_tokens)

    def step(self, batch: Sequence[StepInput[SlotState]]) -> list[StepOutput]:
        call = self._call(batch)
        inputs, states = call.inputs, self._kv_cache.states
        for row, slot in enumerate(call.slots):
            past = states[slot].length if slot in states else 0
            np.add(call.indices.depths[row], past, out=inputs["positions"][row])
            inputs["last_positions"][row] = max(past + call.indices.queries[row] - 1, 0)
        if self._window_tokens:
            positions, is_tree = inputs["positions"][:, None], bool(batch[0].parents)
            inputs[f"{SLIDING_PREFIX}bias"] = window_bias(
                inputs["bias"], positions, self._window_tokens, is_tree=is_tree
            )
        np.concatenate([item.embeddings for item in batch], out=inputs["embeddings"])
        if self._history:
            np.concatenate([item.state.recurrent for item in batch], axis=1, out=inputs["recurrent"])
        logits = np.empty((len(call.hidden), self._family.vocabulary_size), np.float32)
        heads = [logits[: len(inputs["exact"])], logits[len(inputs["exact"]) :]] if self._has_two_heads else [logits]
        call.run(inputs, [*heads, call.hidden, *([call.recurrent] if self._history else [])])
        # Checking logits for NaN is slow. Once they have passed, it is enough to check the hidden states.
        if not self._has_checked_logits or not math.isfinite(np.vdot(call.hidden, call.hidden)):
            self._session.checked("logits", logits, logits.shape)
            self._has_checked_logits |= logits.size > 0

        outputs, read, kept = [], 0, 0
        for item, start in zip(batch, call.logit_starts, strict=True):
            window = call.recurrent[:, kept : kept + self._history + item.guesses].copy()
            end = item.state.length + len(item.embeddings) - item.guesses
            *rewind_points, last = (
                RewindPoint(end + n, window[:, n : n + self._history]) for n in range(item.guesses + 1)
            )
            if item.parents is None:
                item.state.rewind(last)
            hidden = call.hidden[read : read + len(item.read)].copy() if item.wants_hidden else None
            outputs.append(StepOutput(logits[start : start + len(item.read)], hidden, rewind_points))
            read += len(item.read)
            kept += self._history + item.guesses
        return outputs

    def _call(self, batch: Sequence[StepInput[SlotState]]) -> _Call:
        """Return the call for this batch. Calls for short steps are cached, because the same few shapes recur."""
        used = [item.state.slot for item in batch]
        slots = range(min(used), max(used) + 1)
        rows = tuple(
            InputShape(
                item.state.slot - slots.start,
                len(item.embeddings),
                tuple(item.read),
                None if item.parents is None else tuple(item.parents),
                item.guesses,
                item.top_logits_only and self._has_two_heads,
            )
            for item in batch
        )
        columns, states = padded_queries(max(row.tokens for row in rows)), self._kv_cache.states
        total = max(states[slot].length for slot in slots if slot in states) + columns
        is_short = columns <= SHORT_STEP_TOKENS and rows[0].parents is None
        total += -total % LENGTH_MULTIPLE if is_short else 0
        self._kv_cache.reserve(total)
        calls, key = self._kv_cache.bindings, (rows, slots, total)
        if (call := calls.get(key)) is None:
            call = self._new_call(rows, slots, total)
            if is_short:
                calls[key] = call
            while len(calls) > CACHED_CALLS or sum(c.recurrent.nbytes for c in calls.values()) > CACHED_RECURRENT_BYTES:
                del calls[next(iter(calls))]
        return call

    def _new_call(self, rows: Sequence[InputShape], slots: range, total: int) -> _Call:
        indices = step_indices(rows, len(slots), self._history, self._tail_reach)
        width, parents = self._family.width, rows[0].parents
        assert len(rows) == 1 or all(row.parents is None for row in rows), "a tree is fed alone"
        columns = indices.depths.shape[1]
        bias = tree_bias(parents, total - columns, columns) if parents else np.zeros((1, 1, columns, total), np.float32)
        inputs: dict[str, NDArray[Any]] = {
            **indices.inputs,
            "embeddings": np.empty((len(indices.inputs["cells"]), width), np.float32),
            "positions": np.empty_like(indices.depths),
            "bias": bias,
            "query_counts": indices.queries.astype(np.int32),
            "last_positions": np.empty(len(slots), np.int32),
            "total_length": np.array(total, np.int32),
            **self._rotary_tables(),
        }
        if self._history:
            inputs["recurrent"] = np.empty((self._convolutions, len(rows) * self._history, width), np.float32)
        if self._has_two_heads:
            uses_int4 = np.repeat([row.top_logits_only for row in rows], [len(row.read) for row in rows])
            inputs |= {"exact": np.flatnonzero(~uses_int4), "skimmed": np.flatnonzero(uses_int4)}
        order = sorted(range(len(rows)), key=lambda number: rows[number].top_logits_only)  # Exact logits come first.
        starts = dict(zip(order, accumulate((len(rows[number].read) for number in order), initial=0), strict=False))
        buffers = dict(zip(self._buffer_names, self._kv_cache.buffers[:, slots.start : slots.stop], strict=True))
        return _Call(
            slots=slots,
            indices=indices,
            logit_starts=[starts[number] for number in range(len(rows))],
            inputs=inputs,
            hidden=np.empty((len(indices.inputs["read"]), width), np.float32),
            recurrent=np.empty((self._convolutions, len(indices.inputs.get("kept", ())), width), np.float32),
            run=self._session.bind_in_place(buffers, self._outputs),
        )

    def _rotary_tables(self) -> dict[str, Floats]:
        capacity = self._kv_cache.buffers.shape[3]
        if len(self._rotary.get("cosines", ())) < capacity:
            positions = np.arange(capacity, dtype=np.float32)[:, None]
            self._rotary = {
                prefix + name: function(positions * frequencies)
                for prefix, frequencies in self._frequencies.items()
                for name, function in (("cosines", np.cos), ("sines", np.sin))
            }
        return self._rotary

    def _check_signature(self, buffer: TensorSpec) -> None:
        width, vocabulary = self._family.width, self._family.vocabulary_size
        ranks = {"grid": 2, "cells": 1, "tail": 1, "read": 1, "positions": 2}
        ranks |= {"earlier": 2, "kept": 1, "tail_earlier": 2, "tail_kept": 1} if self._history else {}
        ranks |= {"exact": 1, "skimmed": 1} if self._has_two_heads else {}
        inputs = {name: TensorSpec("int64", (None,) * rank) for name, rank in ranks.items()}
        inputs |= dict.fromkeys(("query_counts", "last_positions"), TensorSpec("int32", (None,)))
        for prefix, frequencies in self._frequencies.items():
            table = TensorSpec("float32", (None, len(frequencies)))
            inputs |= {f"{prefix}cosines": table, f"{prefix}sines": table}
            inputs[f"{prefix}bias"] = TensorSpec("float32", (None if prefix else 1, 1, None, None))
        inputs |= {source: buffer for source, _ in self._buffer_names}
        inputs |= {"recurrent": TensorSpec("float32", (None, None, width))} if self._history else {}
        inputs["embeddings"] = TensorSpec("float32", (None, width))
        inputs["total_length"] = TensorSpec("int32", ())
        outputs = {"logits": TensorSpec("float32", (None, vocabulary)), "hidden": TensorSpec("float32", (None, width))}
        self._session.require(inputs, outputs)
