"""Turn the settings inside GGUF files into the config files, tokenizer and chat template of transformers."""

from typing import Any

from lfm_tasks import ModelError

from .gguf_file import GgufFile

CONTROL, USER_DEFINED, UNUSED = 3, 4, 5  # GGUF's token types.
RESAMPLING = {"lanczos": 1, "bilinear": 2, "bicubic": 3}
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
_BY_PATTERN = [{"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated", "invert": False}, _BYTES]
# A GGUF file gives only the name of its pre-tokenizer, so the definitions are here.
_PRE_TOKENIZERS = {
    **dict.fromkeys(("lfm2", "llama3", "llama-bpe"), _BY_PATTERN),
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES | {"use_regex": True}],
    "gpt-2": [_BYTES | {"use_regex": True}],
}


def files(text: GgufFile, vision: GgufFile | None) -> dict[str, Any]:
    """Return each file's name and its content, which is text or a JSON value."""
    tokens = text["tokenizer.ggml.tokens"]
    ids = {role: text.get(f"tokenizer.ggml.{role}_token_id") for role in ("bos", "eos", "eot")}
    found: dict[str, Any] = {
        "config.json": _text_config(text),
        "generation_config.json": {"eos_token_id": [ids[role] for role in ("eos", "eot") if ids[role] is not None]},
        "tokenizer_config.json": {f"{role}_token": tokens[token] for role, token in ids.items() if token is not None},
    }
    if text.get("tokenizer.ggml.model") == "gpt2" and text.get("tokenizer.ggml.pre") in _PRE_TOKENIZERS:
        found["tokenizer.json"] = _tokenizer(text, tokens)
    if template := text.get("tokenizer.chat_template"):
        found["chat_template.jinja"] = template
    if licence := text.get("general.license.name") or text.get("general.license"):
        found["README.md"] = f"---\nlicense: {licence}\n---\n"
    if vision:
        if "<image>" not in tokens:
            raise ModelError(f"{text.path} has no <image> token, so it is not the model of {vision.path.name}.")
        found["config.json"] = _with_vision(found["config.json"], vision) | {"image_token_id": tokens.index("<image>")}
        found["preprocessor_config.json"] = _image_config(vision)
    return found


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
        "rope_theta": file.get(f"{kind}.rope.freq_base", 1e4),
        "norm_eps" if kind == "lfm2" else "rms_norm_eps": file[f"{kind}.attention.layer_norm_rms_epsilon"],
        "tie_word_embeddings": "output.weight" not in file.tensors,
    }
    if kind == "lfm2":
        config["layer_types"] = ["full_attention" if count else "conv" for count in kv_heads]
        config["conv_L_cache"] = file["lfm2.shortconv.l_cache"]
    return config


def _with_vision(decoder: dict[str, Any], file: GgufFile) -> dict[str, Any]:
    tower = {
        "hidden_size": file["clip.vision.embedding_length"],
        "num_hidden_layers": file["clip.vision.block_count"],
        "num_attention_heads": file["clip.vision.attention.head_count"],
        "layer_norm_eps": file["clip.vision.attention.layer_norm_epsilon"],
        "patch_size": file["clip.vision.patch_size"],
        "image_size": file["clip.vision.image_size"],
    }
    merge = file["clip.vision.projector.scale_factor"]
    config = {"text_config": decoder, "vision_config": tower, "tie_word_embeddings": decoder["tie_word_embeddings"]}
    if decoder["model_type"] == "llama":
        return config | {"model_type": "idefics3", "scale_factor": merge}
    has_norm = "mm.input_norm.weight" in file.tensors
    return config | {"model_type": "lfm2_vl", "downsample_factor": merge, "projector_use_layernorm": has_norm}


def _image_config(file: GgufFile) -> dict[str, Any]:
    names = ("min_tiles", "max_tiles", "tile_size", "max_pixels_tolerance")
    settings = {name: file.get(f"clip.vision.preproc_{name}") for name in names}
    settings |= {name: file.get(f"clip.vision.{name}") for name in ("image_mean", "image_std")}
    # LFM2-VL resizes bicubically. It can be told from LFM2.5-VL by the norm in its projector.
    default = RESAMPLING["bicubic"] if "mm.input_norm.weight" in file.tensors else None
    settings["resample"] = RESAMPLING.get(file.get("clip.vision.image_resize_algo"), default)
    if file.get("clip.projector_type") == "idefics3" and (longest := file.get("clip.vision.preproc_image_size")):
        settings["size"] = {"longest_edge": longest}
    return {name: value for name, value in settings.items() if value is not None}


def _tokenizer(file: GgufFile, tokens: list[str]) -> dict[str, Any]:
    kinds = file["tokenizer.ggml.token_type"]
    splitter = _PRE_TOKENIZERS[file["tokenizer.ggml.pre"]]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    numbered = enumerate(zip(tokens, kinds, strict=True))
    listed = [(token, name, kind) for token, (name, kind) in numbered if kind != UNUSED]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": name, "special": kind == CONTROL} | flags
            for token, name, kind in listed
            if kind in (CONTROL, USER_DEFINED)
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitter},
        "decoder": _BYTES,
        "model": {
            "type": "BPE",
            "vocab": {name: token for token, name, _ in listed},
            "merges": [merge.split(" ") for merge in file["tokenizer.ggml.merges"]],
            "ignore_merges": splitter is _BY_PATTERN,
        },
    }
