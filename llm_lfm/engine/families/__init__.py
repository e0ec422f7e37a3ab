"""The supported architectures. To add one, write a module here and add a row to `FAMILIES`."""

from collections.abc import Callable
from pathlib import Path

from lfm_tasks.errors import ModelError

from ..config_files import config_errors, image_settings, read_config
from .base import Config, Family
from .lfm2_vl import Lfm2Vl
from .lfm3_vl import Lfm3Vl
from .smolvlm import SmolVlm
from .text import TextOnly

FAMILIES: dict[str, Callable[[Config, Config], Family]] = {
    "lfm2_vl": Lfm2Vl,
    "lfm2-vl": Lfm2Vl,
    "lfm3_vl": Lfm3Vl,
    "idefics3": SmolVlm,
    "smolvlm": SmolVlm,
    "lfm2": TextOnly,
    "lfm3": TextOnly,
    "llama": TextOnly,
}


def family_of(folder: Path, *, has_vision: bool = True) -> Family:
    """Return the family of the model in `folder`. With `has_vision` off, a vision model is treated as text-only."""
    config = read_config(folder)
    kind = str(config.get("model_type"))
    if kind not in FAMILIES:
        lfm = "lfm" if "vision_config" not in config else "lfm3-vl" if kind.startswith("lfm3") else "lfm-vl"
        raise ModelError(
            f"{folder} holds a model of type {kind!r}. LFM2, LFM2.5 and LFM3 (with or without VL), SmolVLM and SmolLM2 "
            f"are supported; the nearest built-in one is {lfm if kind.startswith('lfm') else 'smolvlm'}."
        )
    with config_errors(folder / "config.json"):
        return (FAMILIES[kind] if has_vision else TextOnly)(config, image_settings(folder))
