"""Turn the settings inside GGUF files into the config files, tokenizer and chat template of transformers."""

from typing import Any

import numpy as np

from lfm_tasks import ModelError

from . import gguf_tokenizer
from .gguf_file import GgufFile
from .gguf_tensors import FRAME_KERNELS, ROTARY_DIVISORS

RESAMPLING = {"lanczos": 1, "bilinear": 2, "bicubic": 3}
STILL_DIVISOR = 1e30  # llama.cpp keeps a rotary pair from turning by dividing its frequency by this.
_SAMPLING = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p", "repetition_penalty": "penalty_repeat"}


def files(text: GgufFile, vision: GgufFile | None) -> dict[str, Any]:
    """Return each file's name and its content, which is text or a JSON value."""
    tokens = text["tokenizer.ggml.tokens"]
    ids = {role: text.get(f"tokenizer.ggml.{role}_token_id") for role in ("bos", "eos", "eot")}
    end_tokens = [ids[role] for role in ("eos", "eot") if ids[role] is not None]
    found: dict[str, Any] = {
        "config.json": _text_config(text),
        "generation_config.json": {"eos_token_id": end_tokens} | _sampling(text),
        "tokenizer_config.json": {f"{role}_token": tokens[token] for role, token in ids.items() if token is not None},
    }
    if gguf_tokenizer.is_known(text):
        found["tokenizer.json"] = gguf_tokenizer.description(text, tokens)
    if template := text.get("tokenizer.chat_template"):
        found["chat_template.jinja"] = template
    if licence := text.get("general.license.name") or text.get("general.license"):
        found["README.md"] = f"---\nlicense: {licence}\n---\n"
    if vision:
        image_token = "<|image|>" if text["general.architecture"] == "lfm3" else "<image>"
        if image_token not in tokens:
            raise ModelError(f"{text.path} has no {image_token} token, so it is not the model of {vision.path.name}.")
        config = _with_vision(found["config.json"], vision)
        found["config.json"] = config | {"image_token_id": tokens.index(image_token)}
        found["preprocessor_config.json"] = _image_config(vision, config)
    return found


def _sampling(file: GgufFile) -> dict[str, Any]:
    stated = {name: file.get(f"general.sampling.{key}") for name, key in _SAMPLING.items()}
    if stated["temperature"] is None:  # GGUF has no do_sample, so only a temperature shows that the model samples.
        return {}
    # The file holds float32, so its 0.2 would otherwise be read as 0.20000000298.
    settings = {name: float(str(np.float32(value))) for name, value in stated.items() if value is not None}
    return settings | {"top_k": max(file.get("general.sampling.top_k", 0), 0) or None, "do_sample": True}


def _text_config(file: GgufFile) -> dict[str, Any]:
    kind = file["general.architecture"]
    if (scaling := file.get(f"{kind}.rope.scaling.type", "none")) != "none":
        raise ModelError(f"{file.path} asks for {scaling!r} rotary scaling, which is not supported.")
    heads = file[f"{kind}.attention.head_count"]
    kv_heads = file.get(f"{kind}.attention.head_count_kv", heads)
    config = {
        "model_type": kind,
        "hidden_size": file[f"{kind}.embedding_length"],
        "num_hidden_layers": file[f"{kind}.block_count"],
        "num_attention_heads": heads,
        "num_key_value_heads": max(kv_heads) if isinstance(kv_heads, list) else kv_heads,
        "head_dim": file.get(f"{kind}.attention.key_length"),
        "vocab_size": file.tensors["token_embd.weight"].shape[0],
        "max_position_embeddings": file[f"{kind}.context_length"],
        "rms_norm_eps" if kind == "llama" else "norm_eps": file[f"{kind}.attention.layer_norm_rms_epsilon"],
        "tie_word_embeddings": "output.weight" not in file.tensors,
    }
    if kind != "llama":
        config["layer_types"] = ["full_attention" if count else "conv" for count in kv_heads]
        config["conv_L_cache"] = file[f"{kind}.shortconv.l_cache"]
    if kind == "lfm3":
        return config | _lfm3_decoder(file, config["layer_types"])
    return config | {"rope_theta": file.get(f"{kind}.rope.freq_base", 1e4)}


