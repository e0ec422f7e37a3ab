"""Our decoder graph for GPUs and other devices: ordinary operators, and a state that stays on the device."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats, Integers
from ..families.base import Family
from ..runtime import Session
from .base import Feed, Reading
from .by_value import ValueState
from .files import Embeddings, Geometry
from .wiring import UNSEEN, Row, tree_bias, wire


class PortableDecoder:
    chunk_tokens = 512
    max_batch = 1
    spare_tokens = 0

    def __init__(self, session: Session, family: Family, folder: Path) -> None:
        self._session = session
        self._family = family
        self._geometry = geometry = Geometry.read(folder)
        self._embeddings = Embeddings(folder, family)
        self._frequencies = np.array(geometry.rotary_frequencies, np.float32)
        heads, head_size, tensors = geometry.key_value_heads, 2 * len(self._frequencies), 2 * geometry.attention_layers
        self._presents = {f"past.{number}": f"present.{number}" for number in range(tensors)}
        self._blank = dict.fromkeys(self._presents, np.zeros((heads, 0, head_size), np.float32))
        if geometry.convolution_memory:
            self._presents["recurrent"] = "next_recurrent"
            shape = (geometry.convolution_layers, geometry.convolution_memory, family.width)
            self._blank["recurrent"] = np.zeros(shape, np.float32)
        self.bytes_per_token = tensors * heads * head_size * 4

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        return self._embeddings.rows(tokens)

    def new_state(self, expected_tokens: int) -> ValueState:
        return ValueState(self._blank, self.bytes_per_token)

    def step(self, feeds: Sequence[Feed[ValueState]]) -> list[Reading]:
        [feed] = feeds
        state, count = feed.state, len(feed.embeddings)
        outputs = ["logits", *(["hidden"] if feed.wants_hidden else [])]
        inputs = {**self._inputs(feed), **state.tensors}
        (logits, *hidden), kept = self._session.run_keeping(outputs, list(self._presents.values()), inputs)
        logits = self._session.checked("logits", logits, (max(1, len(feed.read)), self._family.vocabulary_size))
        if feed.parents is None:
            state.tensors, state.length = dict(zip(self._presents, kept, strict=True)), state.length + count
        return [Reading(logits[: len(feed.read)], hidden[0][: len(feed.read)] if hidden else None)]

    def _inputs(self, feed: Feed[ValueState]) -> dict[str, Any]:
        geometry, past, count = self._geometry, feed.state.length, len(feed.embeddings)
        # Not every provider takes empty tensors, so one position is always read.
        row = Row(0, count, tuple(feed.read) or (count - 1,), tuple(feed.parents) if feed.parents else None)
        wiring = wire([row], 1, geometry.convolution_memory, geometry.tail_reach)
        if feed.parents:
            bias = tree_bias(feed.parents, past, count)[0, 0]
        else:
            bias = np.triu(np.full((count, past + count), UNSEEN, np.float32), past + 1)
        angles = (wiring.depths[0, :count, None] + past).astype(np.float32) * self._frequencies
        inputs: dict[str, Any] = {
            name: values for name, values in wiring.inputs.items() if name in self._session.inputs
        }
        return inputs | {
            "embeddings": feed.embeddings,
            "bias": bias,
            "cosines": np.tile(np.cos(angles), 2),
            "sines": np.concatenate([-np.sin(angles), np.sin(angles)], axis=1),
        }
