"""Read an X-LoRA: several LoRA adapters, and a classifier that weighs them for each token and layer."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lfm_tasks import ModelError

from ..arrays import Floats
from ..config_files import config_errors, read_json
from ..store.mixtures import XLoraFiles
from . import lora
from .checkpoint import Checkpoint, tensors_in

# The linear layers of a decoder's block, in the order in which transformers creates them and PEFT numbers them.
_BLOCK_ORDER = (
    *(f"self_attn.{name}_proj" for name in ("q", "k", "v", "o", "out", "g", "gate")),
    *(f"conv.{name}_proj" for name in ("in", "out")),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
    *(f"feed_forward.{name}" for name in ("w1", "w3", "w2")),
)
_DECODER_LAYER = re.compile(r"model\.(?:language_model\.|text_model\.)?layers\.(\d+)\.(.+)")


class Dense(NamedTuple):
    weight: Floats
    bias: Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class XLora:
    """The classifier's outputs are rows of scalings, each with a column for every adapter."""

    adapters: Sequence[Mapping[str, lora.LowRank]]  # Each one's updates, by the layer's name.
    rows: Mapping[str, int]  # Which row of scalings each adapted layer uses.
    classifier: Sequence[Dense]
    has_relu: bool
    softmax_temperature: float | None  # None if there is no softmax over all the adapters.
    top_k: int | None
    has_top_k_softmax: bool
    first_scalings: Floats  # What the first pass weighs each adapter by.
    global_weight: float


def read_xlora(files: XLoraFiles, checkpoint: Checkpoint, width: int, weight: float) -> XLora:
    """`width` is the decoder's, and `weight` multiplies the X-LoRA's own global weight."""
    adapters = [_updates(checkpoint, folder) for folder in files.adapters]
    layers, count = sorted({name for updates in adapters for name in updates}, key=_place), len(adapters)
    config, is_peft = files.config, files.ordering is None
    with config_errors(files.config_path):
        is_layerwise = bool(config.get("layerwise_scalings"))
        rows = _rows(layers, files.ordering) if is_layerwise else dict.fromkeys(layers, 0)
        top_k, has_top_k_softmax = config.get("top_k_lora"), bool(config.get("enable_softmax_topk"))
        if top_k is not None and (type(top_k) is not int or not 1 <= top_k <= count):
            raise ValueError(f"top_k_lora must be from 1 to {count}")
        temperature = float(config.get("softmax_temperature", 1))
        global_weight = weight * float(config.get("global_scaling_weight", 1))
        first = 1 / count if (given := config.get("scaling_pass_value", 0)) is None else float(given)
        if not (temperature > 0 and math.isfinite(global_weight + first)):
            raise ValueError("softmax_temperature must be above 0, and its weights finite")
    # PEFT also applies top-k and its softmax to the first pass's equal scalings, and mistral.rs does not.
    used = (top_k or count) if is_peft else count
    first = 1 / used if first and has_top_k_softmax and is_peft else first
    return XLora(
        adapters=adapters,
        rows=rows,
        classifier=_classifier(files.classifier, width, count * (len(layers) if is_layerwise else 1)),
        has_relu=is_peft or bool(config.get("enable_relu_and_dropout")),
        softmax_temperature=temperature if config.get("enable_softmax", True) else None,
        top_k=top_k,
        has_top_k_softmax=has_top_k_softmax,
        first_scalings=np.array([first] * used + [0] * (count - used), np.float32),
        global_weight=global_weight,
    )


def _updates(checkpoint: Checkpoint, folder: Path) -> dict[str, lora.LowRank]:
    config = lora.check_adapter(folder)
    if config.get("modules_to_save") or config.get("bias", "none") != "none":
        raise ModelError(f"{folder / lora.CONFIG_FILE} trains whole modules or biases, which an X-LoRA cannot weigh.")
    # PEFT saves a copy of the whole base model beside the matrices of each of an X-LoRA's adapters.
    tensors = {name: tensor for name, tensor in lora.adapter_tensors(folder).items() if ".lora_" in name}
    updates = {
        name.removesuffix(".weight"): found for name, found in lora.low_ranks(checkpoint, folder, tensors).items()
    }
    if not updates:
        raise ModelError(f"{folder / lora.WEIGHTS_FILE} holds no LoRA matrices. Fetch the adapter again.")
    for name in updates:
        if not (found := _DECODER_LAYER.fullmatch(name)) or found[2] not in _BLOCK_ORDER:
            raise ModelError(
                f"{folder / lora.WEIGHTS_FILE} changes {name}, but an X-LoRA weighs only the decoder's linear layers. "
                "Train it on those."
            )
    return updates


def _place(name: str) -> tuple[int, int]:
    found = _DECODER_LAYER.fullmatch(name)
    assert found
    return int(found[1]), _BLOCK_ORDER.index(found[2])


def _rows(layers: Collection[str], ordering: Path | None) -> dict[str, int]:
    if ordering is None:
        return {name: row for row, name in enumerate(layers)}
    with config_errors(ordering):
        listed = read_json(ordering)["layers"]
        rows = {name: listed[name if name in listed else name.replace("attn.gate_", "attn.g_")] for name in layers}
        if len(listed) != len(layers) or not all(type(row) is int and 0 <= row < len(layers) for row in rows.values()):
            raise ValueError(f"its layers must number the {len(layers)} that the adapters change, from 0")
    return rows


def _classifier(path: Path, width: int, outputs: int) -> list[Dense]:
    """PEFT calls its layers "layers.N", and mistral.rs "inner.N" and "last". Activations leave gaps in the numbers."""
    file = Checkpoint(path, tensors_in(path))
    pattern = re.compile(r"((?:.*internal_xlora_classifier\.)?(?:(?:layers|inner)\.(\d+)|last))\.weight")
    places = {found[1]: float(found[2] or "inf") for found in map(pattern.fullmatch, file.tensors) if found}
    if not places:
        raise ModelError(f"{path} holds no X-LoRA classifier. Save the trained X-LoRA again.")
    layers, inputs = [], width
    for name in sorted(places, key=places.__getitem__):
        weight = file.take(f"{name}.weight", None, None)
        if weight.shape[1] != inputs:
            raise ModelError(f"{name} in {path} takes {weight.shape[1]} values, not {inputs}. Check its base model.")
        inputs, has_bias = len(weight), f"{name}.bias" in file
        layers.append(Dense(weight, file.take(f"{name}.bias", inputs) if has_bias else np.zeros(inputs, np.float32)))
    if inputs != outputs:
        raise ModelError(
            f"{path} gives {inputs} scalings, but its adapters and their layers need {outputs}. "
            "Check that they are the ones that it was trained with."
        )
    return layers
