"""LFM3 and LFM3-VL checkpoints with seeded random weights, under the tensor names that the published files use."""

import json
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from . import tokenizer

KINDS = {"c": "conv", "A": "full_attention", "s": "sliding_attention"}
# LFM3's control tokens take the places of unused ones in the stand-in tokenizer.
CONTROL_NAMES = {"<image>": "<|image|>"} | {
    f"<|reserved_{number}|>": name
    for number, name in enumerate(
        [
            *("<|video|>", "<|vision_start|>", "<|vision_end|>", "<think>", "</think>"),
            *("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"),
        ],
        4,
    )
}
# For turns without tools, this writes the same text as LFM3's template (ggml-org/llama.cpp, models/templates).
TEMPLATE = """{{ bos_token }}{% for turn in messages %}<|im_start|>{{ turn.role }}
{{ '<think></think>' if turn.role == 'assistant' }}\
{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}\
{{ '<|vision_start|><|image|><|vision_end|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
<think>{{ '' if enable_thinking | default(true) else '</think>' }}{% endif %}"""
CHUNK_VALUES = 2**22


@dataclass(frozen=True, kw_only=True)
class Lfm3Sizes:
    width: int = 64
    inner: int = 96
    layers: str = "ccAcsc"  # One letter for each layer: c for convolution, A for attention, s for a sliding window.
    heads: int = 4
    key_value_heads: int = 2
    head_size: int = 32
    window: int = 16
    kernel: int = 7
    vocabulary: int = 1024
    tokenizer_size: int = 0
    context: int = 128_000
    logit_spread: float = 3
    vision_width: int = 64
    vision_inner: int = 96
    vision_layers: str = "cAcA"
    vision_heads: int = 4
    vision_key_value_heads: int = 2
    vision_kernel: int = 3
    vision_theta: float = 100  # With the real value, most of a tiny head's channels would hardly turn.
    patch: int = 16
    merge: int = 2
    frames: int = 2
    projector: int = 96


TINY_LFM3 = Lfm3Sizes()
LFM3_2B = Lfm3Sizes(
    width=2048,
    inner=7680,
    layers="ccAc" + "scAc" * 5,
    heads=16,
    key_value_heads=4,
    head_size=128,
    window=256,
    vocabulary=128_000,
    tokenizer_size=125_000,
    logit_spread=0.9,
    vision_width=1024,
    vision_inner=2560,
    vision_layers="cc" + "Ac" * 6,
    vision_heads=16,
    vision_key_value_heads=8,
    vision_theta=1e6,
    projector=4096,
)


