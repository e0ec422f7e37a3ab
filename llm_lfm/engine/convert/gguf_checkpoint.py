"""Read llama.cpp's GGUF and GGML files as a checkpoint, with transformers' tensor names and config files."""

import json
from pathlib import Path

from lfm_tasks.errors import ModelError

from ...spec import ModelSpec, is_gguf
from ..config_files import config_errors
from . import gguf_config
from .checkpoint import Checkpoint
from .ggml_file import GgmlFile
from .gguf_file import GgufFile
from .gguf_tensors import ARCHITECTURES, text_tensors, vision_tensors


def check_gguf(spec: ModelSpec, text_path: Path, vision_path: Path | None = None) -> tuple[GgufFile, GgufFile | None]:
    """Open a model's main file and its mmproj file, and check that they are supported and belong together."""
    text = GgufFile(text_path) if is_gguf(text_path.name) else GgmlFile(text_path)
    if isinstance(text, GgmlFile) and not (spec.tokenizer and spec.chat_template):
        raise ModelError(
            f"{text_path} is a GGML file, which has no chat template and only part of a tokenizer. "
            "Give the original model's, with --tokenizer and --chat-template."
        )
    vision = GgufFile(vision_path) if vision_path else None
    if (architecture := text["general.architecture"]) == "clip":
        raise ModelError(f"{text_path} holds only a vision tower. Give the model's main file, and this as --mmproj.")
    if architecture not in ARCHITECTURES:
        raise ModelError(
            f"{text_path} holds a model of type {architecture!r}. "
            "lfm2, lfm3 and llama (SmolLM2, SmolVLM) are supported."
        )
    if text.get(f"{architecture}.attention.causal") is False:
        raise ModelError(f"{text_path} holds a model that reads text both ways, and writes none. Use a chat model.")
    if vision and vision.get("clip.has_audio_encoder"):
        raise ModelError(f"{vision_path} holds an audio encoder, which is not supported. Use a VL model.")
    if vision and (
        vision.get("clip.projector_type", vision.get("clip.vision.projector_type"))
        != ARCHITECTURES[architecture].projector_type
        or vision.get("clip.vision.projection_dim") != text[f"{architecture}.embedding_length"]
    ):
        raise ModelError(f"{vision_path} is not the mmproj file of {text_path.name}. Use the one published with it.")
    return text, vision


def open_gguf(spec: ModelSpec, settings: Path, text_path: Path, vision_path: Path | None = None) -> Checkpoint:
    """Return the weights, and write the config files, tokenizer and chat template into the folder `settings`."""
    text, vision = check_gguf(spec, text_path, vision_path)
    with config_errors(text_path):
        tensors = text_tensors(text, has_vision=vision is not None)
        tensors |= vision_tensors(vision, text["general.architecture"]) if vision else {}
        for name, content in gguf_config.files(text, vision).items():
            if not (settings / name).exists():
                (settings / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return Checkpoint(text_path, tensors)
