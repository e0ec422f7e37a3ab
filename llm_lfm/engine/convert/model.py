"""Convert a checkpoint's parts, vision and decoder. A part that drifts too far from fp32 gets a more exact scheme."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

from lfm_tasks import ModelError

from ...spec import ModelSpec
from ..config_files import config_errors, read_json
from ..processor import Processor
from ..store.entries import announce
from . import calibration
from .builders import BUILDERS
from .disk_space import calibration_bytes, needed_bytes, require_disk_space
from .drift import FILES, DriftProbe, exceeded_bound
from .graph import Graph
from .layers import GraphOptions, Layers
from .schemes import QUICK_INT8, LayerRules, fallback
from .source import Source

Drifts = dict[str, dict[str, float]]


def convert(spec: ModelSpec, source: Source, target: Path) -> tuple[dict[str, str], Drifts]:
    """Write the graphs into `target`. Return each part's scheme, and its drift from fp32."""
    checkpoint, settings = source.checkpoint, source.settings
    processor = Processor(settings, spec)
    config = read_json(settings / "config.json")
    precision, rules = spec.wanted_precision, LayerRules(spec.layers)
    parts = ["vision", "decoder"] if processor.family.has_vision else ["decoder"]
    is_portable = precision == "fp16" or not spec.on_cpu
    has_int4 = "int4" in (precision, *spec.layers.values())
    has_int8 = "int8" in (precision, *spec.layers.values())
    prompts = calibration.prompts_for(processor, spec.calibration) if has_int4 else []

    def write(part: str, options: GraphOptions) -> None:
        with Graph(target / FILES[part]) as graph, config_errors(settings / "config.json"):
            layers = (source.decoder_layers if part == "decoder" else Layers)(graph, checkpoint, part, rules, options)
            BUILDERS[processor.family.architecture][part](layers, config)

    require_disk_space("Converting", needed_bytes(checkpoint), target)
    announce("  writing fp32 graphs")
    is_all_fp32 = precision == "fp32" and not spec.layers
    for part in parts:
        if is_all_fp32:
            write(part, GraphOptions(is_portable=is_portable))
        else:  # This graph is only the baseline for measurements. The final one overwrites it below.
            write(part, GraphOptions(record_rms=True, record_inputs=part == "decoder"))
    checkpoint.require_all_used()
    rules.require_all_matched()
    schemes: dict[str, str] = dict.fromkeys(parts, precision)
    drifts: Drifts = {}
    if is_all_fp32:
        return schemes, drifts
    probe = DriftProbe(processor)
    with tempfile.TemporaryDirectory(dir=target, ignore_cleanup_errors=True) as scratch:
        for part in parts:
            announce(f"  quantising the {part} part and comparing it with fp32")
            baseline = probe.baseline(part, target)
            scheme = QUICK_INT8 if part == "vision" and precision in ("int8", "int4") else precision
            samples = probe.samples(target) if part == "decoder" and has_int8 else {}
            options = GraphOptions(is_portable=is_portable, channel_rms=baseline.channel_rms, samples=samples)
            is_calibrated = part == "decoder" and has_int4
            covariances = {}
            if is_calibrated:
                require_disk_space("Calibrating", calibration_bytes(map(len, baseline.channel_rms.values())), target)
                announce(f"  calibrating on {len(prompts)} prompts, which takes a few minutes")
                covariances = calibration.covariances(processor, target, prompts, Path(scratch))
            while True:
                write(part, replace(options, scheme=scheme, covariances=covariances))
                schemes[part] = scheme
                drifts[part] = probe.drift(part, target, baseline)
                problem = exceeded_bound(part, drifts[part], has_int4=is_calibrated, is_quick=scheme == QUICK_INT8)
                if not problem or not (following := fallback(part, scheme)):
                    break
                announce(
                    f"  the {part} part drifts from fp32 as {scheme} ({problem}), "
                    f"so it gets {following}: slower, more exact"
                )
                scheme = following
            del covariances  # They are mapped from `scratch`, and Windows cannot delete a file that is still mapped.
            if problem:
                _report_remaining_drift(part, problem, drifts[part])
    return schemes, drifts


def _report_remaining_drift(part: str, problem: str, drift: dict[str, float]) -> None:
    """The part is at fp32, so the drift comes from the layers that `layers` holds at another precision."""
    fix = "Give its layers a more exact precision in the layers setting, or remove that setting."
    if not all(map(math.isfinite, drift.values())):
        raise ModelError(f"The {part} part gives NaN or infinity once it is converted. {fix}")
    announce(f"Warning: the {part} part still drifts too far from fp32 ({problem}), so answers may be wrong. {fix}")
