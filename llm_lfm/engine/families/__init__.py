"""The supported architectures. A new one is a file here and a row in `FAMILIES`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lfm_tasks.errors import ModelError

from ..config_files import config_errors, image_settings, read_config
from .base import Family
from .lfm2_vl import Lfm2Vl
from .smolvlm import SmolVlm
from .text import TextOnly

FAMILIES: dict[str, Callable[[Mapping[str, Any], Mapping[str, Any]], Family]] = {
    "lfm2_vl": Lfm2Vl,
    "lfm2-vl": Lfm2Vl,
    "idefics3": SmolVlm,
    "smolvlm": SmolVlm,
    "lfm2": TextOnly,
    "llama": TextOnly,
}


def family_of(folder: Path, *, has_tower: bool = True) -> Family:
    """Without its tower, a vision model still reads text."""
    config = read_config(folder)
    kind = str(config.get("model_type"))
    if kind not in FAMILIES:
        near = ("lfm-vl" if "vision_config" in config else "lfm") if kind.startswith("lfm") else "smolvlm"
        raise ModelError(
            f"{folder} holds a model of type {kind!r}. LFM2 and LFM2.5 (with or without VL), SmolVLM and SmolLM2 are "
            f"supported; the nearest built-in one is {near}."
        )
    with config_errors(folder / "config.json"):
        return (FAMILIES[kind] if has_tower else TextOnly)(config, image_settings(folder))
