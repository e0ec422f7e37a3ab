"""The decoder graph that our converter writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfm_tasks import ModelError

from ..arrays import Floats, Integers
from ..families.base import Family
from ..runtime import Binding, Port, Session
from ..settings import read_json
from .base import Feed, Reading
from .pool import Pool, SlotState
from .wiring import Row, tree_bias, wire

GEOMETRY_FILE = "decoder.json"
EMBEDDINGS_FILE = "embeddings.npy"


class ConvertedDecoder:
    chunk_tokens = 320
    max_batch = 16

    def __init__(self, session: Session, family: Family, folder: Path) -> None:
        self._session = session
        self._family = family
        geometry = read_json(folder / GEOMETRY_FILE)
        self._memory: int = geometry["convolution_memory"]
        self._tail_reach: int = self._memory * geometry["tail_convolutions"]
        self._frequencies = np.array(geometry["rotary_frequencies"], np.float32)
        self._rotary = np.zeros((2, 0, len(self._frequencies)), np.float32)
        self._table = np.load(folder / EMBEDDINGS_FILE, mmap_mode="r").view(np.ndarray)
        heads, head_size = geometry["key_value_heads"], 2 * len(self._frequencies)
        self._buffer_names = [(f"past.{n}", f"present.{n}") for n in range(2 * geometry["attention_layers"])]
        blank = np.zeros((geometry["convolution_layers"], self._memory, family.width), np.float32)
        self._pool = Pool(len(self._buffer_names), heads, head_size, blank)
        self._bindings: dict[tuple[int, int], Binding] = {}
        self._bound_buffers = self._pool.buffers
        self.bytes_per_token = len(self._buffer_names) * heads * head_size * 4
        self._outputs = ["logits", "hidden", *(["next_recurrent"] if self._memory else [])]
        self._check_signature(Port("float32", (None, heads, None, head_size)))

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        rows = self._table.take(tokens, axis=0)
        if rows.dtype == np.uint16:  # bfloat16 is the upper half of a float32.
            return (rows.astype(np.uint32) << 16).view(np.float32)  # type: ignore[no-any-return]
        return rows.astype(np.float32, copy=False)  # type: ignore[no-any-return]

    def new_state(self, expected_tokens: int) -> SlotState:
        return self._pool.take(expected_tokens)

    def step(self, feeds: Sequence[Feed[SlotState]]) -> list[Reading]:
        slots = [feed.state.slot for feed in feeds]
        first, last = min(slots), max(slots)
        inputs = self._inputs(feeds, first, last)
        count = len(inputs["read"])
        logits = np.empty((count, self._family.vocabulary_size), np.float32)
        hidden = np.empty((count, self._family.width), np.float32)
        results = [logits, hidden, *([np.empty_like(inputs["recurrent"])] if self._memory else [])]
        self._binding(first, last)(inputs, results)
        self._session.checked("logits", logits, logits.shape)
        readings, start = [], 0
        for number, feed in enumerate(feeds):
            readings.append(Reading(logits[start : start + len(feed.read)], hidden[start : start + len(feed.read)]))
            start += len(feed.read)
            if feed.parents is None:
                feed.state.length += len(feed.embeddings)
                if self._memory:
                    feed.state.recurrent = results[2][:, number * self._memory : (number + 1) * self._memory]
        return readings

    def _inputs(self, feeds: Sequence[Feed[SlotState]], first: int, last: int) -> dict[str, NDArray[Any]]:
        rows = tuple(
            Row(feed.state.slot - first, len(feed.embeddings), tuple(feed.read), _tuple(feed.parents)) for feed in feeds
        )
        wiring = wire(rows, last - first + 1, self._memory, self._tail_reach)
        states = self._pool.states
        pasts = np.array([states[slot].length if slot in states else 0 for slot in range(first, last + 1)])
        columns = wiring.depths.shape[1]
        total = int(pasts.max()) + columns
        self._pool.reserve(total)
        cosines, sines = self._rotary_tables()
        parents = feeds[0].parents
        assert len(feeds) == 1 or all(feed.parents is None for feed in feeds), "a tree is fed alone"
        bias = tree_bias(parents, total - columns, columns) if parents else np.zeros((1, 1, columns, total), np.float32)
        inputs: dict[str, NDArray[Any]] = {
            **wiring.inputs,
            "embeddings": np.concatenate([feed.embeddings for feed in feeds]),
            "positions": wiring.depths + pasts[:, None],
            "bias": bias,
            "query_counts": wiring.queries.astype(np.int32),
            "last_positions": np.maximum(pasts + wiring.queries - 1, 0).astype(np.int32),
            "total_length": np.array(total, np.int32),
            "cosines": cosines,
            "sines": sines,
        }
        if self._memory:
            inputs["recurrent"] = np.concatenate([feed.state.recurrent for feed in feeds], axis=1)
        return inputs

    def _rotary_tables(self) -> Floats:
        capacity = self._pool.buffers.shape[3]
        if self._rotary.shape[1] < capacity:
            angles = np.arange(capacity, dtype=np.float32)[:, None] * self._frequencies
            self._rotary = np.stack([np.cos(angles), np.sin(angles)])
        return self._rotary

    def _binding(self, first: int, last: int) -> Binding:
        if self._bound_buffers is not self._pool.buffers:
            self._bindings, self._bound_buffers = {}, self._pool.buffers
        if (first, last) not in self._bindings:
            buffers = dict(zip(self._buffer_names, self._pool.buffers[:, first : last + 1], strict=True))
            self._bindings[first, last] = self._session.bind_in_place(buffers, self._outputs)
        return self._bindings[first, last]

    def _check_signature(self, buffer: Port) -> None:
        width, vocabulary = self._family.width, self._family.vocabulary_size
        ranks = {"grid": 2, "cells": 1, "tail": 1, "read": 1, "positions": 2}
        ranks |= {"earlier": 2, "kept": 1, "tail_earlier": 2, "tail_kept": 1} if self._memory else {}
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
        if self._table.shape != (vocabulary, width):
            raise ModelError(f"{EMBEDDINGS_FILE} has shape {self._table.shape}, which config.json does not describe.")


def _tuple(values: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if values is None else tuple(values)
