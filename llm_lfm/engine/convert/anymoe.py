"""AnyMoE: in some layers, a gate sends each token to one of several feed-forward networks, which are called experts.

The base model's own network is expert 0, as in mistral.rs. Each token goes to the expert that the gate scores highest
for that token alone, so its result does not depend on which other tokens share its step.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lfm_tasks import ModelError

from ...spec import AnyMoe, ModelSpec
from ..arrays import Floats
from ..store import sources
from ..store.entries import announce
from ..store.mixtures import gate_file
from . import lora
from .checkpoint import Checkpoint, Tensor, open_safetensors, tensors_in
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled

_FEED_FORWARD = re.compile(r"model\.(?:language_model\.|text_model\.)?(layers\.(\d+)\.(?:mlp|feed_forward)\..+)")


class Gate(NamedTuple):
    weight: Floats  # [experts, width]
    bias: Floats


def check_anymoe(anymoe: AnyMoe) -> None:
    """Raise any error that can be found without the base model."""
    for folder in map(Path, anymoe.experts):
        if _is_adapter(folder):
            lora.check_adapter(folder)
        elif not folder.is_dir():
            raise ModelError(
                f"The expert {folder} is not a folder. Give a checkpoint's or an adapter's folder. "
                "If it is a hub id, fetch it with hf download."
            )
        elif sources.choose(ModelSpec(folder.name, str(folder)), sources.list_folder(folder)).kind != "safetensors":
            raise ModelError(f"The expert {folder} has no model.safetensors. Give a checkpoint or a LoRA adapter.")
    _read_gates(anymoe, None)


def add_experts(anymoe: AnyMoe, checkpoint: Checkpoint, width: int) -> dict[int, Gate]:
    """Add the experts' tensors to the checkpoint, and return the gate of each mixed layer."""
    check_anymoe(anymoe)
    gates, own = _read_gates(anymoe, width), _feed_forward_names(checkpoint)
    if absent := gates.keys() - set(map(_layer_number, own.values())):
        raise ModelError(
            f"{gate_file(anymoe)} has a gate for layer {min(absent)}, which {checkpoint.origin} lacks. "
            "Check its base model."
        )
    mixed = {key: name for key, name in own.items() if _layer_number(name) in gates}
    experts = [_expert_tensors(Path(folder), checkpoint, mixed) for folder in anymoe.experts]
    for number, tensors in enumerate(experts, 1):
        checkpoint.tensors |= {_of_expert(number, name): tensor for name, tensor in tensors.items()}
    return gates


class AnyMoeLayers(Layers):
    def __init__(self, gates: Mapping[int, Gate], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gates = gates

    def gated_mlp(self, x: ValueBuilder, width: int, gate: str, up: str, down: str) -> Value:
        graph, options, mlp = self.graph, self.options, super().gated_mlp
        if (router := self._gates.get(_layer_number(gate))) is None:
            return mlp(x, width, gate, up, down)
        scores = graph.add(
            graph.op("MatMul", unscaled(x), graph.constant(router.weight.T)), graph.constant(router.bias)
        )
        chosen = graph.op("ArgMax", scores, axis=1)  # [tokens, 1]. A softmax would not change the order.
        # Some devices refuse empty tensors, and an expert that got no tokens could not be measured.
        runs_all = options.is_portable or options.record_rms
        y = None
        for number in range(len(router.bias)):
            names = [_of_expert(number, name) for name in (gate, up, down)]
            is_chosen = graph.op("Equal", chosen, graph.integers(number))
            if runs_all:
                result = mlp(x, width, *names)
                y = result if y is None else graph.op("Where", is_chosen, result, y)
            else:
                rows = graph.reshape(graph.op("NonZero", graph.reshape(is_chosen, -1)), -1)
                result = mlp(self._only(x, rows), width, *names)
                # Every token has one expert, so all the rows of `x`, which only gives the shape, get overwritten.
                y = graph.op("ScatterND", y or unscaled(x), graph.reshape(rows, -1, 1), result)
        assert y
        return y

    def _only(self, x: ValueBuilder, rows: Value) -> ValueBuilder:
        """An expert with no rows reads none of its weights, so a step costs little more than the base model's."""
        return lambda divisors: self.graph.rows(x(divisors), rows)


def _read_gates(anymoe: AnyMoe, width: int | None) -> dict[int, Gate]:
    """Return each mixed layer's gate. `width` is the base model's, or None if that is not known yet."""
    path, count = gate_file(anymoe), len(anymoe.experts) + 1
    file = Checkpoint(path, tensors_in(path))
    stored = [int(found[1]) for name in file.tensors if (found := re.fullmatch(r"moe_gate\.(\d+)\.weight", name))]
    gates = {}
    for layer in anymoe.layers or stored or [0]:  # A file with no gates is reported as lacking that of layer 0.
        if (name := f"moe_gate.{layer}.weight") not in file:
            raise ModelError(f"{path} has no {name}. Give the gate that mistral.rs saved for these layers.")
        weight = file.take(name, None, None)
        if len(weight) != count:
            raise ModelError(
                f"{name} in {path} is for {len(weight) - 1} experts beside the base model, not {count - 1}. "
                "Give the experts that it was trained with."
            )
        if width not in (None, weight.shape[1]):
            raise ModelError(
                f"{name} in {path} is for {count - 1} experts beside a base model of width {weight.shape[1]}, "
                f"not {width}. Give the base model that it was trained with."
            )
        has_bias = (bias := f"moe_gate.{layer}.bias") in file
        gates[layer] = Gate(weight, file.take(bias, count) if has_bias else np.zeros(count, np.float32))
    return gates


def _expert_tensors(folder: Path, base: Checkpoint, mixed: Mapping[str, str]) -> dict[str, Tensor]:
    """`mixed` has the base's name for each tensor that is wanted, by the name without its prefix."""
    if _is_adapter(folder):
        lora.merge(expert := Checkpoint(base.origin, dict(base.tensors)), folder, 1)
        changed = {name for name, tensor in expert.tensors.items() if tensor is not base.tensors[name]}
        if changed.isdisjoint(mixed.values()):
            raise ModelError(
                f"{folder / lora.WEIGHTS_FILE} changes no feed-forward network of the mixed layers, so as an expert it "
                "would do nothing. Give it under lora, or mix other layers."
            )
        if unused := changed.difference(mixed.values()):
            announce(
                f"An expert is only the mixed layers' networks, so {folder}'s {len(unused)} other changes are unused."
            )
    else:
        expert = open_safetensors(folder)
    names, tensors = _feed_forward_names(expert), {}
    for key, name in mixed.items():
        if key not in names or expert.shape(names[key]) != base.shape(name):
            raise ModelError(
                f"The expert {folder} has no {key} of shape {list(base.shape(name))}. Check its base model."
            )
        tensors[name] = expert.tensors[names[key]]
    return tensors


def _is_adapter(folder: Path) -> bool:
    return (folder / lora.CONFIG_FILE).exists()


def _feed_forward_names(checkpoint: Checkpoint) -> dict[str, str]:
    return {found[1]: found[0] for found in map(_FEED_FORWARD.fullmatch, checkpoint.tensors) if found}


def _layer_number(name: str) -> int:
    found = _FEED_FORWARD.fullmatch(name)
    assert found
    return int(found[2])


def _of_expert(number: int, name: str) -> str:
    return f"expert{number}.{name}" if number else name
