"""Read llama.cpp's GGUF files as a checkpoint, with the tensor names and config files that transformers uses."""

import json
import re
from pathlib import Path

from lfm_tasks.errors import ModelError

from ..config_files import config_errors
from . import gguf_config
from .checkpoint import Checkpoint, Tensor
from .gguf_file import GgufFile

# These tables map GGUF's names to those of transformers.
_ATTENTION = {f"attn_{letter}": f"self_attn.{letter}_proj" for letter in "qkv"}
_TEXT_LAYERS = {
    "lfm2": _ATTENTION
    | {"attn_norm": "operator_norm", "ffn_norm": "ffn_norm", "attn_output": "self_attn.out_proj"}
    | {"ffn_gate": "feed_forward.w1", "ffn_up": "feed_forward.w3", "ffn_down": "feed_forward.w2"}
    | {"attn_q_norm": "self_attn.q_layernorm", "attn_k_norm": "self_attn.k_layernorm"}
    | {f"shortconv.{name}": f"conv.{name}" for name in ("in_proj", "conv", "out_proj")},
    "llama": _ATTENTION
    | {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_output": "self_attn.o_proj"}
    | {f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}
_FINAL_NORMS = {"lfm2": "embedding_norm", "llama": "norm"}
_VISION_LAYERS = _ATTENTION | {"attn_out": "self_attn.out_proj", "ln1": "layer_norm1", "ln2": "layer_norm2"}
_VISION_OTHERS = {
    "v.patch_embd": "embeddings.patch_embedding",
    "v.position_embd": "embeddings.position_embedding",
    "v.post_ln": "post_layernorm",
}
_PROJECTORS = {
    "mm.1": "model.multi_modal_projector.linear_1",
    "mm.2": "model.multi_modal_projector.linear_2",
    "mm.input_norm": "model.multi_modal_projector.layer_norm",
    "mm.model.fc": "model.connector.modality_projection.proj",
}
_TEXT_PREFIXES = {"lfm2": "model.language_model", "llama": "model.text_model"}  # Inside a vision model.
_TOWER_PREFIXES = {"lfm2": "model.vision_tower", "llama": "model.vision_model"}
_PROJECTOR_TYPES = {"lfm2": "lfm2", "llama": "idefics3"}  # The type of mmproj file that goes with each architecture.


def check_gguf(text_path: Path, vision_path: Path | None = None) -> tuple[GgufFile, GgufFile | None]:
    """Open a model's main file and its mmproj file, and check that they are supported and belong together."""
    text = GgufFile(text_path)
    vision = GgufFile(vision_path) if vision_path else None
    if (architecture := text["general.architecture"]) == "clip":
        raise ModelError(f"{text_path} holds only a vision tower. Give the model's main file, and this as --mmproj.")
    if architecture not in _TEXT_LAYERS:
        raise ModelError(
            f"{text_path} holds a model of type {architecture!r}. lfm2 and llama (SmolLM2, SmolVLM) are supported."
        )
    if vision and (
        vision.get("clip.projector_type") != _PROJECTOR_TYPES[architecture]
        or vision.get("clip.vision.projection_dim") != text[f"{architecture}.embedding_length"]
    ):
        raise ModelError(f"{vision_path} is not the mmproj file of {text_path.name}. Use the one published with it.")
    return text, vision


def open_gguf(settings: Path, text_path: Path, vision_path: Path | None = None) -> Checkpoint:
    """Return the weights, and write the config files, tokenizer and chat template into the folder `settings`."""
    text, vision = check_gguf(text_path, vision_path)
    architecture = text["general.architecture"]
    with config_errors(text_path):
        tensors = _text_tensors(text, architecture, _TEXT_PREFIXES[architecture] if vision else "model")
        tensors |= _vision_tensors(vision, _TOWER_PREFIXES[architecture]) if vision else {}
        for name, content in gguf_config.files(text, vision).items():
            if not (settings / name).exists():
                (settings / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return Checkpoint(text_path, tensors)


def _text_tensors(file: GgufFile, architecture: str, prefix: str) -> dict[str, Tensor]:
    norm = f"{prefix}.{_FINAL_NORMS[architecture]}"
    others = {"token_embd": f"{prefix}.embed_tokens", "output": "lm_head", "output_norm": norm, "token_embd_norm": norm}
    tensors = {}
    for name, tensor in file.tensors.items():
        module, _, kind = name.rpartition(".")
        if not (found := re.fullmatch(r"blk\.(\d+)\.(.+)", module)):
            tensors[f"{others.get(module, module)}.{kind}"] = tensor
            continue
        if found[2] == "shortconv.conv" and kind == "weight":
            tensor = _reshaped(tensor, (tensor.shape[0], 1, tensor.shape[-1]))
        elif architecture == "llama" and found[2] in ("attn_q", "attn_k"):
            heads = file["llama.attention.head_count"]
            heads = heads if found[2] == "attn_q" else file.get("llama.attention.head_count_kv", heads)
            tensor = _reorder_rotary(tensor, heads)
        tensors[f"{prefix}.layers.{found[1]}.{_TEXT_LAYERS[architecture].get(found[2], found[2])}.{kind}"] = tensor
    return tensors


def _vision_tensors(file: GgufFile, tower: str) -> dict[str, Tensor]:
    # Older versions of llama.cpp's converter swapped the names ffn_up and ffn_down.
    is_swapped = file.tensors["v.blk.0.ffn_up.weight"].shape[1] != file["clip.vision.embedding_length"]
    first, second = ("ffn_down", "ffn_up") if is_swapped else ("ffn_up", "ffn_down")
    layers = _VISION_LAYERS | {first: "mlp.fc1", second: "mlp.fc2"}
    others = {name: f"{tower}.{ours}" for name, ours in _VISION_OTHERS.items()} | _PROJECTORS
    tensors = {}
    for name, tensor in file.tensors.items():
        module, _, kind = name.rpartition(".")
        if not (found := re.fullmatch(r"v\.blk\.(\d+)\.(.+)", module)):
            tensors[f"{others.get(module, module)}.{kind}"] = tensor
        elif int(found[1]) < file["clip.vision.block_count"]:
            tensors[f"{tower}.encoder.layers.{found[1]}.{layers.get(found[2], found[2])}.{kind}"] = tensor
    return tensors


def _reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return Tensor(shape, lambda: tensor.read().reshape(shape))


def _reorder_rotary(tensor: Tensor, heads: int) -> Tensor:
    """llama.cpp stores the two rows of a rotary pair side by side. transformers stores them half a head apart."""
    pairs = (heads, -1, 2, *tensor.shape[1:])
    return Tensor(tensor.shape, lambda: tensor.read().reshape(pairs).swapaxes(1, 2).reshape(tensor.shape))
