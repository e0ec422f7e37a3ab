"""Merge PEFT's LoRA adapters into a checkpoint, as each tensor is read."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lfm_tasks import ModelError
from lfm_tasks.background import forks_postponed

from ..arrays import Floats
from ..config_files import config_errors, read_json
from ..store.hub import ADAPTER_FILES
from .checkpoint import Checkpoint, Tensor, tensors_in

CONFIG_FILE, WEIGHTS_FILE = ADAPTER_FILES
_MERGE_FIRST = "Merge it with peft's merge_and_unload, and add the saved folder."
# Each of these settings makes an adapter compute something other than a fixed low-rank update.
_REFUSED = ("use_dora", "fan_in_fan_out", "layer_replication", "alora_invocation_tokens", "arrow_config", "use_qalora")
# transformers renames these parts of LFM3 as it loads them, so an adapter may use either spelling.
_STORED_SPELLINGS = {
    ".self_attn.g_proj.": ".self_attn.gate_proj.",
    ".vision_tower.patch_embed.": ".vision_tower.patchifier.",
    ".self_attn.q_norm.": ".self_attn.q_layernorm.",
    ".self_attn.k_norm.": ".self_attn.k_layernorm.",
}


def check_adapter(folder: Path) -> dict[str, Any]:
    """Check that the adapter in `folder` can be merged, and return its configuration."""
    if not (folder / CONFIG_FILE).is_file():
        raise ModelError(f"{folder / CONFIG_FILE} is missing. Give the folder that peft's save_pretrained wrote.")
    config = read_json(folder / CONFIG_FILE)
    if (kind := str(config.get("peft_type", "LORA")).upper()) == "XLORA":
        raise ModelError(
            f"{folder} is an X-LoRA, which is not supported. Give its adapters singly, with fixed weights."
        )
    if kind != "LORA":
        raise ModelError(f"{folder} is an adapter of type {kind}, and only LoRA is supported. {_MERGE_FIRST}")
    if refused := [key for key in _REFUSED if config.get(key)]:
        raise ModelError(f"{folder / CONFIG_FILE} sets {refused[0]}, which is not supported. {_MERGE_FIRST}")
    init = str(config.get("init_lora_weights"))
    if init.lower().startswith(("pissa", "olora", "loftq", "corda", "lora_ga")):
        raise ModelError(f"{folder} was started with {init}, which changes the base weights too. {_MERGE_FIRST}")
    if not (folder / WEIGHTS_FILE).exists() and (folder / "adapter_model.bin").exists():
        raise ModelError(f"{folder / 'adapter_model.bin'} is a pickle, which can run code. Save it as safetensors.")
    return config


def merge(checkpoint: Checkpoint, folder: Path, weight: float) -> None:
    """Merge every tensor of the adapter. `target_modules` is ignored, because it often names nonexistent layers."""
    config, path = check_adapter(folder), folder / WEIGHTS_FILE
    tensors = {name.removeprefix("base_model.model."): tensor for name, tensor in tensors_in(path).items()}
    if not tensors:
        raise ModelError(f"{path} holds no tensors. Check the adapter's target_modules, and train it again.")
    for name, tensor in tensors.items():
        module, is_update, part = name.rpartition(".lora_")
        if "embed_tokens" in name or name.startswith("lm_head") or (is_update and part not in ("A.weight", "B.weight")):
            raise ModelError(f"{path} changes {name}, and only layers' matrices can be merged. {_MERGE_FIRST}")
        target = _stored_name(checkpoint, f"{module}.weight" if is_update else name.replace(".base_layer.", "."))
        if (base := checkpoint.tensors.get(target)) is None:
            raise ModelError(f"{path} has {name}, but {checkpoint.origin} has no such layer. Check its base model.")
        if not is_update:  # This is a fully trained module or a bias.
            _require_fit(tensor.shape == base.shape, path, name, base)
            original = checkpoint.originals[target]
            checkpoint.tensors[target] = Tensor(base.shape, partial(_add_difference, base, tensor, original, weight))
            continue
        down, up = (tensors.get(f"{module}.lora_{letter}.weight") for letter in "AB")
        if not down or not up:
            raise ModelError(f"{path} has {name} without its other half. Fetch the adapter again.")
        is_matrix = len(base.shape) == len(down.shape) == len(up.shape) == 2
        fits = is_matrix and (up.shape[0], down.shape[1]) == base.shape and up.shape[1] == down.shape[0]
        _require_fit(fits, path, name, base)
        if part == "A.weight":
            with config_errors(folder / CONFIG_FILE):
                scale = weight * _scale(config, module, down.shape[0])
            checkpoint.tensors[target] = Tensor(base.shape, partial(_add_low_rank, base, up, down, scale, path))


def _stored_name(checkpoint: Checkpoint, name: str) -> str:
    spellings = (name, *(name.replace(*pair) for pair in _STORED_SPELLINGS.items()))
    return next((spelling for spelling in spellings if spelling in checkpoint), name)


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    alpha = config.get("lora_alpha", 8)
    names = (module, module.replace("vision_tower.", "vision_tower.vision_model."))
    for pattern, own in (config.get("alpha_pattern") or {}).items():
        try:
            if any(re.fullmatch(rf"(.*\.)?({pattern})", name) for name in names):
                alpha = own
                break
        except re.error as error:
            raise ValueError(f"alpha_pattern {pattern!r}: {error}") from None
    return float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _require_fit(fits: bool, path: Path, name: str, base: Tensor) -> None:
    if not fits:
        raise ModelError(f"{name} in {path} does not fit a layer of shape {list(base.shape)}. Check its base model.")


@forks_postponed()
def _add_low_rank(base: Tensor, up: Tensor, down: Tensor, scale: float, path: Path) -> Floats:
    update = (up.read().astype(np.float32) * np.float32(scale)) @ down.read().astype(np.float32)
    if not np.isfinite(update).all():
        raise ModelError(f"{path} holds NaN or infinity. The adapter is damaged.")
    return np.asarray(base.read().astype(np.float32) + update, np.float32)


def _add_difference(base: Tensor, trained: Tensor, original: Tensor, weight: float) -> Floats:
    change = trained.read().astype(np.float32) - original.read().astype(np.float32)
    return np.asarray(base.read().astype(np.float32) + np.float32(weight) * change, np.float32)
