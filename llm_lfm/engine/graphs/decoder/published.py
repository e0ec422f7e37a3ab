"""Run decoders that others exported to ONNX. Their layouts differ, so inputs are found by name and cast as needed."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lfm_tasks import ModelError

from ...arrays import Floats, Integers
from ...families.base import Family
from ..runtime import Session, TensorSpec
from .base import StepInput, StepOutput
from .tensor_state import TensorState

_ATTENTION = re.compile(r"past_key_values\.(\d+\.(?:key|value))")
_CONVOLUTION = re.compile(r"past(_conv\.\d+|\.\d+\.conv)")
_OPTIONAL = {"position_ids": TensorSpec("int64", (None, None)), "num_logits_to_keep": TensorSpec("int64", ())}


class PublishedDecoder:
    max_batch = 1  # The graph takes a sequence's length from the sum of its mask, so sequences cannot be padded.
    max_guesses = 0

    def __init__(self, session: Session, embedder: Session | None, family: Family) -> None:
        self._session = session
        self._family = family
        self._embedder = None if "input_ids" in session.inputs else embedder
        # Without num_logits_to_keep the graph computes logits for every token, so chunks must be shorter.
        self.chunk_tokens = 320 if "num_logits_to_keep" in session.inputs else 128
        self._presents: dict[str, str] = {}
        self._blank: dict[str, Any] = {}
        self.bytes_per_token = 0
        ids, sequence = TensorSpec("int64", (None, None)), TensorSpec("float", (None, None, family.width))
        inputs = {"attention_mask": ids} | {name: spec for name, spec in _OPTIONAL.items() if name in session.inputs}
        inputs |= {"input_ids": ids} if "input_ids" in session.inputs else {"inputs_embeds": sequence}
        inputs |= self._find_state()
        outputs = {present: inputs[past] for past, present in self._presents.items()}
        session.require(inputs, outputs | {"logits": TensorSpec("float", (None, None, family.vocabulary_size))})
        path = session.path
        if self._embedder:
            embedder_inputs = {"input_ids": ids}
            if "image_features" in self._embedder.inputs:
                embedder_inputs["image_features"] = TensorSpec("float", (None, family.width))
            self._embedder.require(embedder_inputs, {"inputs_embeds": sequence})
        elif "input_ids" not in session.inputs:
            raise ModelError(f"{path} takes embeddings, and embed_tokens.onnx is not beside it. Fetch that too.")
        elif family.has_vision:
            raise ModelError(f"{path} takes token ids, so it has no place for pictures. Export it with embeddings.")
        if not self.bytes_per_token:
            raise ModelError(f"{path} has no past_key_values inputs. Export it with its cache.")

    def _find_state(self) -> dict[str, TensorSpec]:
        """Record a blank tensor and the matching output for each state input. Return the specs to require of them."""
        expected = {}
        for name, spec in self._session.inputs.items():
            if (found := _ATTENTION.fullmatch(name)) and len(spec.shape) == 4 and spec.shape[1]:
                expected[name] = TensorSpec("float", (None,) * 4)
                self._presents[name] = f"present.{found[1]}"
                heads, head_size = spec.shape[1], spec.shape[3] or self._family.head_size
                self._blank[name] = np.zeros((1, heads, 0, head_size), np.float32)
                self.bytes_per_token += heads * head_size * (2 if spec.dtype == "float16" else 4)
            elif (found := _CONVOLUTION.fullmatch(name)) and len(spec.shape) == 3 and spec.shape[2]:
                expected[name] = TensorSpec("float", (None, self._family.width, None))
                self._presents[name] = f"present{found[1]}"
                self._blank[name] = np.zeros((1, self._family.width, spec.shape[2]), np.float32)
        return expected

    def embed(self, tokens: Integers | Sequence[int]) -> Floats:
        ids = np.array([tokens], np.int64)
        if self._embedder is None:  # The graph looks up embeddings itself, so each row holds just the token's id.
            return ids.T.astype(np.float32)
        inputs: dict[str, Any] = {"input_ids": ids}
        if "image_features" in self._embedder.inputs:  # The engine inserts image features later, so none are given.
            ids[ids == self._family.image_token_id] = 0
            inputs["image_features"] = np.zeros((0, self._family.width), np.float32)
        [rows] = self._embedder.run(["inputs_embeds"], inputs)
        return self._embedder.checked("inputs_embeds", rows, (1, len(tokens), self._family.width))[0]  # type: ignore[no-any-return]

    def new_state(self, expected_tokens: int) -> TensorState:
        return TensorState(self._blank, self.bytes_per_token)

    def step(self, batch: Sequence[StepInput[TensorState]]) -> list[StepOutput]:
        [item] = batch
        if item.wants_hidden:
            raise ModelError(f"{self._session.path.name} gives no hidden states. Use the converted model, lfm-vl.")
        if item.parents:
            return [StepOutput(self._tree(item, item.parents)[list(item.read)], None)]
        first = min(item.read, default=len(item.embeddings) - 1)
        logits = self._run(item.state, item.embeddings, len(item.embeddings) - first)
        return [StepOutput(logits[[position - first for position in item.read]], None)]

    def _tree(self, item: StepInput[TensorState], parents: Sequence[int]) -> Floats:
        """The graph cannot attend over a tree, so run each path from the root to a leaf in turn."""
        logits = np.empty((len(parents), self._family.vocabulary_size), np.float32)
        for leaf in set(range(len(parents))) - set(parents):
            path = [leaf]
            while parents[path[0]] >= 0:
                path.insert(0, parents[path[0]])
            branch = self.new_state(0)
            branch.rewind(item.state.rewind_point())
            logits[path] = self._run(branch, item.embeddings[path], len(path))
        return logits

    def _run(self, state: TensorState, embeddings: Floats, last: int) -> Floats:
        """Advance the state, and return the logits of the `last` tokens."""
        total = state.length + len(embeddings)
        offered = {
            "inputs_embeds": embeddings[None],
            "input_ids": embeddings[None, :, 0].astype(np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(state.length, total, dtype=np.int64)[None],
            "num_logits_to_keep": np.array(last, np.int64),
        }
        inputs = {name: values for name, values in offered.items() if name in self._session.inputs}
        inputs.update(state.tensors)
        [logits], presents = self._session.run_with_state(["logits"], list(self._presents.values()), inputs)
        rows = last if "num_logits_to_keep" in inputs else len(embeddings)
        logits = self._session.checked("logits", logits, (1, rows, self._family.vocabulary_size))
        state.tensors, state.length = dict(zip(self._presents, presents, strict=True)), total
        return logits[0, -last:]
