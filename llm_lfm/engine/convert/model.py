"""Convert a checkpoint part by part, and keep for each part the fastest scheme that stays close to fp32."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..arrays import Floats
from ..families.lfm2_vl import Lfm2Vl
from ..families.smolvlm import SmolVlm
from ..graphs import DECODER_FILE, VISION_FILE
from ..language import Language
from ..settings import read_json, reading
from ..store import say
from . import lfm2, llama
from .checkpoint import Checkpoint
from .drift import Probe, excess
from .graph import Graph
from .layers import Layers
from .schemes import SCHEMES

Builder = Callable[[Layers, Mapping[str, Any], Path], None]

BUILDERS: dict[type, dict[str, Builder]] = {
    Lfm2Vl: {"vision": lfm2.vision, "decoder": lfm2.decoder},
    SmolVlm: {"vision": llama.vision, "decoder": llama.decoder},
}
FILES = {"vision": VISION_FILE, "decoder": DECODER_FILE}


def convert(source: Path, target: Path, precision: str) -> tuple[dict[str, str], dict[str, dict[str, float]]]:
    """Write the graphs into `target`. Returns each part's scheme, and its drift from fp32."""
    language, checkpoint, config = Language(source), Checkpoint(source), read_json(source / "config.json")
    builders = BUILDERS[type(language.family)]

    def write(part: str, scheme: str, loudness: Mapping[str, Floats], tapped: bool = False) -> None:
        with Graph(target / FILES[part]) as graph, reading(source / "config.json"):
            builders[part](Layers(graph, checkpoint, SCHEMES[scheme], loudness, tapped=tapped), config, target)

    say("  writing fp32 graphs")
    for part in builders:
        write(part, "fp32", {}, tapped=precision != "fp32")
    checkpoint.require_all_used()
    schemes, drifts = dict.fromkeys(builders, "fp32"), {}
    if precision == "fp32":
        return schemes, {}
    probe = Probe(language)
    for part in builders:
        say(f"  quantising the {part} part and comparing it with fp32")
        exact = probe.run(part, target)
        for scheme, safer in zip(SCHEMES, list(SCHEMES)[1:], strict=False):
            write(part, scheme, exact.loudness)
            drift = probe.run(part, target).drift_from(exact)
            if not (problem := excess(part, drift)):
                schemes[part], drifts[part] = scheme, drift
                break
            say(f"  the {part} part drifts from fp32 as {scheme} ({problem}), so it gets {safer}: slower, more exact")
        else:
            write(part, "fp32", {})
    return schemes, drifts
