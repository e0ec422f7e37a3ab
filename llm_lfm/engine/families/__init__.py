"""The supported architectures. A new one is a file here and a row in `FAMILIES`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lfm_tasks.errors import ModelError

from ..settings import image_settings, read_json, reading
from .base import Family
from .lfm2_vl import Lfm2Vl
from .smolvlm import SmolVlm

FAMILIES: dict[str, Callable[[Mapping[str, Any], Mapping[str, Any]], Family]] = {
    "lfm2_vl": Lfm2Vl,
    "lfm2-vl": Lfm2Vl,
    "idefics3": SmolVlm,
    "smolvlm": SmolVlm,
}


def family_of(folder: Path) -> Family:
    config = read_json(folder / "config.json")
    kind = str(config.get("model_type"))
    if kind not in FAMILIES:
        raise ModelError(f"{folder} holds a model of type {kind!r}. LFM2-VL, LFM2.5-VL and SmolVLM are supported.")
    with reading(folder / "config.json"):
        return FAMILIES[kind](config, image_settings(folder))