def write_lfm3(folder, sizes=TINY_LFM3, *, has_vision=True, seed=0, text=None, processor=None, template=TEMPLATE):
    """Write an LFM3-VL checkpoint, or without `has_vision` an LFM3 one. Both get the same decoder from one seed.

    `text` and `processor` override keys of the decoder's config and of the image processor's.
    """
    folder.mkdir(parents=True, exist_ok=True)
    description, ids = _tokenizer(sizes.tokenizer_size)
    text = _text_config(sizes) | (text or {})
    special = {"bos_token": "<|startoftext|>", "eos_token": "<|im_end|>", "pad_token": "<|pad|>"}
    media = {f"{name}_token": f"<|{name}|>" for name in ("image", "video", "vision_start", "vision_end")}
    files = {
        "config.json": text | {"architectures": ["Lfm3ForCausalLM"]},
        "generation_config.json": {"bos_token_id": 1, "eos_token_id": 7, "pad_token_id": 0},
        "tokenizer.json": description,
        "tokenizer_config.json": special | media | {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    shapes = dict(_text_shapes(sizes, text, "model.language_model" if has_vision else "model"))
    if has_vision:
        files["config.json"] = _config(sizes, text) | {f"{role}_id": ids[name] for role, name in media.items()}
        files["processor_config.json"] = _processor_config(sizes, processor or {})
        shapes |= _vision_shapes(sizes)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(template)
    _write_weights(folder / "model.safetensors", shapes, np.random.default_rng(seed), sizes.logit_spread)
    return folder


def _tokenizer(size):
    description = tokenizer.description(size)
    vocabulary = description["model"]["vocab"]
    renamed = {old: new for old, new in CONTROL_NAMES.items() if new not in vocabulary}
    description["model"]["vocab"] = ids = {renamed.get(name, name): token for name, token in vocabulary.items()}
    for token in description["added_tokens"]:
        token["content"] = renamed.get(token["content"], token["content"])
        token["special"] &= token["content"].startswith("<|")
    return description, ids


def _write_weights(path, shapes, random, logit_spread):
    """Write a safetensors file piece by piece, which the library cannot do."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name, shape in shapes.items():
            mean, spread = _distribution(name, shape, logit_spread)
            for start in range(0, math.prod(shape), CHUNK_VALUES):
                values = random.standard_normal(min(CHUNK_VALUES, math.prod(shape) - start), np.float32)
                file.write((values * spread + mean).astype(ml_dtypes.bfloat16).tobytes())


def _distribution(name, shape, logit_spread):
    """As in a trained model, each layer adds only a part to the residual stream, and attention is not flat."""
    if name.endswith("bias"):
        return 0, 0.1
    if len(shape) == 1:
        mean = 0.3 if ".post_" in name else 1.4 if ".self_attn." in name else 1
        return mean, 0.1 * mean
    gain = logit_spread if "embed_tokens" in name else 0.3 if name.endswith(("out_proj.weight", "w2.weight")) else 1
    return 0, gain * math.prod(shape[1:]) ** -0.5


def _text_config(sizes):
    return {
        "model_type": "lfm3",
        "hidden_size": sizes.width,
        "intermediate_size": sizes.inner,
        "num_hidden_layers": len(sizes.layers),
        "layer_types": [KINDS[kind] for kind in sizes.layers],
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.key_value_heads,
        "head_dim": sizes.head_size,
        "sliding_window": sizes.window,
        "conv_L_cache": sizes.kernel,
        "conv_bias": False,
        "norm_eps": 1e-5,
        "use_sandwich_norm": True,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
            "sliding_attention": {"rope_type": "default", "rope_theta": 10_000.0},
        },
        "vocab_size": sizes.vocabulary,
        "max_position_embeddings": sizes.context,
        "tie_word_embeddings": True,
        "bos_token_id": 1,
        "eos_token_id": 7,
        "pad_token_id": 0,
    }


def _config(sizes, text):
    vision = {
        "model_type": "lfm3_vl_vision",
        "hidden_size": sizes.vision_width,
        "intermediate_size": sizes.vision_inner,
        "num_hidden_layers": len(sizes.vision_layers),
        "layer_types": [KINDS[kind] for kind in sizes.vision_layers],
        "num_attention_heads": sizes.vision_heads,
        "num_key_value_heads": sizes.vision_key_value_heads,
        "conv_kernel_size": sizes.vision_kernel,
        "in_channels": 3,
        "patch_size": sizes.patch,
        "spatial_merge_size": sizes.merge,
        "temporal_patch_size": sizes.frames,
        "norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "axial", "rope_theta": float(sizes.vision_theta)},
    }
    return {
        "architectures": ["Lfm3VlForConditionalGeneration"],
        "model_type": "lfm3_vl",
        "text_config": text,
        "vision_config": vision,
        "downsample_factor": sizes.merge,
        "projector_hidden_size": sizes.projector,
        "projector_hidden_act": "gelu",
        "projector_bias": True,
        "projector_layer_norm_eps": 1e-6,
        "tie_word_embeddings": text["tie_word_embeddings"],
    }


def _processor_config(sizes, overrides):
    shared = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 3}
    shared |= {"patch_size": sizes.patch, "merge_size": sizes.merge, "temporal_patch_size": sizes.frames}
    images = {"image_processor_type": "Qwen2VLImageProcessor", "size": {"shortest_edge": 2**16, "longest_edge": 2**24}}
    video = {"video_processor_type": "Qwen3VLVideoProcessor", "fps": 2.0, "min_frames": 4, "max_frames": 768}
    video["size"] = {"shortest_edge": 4096, "longest_edge": 25_165_824}
    return {
        "processor_class": "Lfm3VlProcessor",
        "image_processor": shared | images | overrides,
        "video_processor": shared | video,
    }


def _text_shapes(sizes, text, prefix):
    width, head = sizes.width, sizes.head_size
    queries, shared = sizes.heads * head, sizes.key_value_heads * head
    yield f"{prefix}.embed_tokens.weight", (sizes.vocabulary, width)
    yield f"{prefix}.embedding_norm.weight", (width,)
    for index, kind in enumerate(sizes.layers):
        layer = _feed_forward(width, sizes.inner)
        if text["use_sandwich_norm"]:
            layer |= dict.fromkeys(("post_operator_norm", "post_ffn_norm"), (width,))
        if kind == "c":
            operator = {"in_proj": (3 * width, width), "conv": (width, 1, sizes.kernel), "out_proj": (width, width)}
            biased = {f"conv.{name}": shape for name, shape in operator.items()}
        else:
            operator = {"q": (queries, width), "k": (shared, width), "v": (shared, width), "o": (width, queries)}
            biased = {f"self_attn.{name}_proj": shape for name, shape in operator.items()}
            layer |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (head,))
            if text.get("use_attention_gate", True):
                layer["self_attn.gate_proj"] = (sizes.heads, width)
        yield from ((f"{prefix}.layers.{index}.{name}.weight", shape) for name, shape in (layer | biased).items())
        if text.get("conv_bias" if kind == "c" else "attention_bias"):
            yield from ((f"{prefix}.layers.{index}.{name}.bias", shape[:1]) for name, shape in biased.items())
    if not text["tie_word_embeddings"]:
        yield "lm_head.weight", (sizes.vocabulary, width)


def _vision_shapes(sizes):
    width, head = sizes.vision_width, sizes.vision_width // sizes.vision_heads
    tower = {"patchifier": (width, 3 * sizes.frames * sizes.patch**2), "embedding_norm": (width,)}
    for index, kind in enumerate(sizes.vision_layers):
        layer = _feed_forward(width, sizes.vision_inner)
        if kind == "c":
            layer |= {"conv.in_proj": (3 * width, width), "conv.out_proj": (width, width)}
            layer["conv.spatial_conv"] = (width, 1, sizes.vision_kernel, sizes.vision_kernel)
        else:
            layer |= dict.fromkeys(("self_attn.q_proj", "self_attn.out_proj"), (width, width))
            layer |= {f"self_attn.{name}_proj": (sizes.vision_key_value_heads * head, width) for name in "kv"}
            layer |= dict.fromkeys(("self_attn.q_layernorm", "self_attn.k_layernorm"), (head,))
        tower |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    yield from ((f"model.vision_tower.{name}.weight", shape) for name, shape in tower.items())
    projector = {"layer_norm": (width,), "linear_1": (sizes.projector, width * sizes.merge**2)}
    for name, shape in (projector | {"linear_2": (sizes.width, sizes.projector)}).items():
        yield f"model.multi_modal_projector.{name}.weight", shape
        yield f"model.multi_modal_projector.{name}.bias", shape[:1]


def _feed_forward(width, inner):
    """The shapes that every layer has, in the decoder and in the vision encoder."""
    norms = dict.fromkeys(("operator_norm", "ffn_norm"), (width,))
    return norms | {f"feed_forward.w{n}": (width, inner) if n == 2 else (inner, width) for n in (1, 2, 3)}
