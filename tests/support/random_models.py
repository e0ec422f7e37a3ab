"""LFM checkpoints with seeded random weights.

Norms and biases are random too, so that the tests notice if the converter leaves one out.
"""

import json
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

from . import tokenizer


@dataclass(frozen=True, kw_only=True)
class Sizes:
    width: int = 64
    inner: int = 96
    layers: str = "ccAcAcc"  # One letter for each layer: c for convolution, A for attention.
    heads: int = 4
    key_value_heads: int = 2
    vocabulary: int = 1024
    tokenizer_size: int = 0
    vision_width: int = 48
    vision_inner: int = 80
    vision_layers: int = 2
    vision_heads: int = 3
    projector: int = 72
    context: int = 128_000
    logit_spread: float = 3


TINY = Sizes()
LFM_450M = Sizes(
    width=1024,
    inner=4608,
    layers="ccAccAccAcAcAcAc",
    heads=16,
    key_value_heads=8,
    vocabulary=65536,
    tokenizer_size=64400,
    vision_width=768,
    vision_inner=3072,
    vision_layers=12,
    vision_heads=12,
    projector=2048,
    logit_spread=0.64,
)


def write_lfm(folder, sizes=TINY, *, first_generation=False, published_names=True, seed=0, processor=None):
    """Write an LFM2.5-VL checkpoint.

    With `first_generation`, write LFM2-VL instead, which has a projector norm, bicubic resizing and older key names.
    """
    folder.mkdir(parents=True, exist_ok=True)
    names = {
        "bos": "startoftext",
        "eos": "im_end",
        "pad": "pad",
        "image_start": "image_start",
        "image_end": "image_end",
    }
    special = {f"{role}_token": f"<|{name}|>" for role, name in names.items()} | {"image_token": "<image>"}
    images = {"image_processor_type": "Lfm2VlImageProcessor", "resample": 3 if first_generation else 2}
    images |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3} | (processor or {})
    files = {
        "config.json": _config(sizes, first_generation),
        "generation_config.json": {"bos_token_id": 1, "eos_token_id": 7, "pad_token_id": 0},
        "tokenizer.json": tokenizer.description(sizes.tokenizer_size),
        "tokenizer_config.json": special | {"tokenizer_class": "PreTrainedTokenizerFast"},
        "processor_config.json": {"processor_class": "Lfm2VlProcessor"},
    }
    if first_generation:
        files["preprocessor_config.json"] = images | {"input_data_format": None}
    else:
        files["processor_config.json"]["image_processor"] = images
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(tokenizer.TEMPLATE)
    random = np.random.default_rng(seed)
    shapes = _shapes(sizes, first_generation, "model.vision_tower" + (".vision_model" if published_names else ""))
    save_file(
        {name: _draw(random, name, shape, sizes.logit_spread) for name, shape in shapes},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    return folder


def edit_weights(folder, change):
    """`change` gets the tensors as float32, and edits the dict in place."""
    weights = read_weights(folder)
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def read_weights(folder):
    return {name: tensor.astype(np.float32) for name, tensor in load_file(folder / "model.safetensors").items()}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def _draw(random, name, shape, logit_spread):
    values = random.standard_normal(shape, np.float32)
    if len(shape) == 1:
        values = 0.1 * values + name.endswith("weight")
    else:
        # As in a trained model, each layer adds only a little to the residual stream.
        gain = logit_spread if "embed_tokens" in name else 0.3 if name.endswith(("out_proj.weight", "w2.weight")) else 1
        values *= gain * shape[-1] ** -0.5
    return values.astype(ml_dtypes.bfloat16)


def _config(sizes, first_generation):
    text = {
        "architectures": ["Lfm2ForCausalLM"],
        "model_type": "lfm2",
        "hidden_size": sizes.width,
        "num_hidden_layers": len(sizes.layers),
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.key_value_heads,
        "vocab_size": sizes.vocabulary,
        "max_position_embeddings": sizes.context,
        "block_ff_dim": sizes.inner * 3 // 2,
        "intermediate_size": sizes.inner * 3 // 2,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 32,
        "conv_L_cache": 3,
        "conv_bias": False,
        "norm_eps": 1e-5,
        "eos_token_id": 7,
    }
    vision = {
        "model_type": "siglip2_vision_model",
        "hidden_size": sizes.vision_width,
        "intermediate_size": sizes.vision_inner,
        "num_hidden_layers": sizes.vision_layers,
        "num_attention_heads": sizes.vision_heads,
        "num_patches": 256,
        "patch_size": 16,
        "vision_use_head": False,
    }
    config = {
        "architectures": ["Lfm2VlForConditionalGeneration"],
        "model_type": "lfm2_vl",
        "text_config": text,
        "vision_config": vision,
        "downsample_factor": 2,
        "projector_hidden_size": sizes.projector,
    }
    if first_generation:
        text |= {"full_attn_idxs": [i for i, kind in enumerate(sizes.layers) if kind == "A"], "rope_theta": 1e6}
        return config | {"image_token_index": 396}
    text["layer_types"] = ["full_attention" if kind == "A" else "conv" for kind in sizes.layers]
    text["rope_parameters"] = {"rope_theta": 1e6, "rope_type": "default"}
    return config | {"image_token_id": 396, "projector_use_layernorm": False}


def _shapes(sizes, first_generation, tower):
    width, head, seen = sizes.width, sizes.width // sizes.heads, sizes.vision_width
    shared = sizes.key_value_heads * head
    text = {"embed_tokens": (sizes.vocabulary, width), "embedding_norm": (width,)}
    for index, kind in enumerate(sizes.layers):
        layer = dict.fromkeys(("operator_norm", "ffn_norm"), (width,))
        layer |= dict.fromkeys(("feed_forward.w1", "feed_forward.w3"), (sizes.inner, width))
        layer["feed_forward.w2"] = (width, sizes.inner)
        if kind == "A":
            layer |= dict.fromkeys(("self_attn.q_proj", "self_attn.out_proj"), (width, width))
            layer |= dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (shared, width))
            layer |= dict.fromkeys(("self_attn.q_layernorm", "self_attn.k_layernorm"), (head,))
        else:
            layer |= {"conv.in_proj": (3 * width, width), "conv.conv": (width, 1, 3), "conv.out_proj": (width, width)}
        text |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    yield from ((f"model.language_model.{name}.weight", shape) for name, shape in text.items())

    yield f"{tower}.embeddings.position_embedding.weight", (256, seen)
    biased = {f"{tower}.embeddings.patch_embedding": (seen, 768), f"{tower}.post_layernorm": (seen,)}
    for index in range(sizes.vision_layers):
        layer = {f"self_attn.{name}_proj": (seen, seen) for name in ("q", "k", "v", "out")}
        layer |= dict.fromkeys(("layer_norm1", "layer_norm2"), (seen,))
        layer |= {"mlp.fc1": (sizes.vision_inner, seen), "mlp.fc2": (seen, sizes.vision_inner)}
        biased |= {f"{tower}.encoder.layers.{index}.{name}": shape for name, shape in layer.items()}
    projector = {"linear_1": (sizes.projector, 4 * seen), "linear_2": (width, sizes.projector)}
    projector |= {"layer_norm": (4 * seen,)} if first_generation else {}
    biased |= {f"model.multi_modal_projector.{name}": shape for name, shape in projector.items()}
    for name, shape in biased.items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[:1]


def write_text_lfm(folder, shards=1):
    """The decoder of `write_lfm`, as a model of its own."""
    weights = {
        name.replace("language_model.", ""): t
        for name, t in read_weights(write_lfm(folder)).items()
        if "language" in name
    }
    for name in ("model.safetensors", "processor_config.json"):
        (folder / name).unlink()
    (folder / "config.json").write_text(json.dumps(_config(TINY, False)["text_config"]))
    files = (
        [f"model-{n:05}-of-{shards:05}.safetensors" for n in range(1, shards + 1)]
        if shards > 1
        else ["model.safetensors"]
    )
    homes = {name: files[number % shards] for number, name in enumerate(weights)}
    for file in files:
        save_file({name: weights[name] for name in weights if homes[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return folder
