"""Give the tensors of GGUF files the names and layouts that they have in a safetensors checkpoint."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .checkpoint import Tensor
from .gguf_file import GgufFile


@dataclass(frozen=True, slots=True, kw_only=True)
class Architecture:
    """The tables map the GGUF names of modules to a checkpoint's names."""

    projector_type: str  # The type of mmproj file that goes with this decoder.
    text_prefix: str  # Inside a vision model.
    final_norm: str
    text_layer: Mapping[str, str]
    vision_layers_prefix: str
    vision_layer: Mapping[str, str]
    vision_others: Mapping[str, str]


_ATTENTION = {f"attn_{letter}": f"self_attn.{letter}_proj" for letter in "qkv"}
_LFM_MLP = {"ffn_gate": "feed_forward.w1", "ffn_up": "feed_forward.w3", "ffn_down": "feed_forward.w2"}
_LFM_LAYER = (
    _ATTENTION
    | _LFM_MLP
    | {"attn_norm": "operator_norm", "ffn_norm": "ffn_norm"}
    | {f"shortconv.{name}": f"conv.{name}" for name in ("in_proj", "conv", "out_proj")}
)
_HEAD_LAYERNORMS = {f"attn_{letter}_norm": f"self_attn.{letter}_layernorm" for letter in "qk"}
_LFM_PROJECTOR = "model.multi_modal_projector"
_SIGLIP_LAYER = (
    _ATTENTION
    | {"attn_out": "self_attn.out_proj", "ln1": "layer_norm1", "ln2": "layer_norm2"}
    | {"ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2"}
)


def _siglip_others(tower: str) -> dict[str, str]:
    return {
        "v.patch_embd": f"{tower}.embeddings.patch_embedding",
        "v.position_embd": f"{tower}.embeddings.position_embedding",
        "v.post_ln": f"{tower}.post_layernorm",
    }


ARCHITECTURES = {
    "lfm2": Architecture(
        projector_type="lfm2",
        text_prefix="model.language_model",
        final_norm="embedding_norm",
        text_layer=_LFM_LAYER | _HEAD_LAYERNORMS | {"attn_output": "self_attn.out_proj"},
        vision_layers_prefix="model.vision_tower.encoder.layers",
        vision_layer=_SIGLIP_LAYER,
        vision_others=_siglip_others("model.vision_tower")
        | {"mm.input_norm": f"{_LFM_PROJECTOR}.layer_norm"}
        | {"mm.1": f"{_LFM_PROJECTOR}.linear_1", "mm.2": f"{_LFM_PROJECTOR}.linear_2"},
    ),
    "lfm3": Architecture(
        projector_type="lfm3vl",
        text_prefix="model.language_model",
        final_norm="embedding_norm",
        text_layer=_LFM_LAYER
        | {f"attn_{letter}_norm": f"self_attn.{letter}_norm" for letter in "qk"}
        | {"attn_output": "self_attn.o_proj", "attn_gate": "self_attn.gate_proj"}
        | {"post_attention_norm": "post_operator_norm", "post_ffw_norm": "post_ffn_norm"},
        vision_layers_prefix="model.vision_tower.layers",
        vision_layer=_ATTENTION
        | _LFM_MLP
        | _HEAD_LAYERNORMS
        | {"attn_out": "self_attn.out_proj", "ln1": "operator_norm", "ln2": "ffn_norm"}
        | {"conv2d_in_proj": "conv.in_proj", "conv2d_spatial": "conv.spatial_conv", "conv2d_out_proj": "conv.out_proj"},
        vision_others={
            "v.patch_embd": "model.vision_tower.patchifier",
            "v.embedding_norm": "model.vision_tower.embedding_norm",
            "mm.input_norm": f"{_LFM_PROJECTOR}.layer_norm",
            "mm.0": f"{_LFM_PROJECTOR}.linear_1",
            "mm.2": f"{_LFM_PROJECTOR}.linear_2",
        },
    ),
    "llama": Architecture(
        projector_type="idefics3",
        text_prefix="model.text_model",
        final_norm="norm",
        text_layer=_ATTENTION
        | {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_output": "self_attn.o_proj"}
        | {f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
        vision_layers_prefix="model.vision_model.encoder.layers",
        vision_layer=_SIGLIP_LAYER,
        vision_others=_siglip_others("model.vision_model")
        | {"mm.model.fc": "model.connector.modality_projection.proj"},
    ),
}
ROTARY_DIVISORS = "rope_freqs.weight"
FRAME_KERNELS = ("v.patch_embd.weight", "v.patch_embd.weight.1")


def text_tensors(file: GgufFile, *, has_vision: bool) -> dict[str, Tensor]:
    names = ARCHITECTURES[architecture := file["general.architecture"]]
    prefix = names.text_prefix if has_vision else "model"
    norm = f"{prefix}.{names.final_norm}"
    others = {"token_embd": f"{prefix}.embed_tokens", "output": "lm_head", "output_norm": norm, "token_embd_norm": norm}
    stored = dict(file.tensors)
    if architecture == "lfm3":
        del stored[ROTARY_DIVISORS]  # It becomes a setting in config.json.
    tensors = {}
    for name, tensor in stored.items():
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
        tensors[f"{prefix}.layers.{found[1]}.{names.text_layer.get(found[2], found[2])}.{kind}"] = tensor
    return tensors


def vision_tensors(file: GgufFile, architecture: str) -> dict[str, Tensor]:
    names, stored = ARCHITECTURES[architecture], dict(file.tensors)
    layer = dict(names.vision_layer)
    if stored["v.blk.0.ffn_up.weight"].shape[1] != file["clip.vision.embedding_length"]:
        # Older versions of llama.cpp's converter swapped these two names.
        layer |= {"ffn_up": layer["ffn_down"], "ffn_down": layer["ffn_up"]}
    if architecture == "lfm3":
        stored[FRAME_KERNELS[0]] = _joined_frames([stored.pop(name) for name in FRAME_KERNELS if name in stored])
    tensors = {}
    for name, tensor in stored.items():
        module, _, kind = name.rpartition(".")
        if not (found := re.fullmatch(r"v\.blk\.(\d+)\.(.+)", module)):
            tensors[f"{names.vision_others.get(module, module)}.{kind}"] = tensor
        elif int(found[1]) < file["clip.vision.block_count"]:
            tensors[f"{names.vision_layers_prefix}.{found[1]}.{layer.get(found[2], found[2])}.{kind}"] = tensor
    return tensors


def _reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return Tensor(shape, lambda: tensor.read().reshape(shape))


def _reorder_rotary(tensor: Tensor, heads: int) -> Tensor:
    """llama.cpp stores the two rows of a rotary pair side by side. transformers stores them half a head apart."""
    pairs = (heads, -1, 2, *tensor.shape[1:])
    return Tensor(tensor.shape, lambda: tensor.read().reshape(pairs).swapaxes(1, 2).reshape(tensor.shape))


def _joined_frames(kernels: list[Tensor]) -> Tensor:
    """llama.cpp has a patch kernel for each video frame. A checkpoint has one, with rows of [channel, frame, y, x]."""
    width, channels, rows, columns = kernels[0].shape
    shape = (width, channels * len(kernels) * rows * columns)
    return Tensor(shape, lambda: np.stack([kernel.read() for kernel in kernels], axis=2).reshape(shape))
