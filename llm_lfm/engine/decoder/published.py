"""Liquid's own ONNX export: state goes in and out by value, and every position gets logits."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfm_tasks import ModelError

from ..arrays import Floats, Integers
from ..families.base import Family
from ..runtime import Port, Session
from .base import Feed, Mark, Reading, Span

Tensors = dict[str, NDArray[Any]]
_ATTENTION = re.compile(r"past_key_values\.(\d+\.(?:key|value))")
_CONVOLUTION = re.compile(r"past_conv\.(\d+)")


class ValueState:
    def __init__(self, attention: Tensors, recurrent: Tensors) -> None:
        self.attention = attention  # Each [1, heads, positions, head size].
        self.recurrent = recurrent
        self.length = 0

    def mark(self) -> Mark:
        return Mark(self.length, self.recurrent)

    def rewind(self, mark: Mark) -> None:
        self.attention = {name: past[:, :, : mark.length] for name, past in self.attention.items()}
        self.length, self.recurrent = mark.length, mark.recurrent

    def save(self, start: int) -> Span:
        attention = np.concatenate([past[:, :, start:] for past in self.attention.values()])
        return Span(attention, self.mark(), attention.nbytes + sum(past.nbytes for past in self.recurrent.values()))

    def append(self, span: Span) -> None:
        pairs = zip(self.attention.items(), span.attention, strict=True)
        self.attention = {name: np.concatenate([past, more[None]], axis=2) for (name, past), more in pairs}
        self.rewind(span.end)

    def release(self) -> None:
        self.attention = self.recurrent = {}


class PublishedDecoder:
    chunk_tokens = 128  # Each token costs 256 KiB of logits.
    max_batch = 1  # The graph takes a row's length from the sum of its mask, so rows cannot be padded.
    spare_tokens = 0

    def __init__(self, session: Session, embedder: Session, family: Family) -> None:
        self._session = session
        self._embedder = embedder
        self._family = family
        self._presents: dict[str, str] = {}
        self._no_attention: Tensors = {}
        self._no_recurrent: Tensors = {}
        sequence = Port("float32", (None, None, family.width))
        inputs = {"inputs_embeds": sequence, "attention_mask": Port("int64", (None, None))}
        for name, port in session.inputs.items():
            if (found := _ATTENTION.fullmatch(name)) and len(port.shape) == 4 and port.shape[1] and port.shape[3]:
                inputs[name] = Port("float32", (None, None, None, None))
                self._presents[name] = f"present.{found[1]}"
                self._no_attention[name] = np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
            elif (found := _CONVOLUTION.fullmatch(name)) and len(port.shape) == 3 and port.shape[2]:
                inputs[name] = Port("float32", (None, family.width, None))
                self._presents[name] = f"present_conv.{found[1]}"
                self._no_recurrent[name] = np.zeros((1, family.width, port.shape[2]), np.float32)
        outputs = {present: inputs[past] for past, present in self._presents.items()}
        session.require(inputs, outputs | {"logits": Port("float32", (None, None, family.vocabulary_size))})
        embedder.require({"input_ids": Port("int64", (None, None))}, {"inputs_embeds": sequence})
        if not self._no_attention:
            raise ModelError(f"{session.path} has no past_key_values inputs. Export it with its cache.")
        self.bytes_per_token = sum(past.shape[1] * past.shape[3] * 4 for past in self._no_attention.values())

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        [rows] = self._embedder.run(["inputs_embeds"], {"input_ids": np.array([tokens], np.int64)})
        return self._embedder.checked("inputs_embeds", rows, (1, len(tokens), self._family.width)).reshape(
            len(tokens), -1
        )

    def new_state(self, expected_tokens: int) -> ValueState:
        return ValueState(self._no_attention, self._no_recurrent)

    def step(self, feeds: Sequence[Feed[ValueState]]) -> list[Reading]:
        [feed] = feeds
        if feed.wants_hidden:
            raise ModelError(f"{self._session.path.name} gives no hidden states. Use the converted model, lfm-vl.")
        logits = self._tree(feed, feed.parents) if feed.parents else self._run(feed.state, feed.embeddings)
        return [Reading(logits[list(feed.read)], None)]

    def _tree(self, feed: Feed[ValueState], parents: Sequence[int]) -> Floats:
        """The graph knows only straight lines, so each path from the root to a leaf is run in turn."""
        logits = np.empty((len(parents), self._family.vocabulary_size), np.float32)
        for leaf in set(range(len(parents))) - set(parents):
            path = [leaf]
            while parents[path[0]] >= 0:
                path.insert(0, parents[path[0]])
            branch = ValueState(feed.state.attention, feed.state.recurrent)
            branch.length = feed.state.length
            logits[path] = self._run(branch, feed.embeddings[path])
        return logits

    def _run(self, state: ValueState, embeddings: Floats) -> Floats:
        count, total = len(embeddings), state.length + len(embeddings)
        inputs: Tensors = {"inputs_embeds": embeddings[None], "attention_mask": np.ones((1, total), np.int64)}
        pasts = state.attention | state.recurrent
        logits, *presents = self._session.run(["logits", *self._presents.values()], inputs | pasts)
        logits = self._session.checked("logits", logits, (1, count, self._family.vocabulary_size))
        updated = dict(zip(self._presents, presents, strict=True))
        for name, past in pasts.items():
            shape = (*past.shape[:2], total, past.shape[3]) if name in state.attention else past.shape
            if updated[name].shape != shape:
                self._session.checked(self._presents[name], updated[name], shape)
        state.attention = {name: updated[name] for name in state.attention}
        state.recurrent = {name: updated[name] for name in state.recurrent}
        state.length = total
        return logits.reshape(count, -1)
