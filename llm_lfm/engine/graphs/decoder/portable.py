"""Run our decoder graph for GPUs and other devices. It uses standard operators, and its state stays on the device."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Floats, Integers
from ...families.base import Family
from ..runtime import Session
from .base import StepInput, StepOutput
from .files import SLIDING_PREFIX, DecoderConfig, Embeddings
from .indices import MASKED, InputShape, step_indices, tree_bias, window_bias
from .tensor_state import TensorState


class PortableDecoder:
    chunk_tokens = 512
    max_batch = 1
    max_guesses = 0

    def __init__(self, session: Session, family: Family, folder: Path, config: DecoderConfig) -> None:
        self._session = session
        self._family = family
        self._config = config
        self._embeddings = Embeddings(folder, family)
        self._frequencies = config.frequencies
        heads, head_size, tensors = config.key_value_heads, config.head_size, 2 * config.attention_layers
        self._presents = {f"past.{number}": f"present.{number}" for number in range(tensors)}
        self._blank = dict.fromkeys(self._presents, np.zeros((heads, 0, head_size), np.float32))
        if config.convolution_memory:
            self._presents["recurrent"] = "next_recurrent"
            shape = (config.convolution_layers, config.convolution_memory, family.width)
            self._blank["recurrent"] = np.zeros(shape, np.float32)
        self.bytes_per_token = tensors * heads * head_size * 4

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        return self._embeddings.rows(tokens)

    def new_state(self, expected_tokens: int) -> TensorState:
        return TensorState(self._blank, self.bytes_per_token)

    def step(self, batch: Sequence[StepInput[TensorState]]) -> list[StepOutput]:
        [item] = batch
        state, count = item.state, len(item.embeddings)
        outputs = ["logits", "hidden"] if item.wants_hidden else ["logits"]
        inputs = {**self._inputs(item), **state.tensors}
        (logits, *hidden), presents = self._session.run_with_state(outputs, list(self._presents.values()), inputs)
        logits = self._session.checked("logits", logits, (max(1, len(item.read)), self._family.vocabulary_size))
        if item.parents is None:
            state.tensors = dict(zip(self._presents, presents, strict=True))
            state.length += count
        return [StepOutput(logits[: len(item.read)], hidden[0][: len(item.read)] if hidden else None)]

    def _inputs(self, item: StepInput[TensorState]) -> dict[str, Any]:
        config, past, count = self._config, item.state.length, len(item.embeddings)
        # Some devices refuse empty tensors, so at least one position is always read.
        row = InputShape(0, count, tuple(item.read) or (count - 1,), tuple(item.parents) if item.parents else None)
        indices = step_indices([row], 1, config.convolution_memory, config.tail_reach)
        if item.parents:
            bias = tree_bias(item.parents, past, count)[0, 0]
        else:
            bias = np.triu(np.full((count, past + count), MASKED, np.float32), past + 1)
        positions = indices.depths[0, :count] + past
        inputs: dict[str, Any] = {"embeddings": item.embeddings, "bias": bias}
        inputs |= {name: values for name, values in indices.inputs.items() if name in self._session.inputs}
        if window := config.window_tokens:
            inputs[f"{SLIDING_PREFIX}bias"] = window_bias(bias, positions, window, is_tree=bool(item.parents))
        for prefix, frequencies in self._frequencies.items():
            angles = positions[:, None].astype(np.float32) * frequencies
            inputs[f"{prefix}cosines"] = np.tile(np.cos(angles), 2)
            inputs[f"{prefix}sines"] = np.concatenate([-np.sin(angles), np.sin(angles)], axis=1)
        return inputs
