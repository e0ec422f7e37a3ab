"""Open a model's weights, with the adapters or experts that its spec adds to them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lfm_tasks import ModelError

from ...spec import ModelSpec
from ..families import family_of
from ..store.hub import adapter_folder
from ..store.mixtures import xlora_files
from ..store.sources import ModelFiles
from . import lora
from .anymoe import AnyMoeLayers, add_experts, check_anymoe
from .checkpoint import Checkpoint, open_safetensors
from .layers import Layers
from .xlora import read_xlora
from .xlora_layers import XLoraLayers


class Source(NamedTuple):
    checkpoint: Checkpoint  # Its ordinary adapters are merged.
    settings: Path  # The folder that holds its config files.
    decoder_layers: Callable[..., Layers]  # A mixture has its own kind of `Layers`.


def check_additions(spec: ModelSpec) -> None:
    """Raise any error in the spec's local adapters and experts that can be found without the base model."""
    folders = [path for adapter in spec.lora if (path := Path(adapter.source)).is_absolute()]
    if xlora := xlora_files(spec):
        folders.remove(xlora.config_path.parent)
        folders += xlora.adapters
    for folder in folders:
        lora.check_adapter(folder)
    if spec.anymoe:
        check_anymoe(spec.anymoe)


def open_source(spec: ModelSpec, folder: Path, chosen: ModelFiles, target: Path) -> Source:
    if chosen.kind == "gguf":
        from .gguf_checkpoint import open_gguf

        checkpoint = open_gguf(spec, target, *(folder / name for name in chosen.graphs.values()))
        folder = target
        if not spec.tokenizer and not (target / "tokenizer.json").exists():
            raise ModelError(
                f"{checkpoint.origin} has a kind of tokenizer that is not known. Give its own, with --tokenizer."
            )
    else:
        checkpoint = open_safetensors(folder)
    xlora, width = xlora_files(spec), family_of(folder).width
    layers: Callable[..., Layers] = Layers
    for adapter in spec.lora:
        path = Path(adapter.source)
        if xlora and path == xlora.config_path.parent:
            layers = partial(XLoraLayers, read_xlora(xlora, checkpoint, width, adapter.weight))
        else:
            weights = path if path.is_absolute() else adapter_folder(adapter.source, verify=True)
            lora.merge(checkpoint, weights, adapter.weight)
    if spec.anymoe:
        layers = partial(AnyMoeLayers, add_experts(spec.anymoe, checkpoint, width))
    return Source(checkpoint, folder, layers)
