"""Convert a checkpoint part by part, and keep for each part the fastest scheme that stays close to fp32."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lfm_tasks import ModelError

from ...spec import ModelSpec
from ..config_files import config_errors, read_json
from ..graphs.loader import DECODER_FILE, VISION_FILE
from ..processor import Processor
from ..store.entries import announce
from ..store.hub import adapter_folder
from ..store.sources import ModelFiles
from . import calibration, lfm2, llama, lora
from .checkpoint import Checkpoint, open_safetensors
from .drift import DriftProbe, excess
from .graph import Graph
from .layers import INPUT_PREFIX, TAP_PREFIX, GraphOptions, Layers
from .schemes import SCHEMES, LayerRules

Builder = Callable[[Layers, Mapping[str, Any], Path], None]
BUILDERS: dict[str, dict[str, Builder]] = {
    "lfm2": {"vision": lfm2.build_vision, "decoder": lfm2.build_decoder},
    "llama": {"vision": llama.build_vision, "decoder": llama.build_decoder},
}
FILES = {"vision": VISION_FILE, "decoder": DECODER_FILE}
Drifts = dict[str, dict[str, float]]


def open_source(spec: ModelSpec, folder: Path, chosen: ModelFiles, target: Path) -> tuple[Checkpoint, Path]:
    """The weights with their adapters merged, and the folder of their settings."""
    if chosen.kind == "gguf":
        from .gguf_checkpoint import open_gguf

        checkpoint, folder = open_gguf(target, *(folder / name for name in chosen.graphs.values())), target
        if not spec.tokenizer and not (target / "tokenizer.json").exists():
            raise ModelError(
                f"{checkpoint.origin} has a kind of tokenizer that is not known. Give its own, with --tokenizer."
            )
    else:
        checkpoint = open_safetensors(folder)
    for adapter in spec.lora:
        home = Path(adapter.source)
        lora.merge(checkpoint, home if home.is_absolute() else adapter_folder(adapter.source), adapter.weight)
    return checkpoint, folder


def convert(spec: ModelSpec, checkpoint: Checkpoint, settings: Path, target: Path) -> tuple[dict[str, str], Drifts]:
    """Write the graphs into `target`. Returns each part's scheme, and its drift from fp32."""
    processor, config, rules = Processor(settings, spec), read_json(settings / "config.json"), LayerRules(spec.layers)
    precision, builders = spec.wanted_precision, BUILDERS[processor.family.architecture]
    parts = ["vision", "decoder"] if processor.family.has_vision else ["decoder"]
    is_portable = precision == "fp16" or not spec.on_cpu
    needs_data = "int4" in (precision, *spec.layers.values())
    prompts = calibration.prompts_for(processor, spec.calibration) if needs_data else []

    def write(part: str, options: GraphOptions) -> None:
        with Graph(target / FILES[part]) as graph, config_errors(settings / "config.json"):
            builders[part](Layers(graph, checkpoint, part, rules, options), config, target)

    announce("  writing fp32 graphs")
    is_exact = precision == "fp32" and not spec.layers
    taps = () if is_exact else (TAP_PREFIX, *[INPUT_PREFIX] * needs_data)
    for part in parts:
        write(
            part,
            GraphOptions(is_portable=is_portable)
            if is_exact
            else GraphOptions(taps=taps if part == "decoder" else taps[:1]),
        )
    checkpoint.require_all_used()
    rules.require_all_matched()
    schemes: dict[str, str] = dict.fromkeys(parts, precision)
    drifts: Drifts = {}
    if is_exact:
        return schemes, drifts
    probe = DriftProbe(processor)
    with tempfile.TemporaryDirectory(dir=target, ignore_cleanup_errors=True) as scratch:
        for part in parts:
            announce(f"  quantising the {part} part and comparing it with fp32")
            exact = probe.run(part, target)
            scheme = "int8" if (part, precision) == ("vision", "int4") else precision
            options = GraphOptions(is_portable=is_portable, channel_rms=exact.channel_rms)
            if part == "decoder" and needs_data:
                announce(f"  calibrating on {len(prompts)} prompts, which takes a few minutes")
                options = replace(
                    options, covariances=calibration.covariances(processor, target, prompts, Path(scratch))
                )
            while True:
                write(part, replace(options, scheme=scheme))
                schemes[part], drifts[part] = scheme, probe.run(part, target).drift_from(exact)
                problem = excess(part, drifts[part], is_coarse=part == "decoder" and needs_data)
                if not problem or not (safer := SCHEMES[scheme].safer):
                    break
                announce(
                    f"  the {part} part drifts from fp32 as {scheme} ({problem}), "
                    f"so it gets {safer}: slower, more exact"
                )
                scheme = safer
            del options  # Windows cannot delete a file that is still mapped.
    return schemes, drifts
