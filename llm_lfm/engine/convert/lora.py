"""Read PEFT's LoRA adapters, and merge them into a checkpoint as each tensor is read."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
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


@dataclass(frozen=True, slots=True)
class LowRank:
    """An adapter's update of one weight, which is `scale * up @ down`."""

    down: Tensor
    up: Tensor
    scale: float
    path: Path

    def matrices(self, weight: float = 1) -> tuple[Floats, Floats]:
        """Return `down`, and `up` times the scale and `weight`."""
        down, up = (
            self.down.read().astype(np.float32),
            self.up.read().astype(np.float32) * np.float32(weight * self.scale),
        )
        if not (np.isfinite(down).all() and np.isfinite(up).all()):
            raise ModelError(f"{self.path} holds NaN or infinity. The adapter is damaged.")
        return down, up


def check_adapter(folder: Path) -> dict[str, Any]:
    """Check that the adapter in `folder` can be merged, and return its configuration."""
    if not (folder / CONFIG_FILE).is_file():
        raise ModelError(f"{folder / CONFIG_FILE} is missing. Give the folder that peft's save_pretrained wrote.")
    config = read_json(folder / CONFIG_FILE)
    if (kind := str(config.get("peft_type", "LORA")).upper()) == "XLORA":
        raise ModelError(
            f"{folder} is an X-LoRA, which can be used only under lora, and from a local folder with its adapters."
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
    tensors, path = adapter_tensors(folder), folder / WEIGHTS_FILE
    matrices = {name: tensor for name, tensor in tensors.items() if ".lora_" in name}
    for target, update in low_ranks(checkpoint, folder, matrices).items():
        base = checkpoint.tensors[target]
        checkpoint.tensors[target] = Tensor(base.shape, partial(_add_low_rank, base, update, weight))
    for name, tensor in tensors.items():
        if name not in matrices:  # This is a fully trained module or a bias.
            target = _target(checkpoint, name.replace(".base_layer.", "."), name, path)
            base, original = checkpoint.tensors[target], checkpoint.originals[target]
            _require_fit(tensor.shape == base.shape, path, name, base)
            checkpoint.tensors[target] = Tensor(base.shape, partial(_add_difference, base, tensor, original, weight))


def adapter_tensors(folder: Path) -> dict[str, Tensor]:
    check_adapter(folder)
    if not (tensors := tensors_in(path := folder / WEIGHTS_FILE)):
        raise ModelError(f"{path} holds no tensors. Check the adapter's target_modules, and train it again.")
    return {re.sub(r"^base_model\.(lora_model\.)?model\.", "", name): tensor for name, tensor in tensors.items()}


def low_ranks(checkpoint: Checkpoint, folder: Path, matrices: Mapping[str, Tensor]) -> dict[str, LowRank]:
    """Pair an adapter's `matrices`, and check them. The result has the checkpoint's name for each weight."""
    config, path, updates = check_adapter(folder), folder / WEIGHTS_FILE, {}
    for name in matrices:
        module, _, part = name.rpartition(".lora_")
        if part not in ("A.weight", "B.weight"):
            raise _not_a_matrix(path, name)
        base = checkpoint.tensors[target := _target(checkpoint, f"{module}.weight", name, path)]
        down, up = (matrices.get(f"{module}.lora_{letter}.weight") for letter in "AB")
        if not down or not up:
            raise ModelError(f"{path} has {name} without its other half. Fetch the adapter again.")
        is_matrix = len(base.shape) == len(down.shape) == len(up.shape) == 2
        fits = is_matrix and (up.shape[0], down.shape[1]) == base.shape and up.shape[1] == down.shape[0]
        _require_fit(fits, path, name, base)
        with config_errors(folder / CONFIG_FILE):
            updates[target] = LowRank(down, up, _scale(config, module, down.shape[0]), path)
    return updates


def _target(checkpoint: Checkpoint, weight: str, name: str, path: Path) -> str:
    """Return the checkpoint's name for `weight`, which the adapter's tensor `name` changes."""
    if "embed_tokens" in name or name.startswith("lm_head"):
        raise _not_a_matrix(path, name)
    for spelling in (weight, *(weight.replace(*pair) for pair in _STORED_SPELLINGS.items())):
        if spelling in checkpoint:
            return spelling
    raise ModelError(f"{path} has {name}, but {checkpoint.origin} has no such layer. Check its base model.")


def _not_a_matrix(path: Path, name: str) -> ModelError:
    return ModelError(f"{path} changes {name}, and only layers' matrices can be merged. {_MERGE_FIRST}")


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
def _add_low_rank(base: Tensor, update: LowRank, weight: float) -> Floats:
    down, up = update.matrices(weight)
    return np.asarray(base.read().astype(np.float32) + up @ down, np.float32)


def _add_difference(base: Tensor, trained: Tensor, original: Tensor, weight: float) -> Floats:
    change = trained.read().astype(np.float32) - original.read().astype(np.float32)
    return np.asarray(base.read().astype(np.float32) + np.float32(weight) * change, np.float32)