def _lfm3_decoder(file: GgufFile, layer_types: list[str]) -> dict[str, Any]:
    divisors = file.tensors[ROTARY_DIVISORS].read()
    turning = int(np.count_nonzero(divisors == 1))
    if not (divisors[turning:] >= STILL_DIVISOR).all():
        raise ModelError(f"{file.path} scales its rotary frequencies, which is not supported.")
    layers = zip(layer_types, file["lfm3.attention.sliding_window_pattern"], strict=True)
    return {
        "intermediate_size": file["lfm3.feed_forward_length"],
        "layer_types": ["sliding_attention" if slides else kind for kind, slides in layers],
        "sliding_window": file["lfm3.attention.sliding_window"],
        "use_sandwich_norm": "blk.0.post_ffw_norm.weight" in file.tensors,
        "use_attention_gate": any(name.endswith(".attn_gate.weight") for name in file.tensors),
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": file["lfm3.rope.freq_base_swa"]},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": file["lfm3.rope.freq_base"],
                "partial_rotary_factor": turning / len(divisors),
            },
        },
    }


def _with_vision(decoder: dict[str, Any], file: GgufFile) -> dict[str, Any]:
    tower = {
        "hidden_size": file["clip.vision.embedding_length"],
        "num_hidden_layers": file["clip.vision.block_count"],
        "num_attention_heads": file["clip.vision.attention.head_count"],
        "patch_size": file["clip.vision.patch_size"],
    }
    config = {"text_config": decoder, "vision_config": tower, "tie_word_embeddings": decoder["tie_word_embeddings"]}
    if decoder["model_type"] == "lfm3":
        tower |= _lfm3_tower(file)
        return config | {"model_type": "lfm3_vl", "projector_hidden_size": file.tensors["mm.0.weight"].shape[0]}
    tower["layer_norm_eps"] = file["clip.vision.attention.layer_norm_epsilon"]
    tower["image_size"] = file["clip.vision.image_size"]
    merge = file["clip.vision.projector.scale_factor"]
    if decoder["model_type"] == "llama":
        return config | {"model_type": "idefics3", "scale_factor": merge}
    has_norm = "mm.input_norm.weight" in file.tensors
    return config | {"model_type": "lfm2_vl", "downsample_factor": merge, "projector_use_layernorm": has_norm}


def _lfm3_tower(file: GgufFile) -> dict[str, Any]:
    """llama.cpp converts only models whose other settings have transformers' defaults."""
    layers = range(file["clip.vision.block_count"])
    return {
        "layer_types": [
            "conv" if f"v.blk.{i}.conv2d_in_proj.weight" in file.tensors else "full_attention" for i in layers
        ],
        "intermediate_size": file["clip.vision.feed_forward_length"],
        "num_key_value_heads": file["clip.vision.attention.head_count_kv"],
        "norm_eps": file["clip.vision.attention.layer_norm_epsilon"],
        "spatial_merge_size": file["clip.vision.spatial_merge_size"],
        "temporal_patch_size": sum(name in file.tensors for name in FRAME_KERNELS),
    }


def _image_config(file: GgufFile, config: dict[str, Any]) -> dict[str, Any]:
    names = ("min_tiles", "max_tiles", "tile_size", "max_pixels_tolerance")
    settings = {name: file.get(f"clip.vision.preproc_{name}") for name in names}
    settings |= {name: file.get(f"clip.vision.{name}") for name in ("image_mean", "image_std")}
    settings["resample"] = RESAMPLING.get(file.get("clip.vision.image_resize_algo"), _unstated_resampling(config))
    if file.get("clip.projector_type") == "idefics3" and (longest := file.get("clip.vision.preproc_image_size")):
        settings["size"] = {"longest_edge": longest}
    elif most := file.get("clip.vision.image_max_pixels"):  # Despite their names, LFM3's two limits are areas.
        settings["size"] = {"shortest_edge": file["clip.vision.image_min_pixels"], "longest_edge": most}
    return {name: value for name, value in settings.items() if value is not None}


def _unstated_resampling(config: dict[str, Any]) -> int | None:
    """Older mmproj files do not say how to resize a picture. LFM2-VL and LFM2.5-VL-3B differ from their family.

    The former can be told by the norm in its projector, and the latter by its larger vocabulary.
    """
    if config["model_type"] != "lfm2_vl":
        return None
    is_bicubic = config["projector_use_layernorm"] or config["text_config"]["vocab_size"] > 2**16
    return RESAMPLING["bicubic"] if is_bicubic else None
