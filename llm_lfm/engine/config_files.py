"""Read a model folder's JSON files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lfm_tasks.errors import ModelError, TaskError, first_line
from lfm_tasks.text_files import read_text

# The files of a model folder, other than its weights.
SETTINGS_FILES = (
    "config.json", "genai_config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json",
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
    "LICENSE", "README.md",
)  # fmt: skip


def read_file(path: Path, *, is_users: bool = False) -> str:
    """A model's own files are in a Unicode encoding, as JSON requires. Only a user's needs the slower detection."""
    try:
        return read_text(path) if is_users else (data := path.read_bytes()).decode(json.detect_encoding(data))
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Give the folder that holds the whole model.") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {first_line(error)}. Fetch the model again.") from None


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    return parse_json(read_file(path), path)


def parse_json(text: str, path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON ({first_line(error)}). Correct it, or fetch it again.") from None
    if not isinstance(settings, dict):
        raise ModelError(f"{path} should hold a JSON object. Correct it, or fetch it again.")
    return settings


def read_config(folder: Path) -> dict[str, Any]:
    """Read config.json. An onnxruntime-genai export has none, so the needed keys come from its genai_config.json."""
    if (folder / "config.json").exists() or not (path := folder / "genai_config.json").exists():
        return read_json(folder / "config.json")
    with config_errors(path):
        model = read_json(path)["model"]
        text = {"hidden_size": model["decoder"]["hidden_size"], "head_dim": model["decoder"]["head_size"]}
        text |= {"vocab_size": model["vocab_size"], "max_position_embeddings": model["context_length"]}
        if model["type"] == "lfm2_vl":
            return {"model_type": "lfm2_vl", "text_config": text, "vision_config": {}}
        return text | {"model_type": model["type"].removesuffix("_vl_text")}


def image_settings(folder: Path) -> dict[str, Any]:
    """The two processor files, merged. Either may be missing."""
    processor = read_json(folder / "processor_config.json", optional=True)
    flat = read_json(folder / "preprocessor_config.json", optional=True)
    return flat | processor | dict(processor.get("image_processor") or {})


@contextmanager
def config_errors(what: Path | str) -> Iterator[None]:
    """Turn the errors that a missing or mistyped setting causes into a `ModelError` that names the file."""
    try:
        yield
    except TaskError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        problem = f"lacks the setting {error}" if isinstance(error, KeyError) else f"is wrong ({first_line(error)})"
        raise ModelError(f"{what} {problem}. Use the model's files as they were published.") from error
