"""Choose the files that a model needs from a repository or folder, and identify their format."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lfm_tasks import ModelError

from ...spec import ModelSpec, is_ggml, is_gguf, is_model_file
from ..config_files import SETTINGS_FILES

_CHECKPOINT = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_STEMS = {
    "decoder": ("decoder_model_merged", "decoder", "model"),
    "embedder": ("embed_tokens", "embeddings"),
    "vision": ("vision_encoder", "embed_images"),
}
_EIGHT_BITS = ("q8", "int8", "quantized", "uint8")
# The variants of published graphs at each precision, best first. A variant is a file name's suffix, or "fp32" if none.
_VARIANTS = {"int8": _EIGHT_BITS, "fp32": ("fp32",), "int4": ("q4", "q4f32", "q4f16"), "fp16": ("fp16",)}
# Best first. The weights are quantised again, so the most exact type is best.
_GGUF_TYPES = ("bf16", "f16", "f32", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0")


@dataclass(frozen=True, slots=True)
class ModelFiles:
    """`files` lists every file needed. `graphs` names the published ONNX graphs or the GGUF files, by role.

    The kind "gguf" includes its forerunner, GGML.
    """

    kind: Literal["safetensors", "gguf", "onnx"]
    files: list[str]
    precision: str
    graphs: dict[str, str] = field(default_factory=dict)


def choose(spec: ModelSpec, names: Collection[str]) -> ModelFiles:
    settings = [name for name in names if name in SETTINGS_FILES]
    wants_gguf = spec.file or spec.mmproj or is_model_file(spec.source)
    wants_onnx = spec.variant or spec.vision_variant
    weights = sorted(filter(_CHECKPOINT.fullmatch, names))
    if weights and not wants_gguf and not wants_onnx:
        _require_all_shards(spec, weights)
        return ModelFiles("safetensors", settings + weights, spec.wanted_precision)
    if not wants_gguf and _variants(names, "decoder"):
        return _published(spec, names, settings)
    if not wants_onnx and (wants_gguf or _llama_cpp_files(names)):
        return _gguf(spec, names)
    if wants_onnx:
        raise ModelError(f"variant picks among published ONNX graphs, and {spec.source} has none. Remove it.")
    if pickled := [name for name in names if re.fullmatch(r"pytorch_model.*\.bin|.*\.pth?", name)]:
        raise ModelError(f"{pickled[0]} in {spec.source} is a pickle, which can run code. Save it as safetensors.")
    if "adapter_config.json" in names:
        raise ModelError(f"{spec.source} is an adapter. Add its base model, with: --lora {spec.source}")
    raise ModelError(
        f"{spec.source} has neither model.safetensors, nor a GGUF file, nor an ONNX decoder. "
        "Give the folder or hub id of a whole model."
    )


def _require_all_shards(spec: ModelSpec, weights: Sequence[str]) -> None:
    counts = Counter(int(found[1]) for name in weights if (found := re.search(r"-of-(\d+)", name)))
    if counts and "model.safetensors" not in weights and all(present < total for total, present in counts.items()):
        total, present = counts.most_common(1)[0]
        raise ModelError(f"{spec.source} has only {present} of its {total} safetensors files. Fetch the model again.")


def _variants(names: Iterable[str], role: str) -> dict[str, str]:
    """Map each variant that is published for this role to its graph's file name."""
    for stem in _STEMS[role]:
        pattern = re.compile(rf"(?:onnx/)?{stem}(?:_([a-z0-9]+))?\.onnx")
        if found := {match[1] or "fp32": match[0] for match in map(pattern.fullmatch, sorted(names)) if match}:
            return found
    return {}


def _published(spec: ModelSpec, names: Collection[str], settings: list[str]) -> ModelFiles:
    for key in ("lora", "anymoe", "layers", "calibration"):
        if getattr(spec, key):
            raise ModelError(f"{spec.source} runs as it was published, so {key} cannot apply. Use its safetensors.")
    decoders = _variants(names, "decoder")
    order = [spec.precision] if spec.precision else [spec.wanted_precision, *_VARIANTS]
    wanted = [spec.variant] if spec.variant else [name for precision in order for name in _VARIANTS[precision]]
    if not spec.on_cpu and spec.precision == "int4" and not spec.variant:
        wanted.insert(0, "q4f16")  # With fp32 activations, a GPU would leave attention to the CPU.
    if not spec.precision and not spec.variant:
        wanted += list(decoders)
    variant = _first_available(decoders, wanted, spec, "decoder")
    precision = next((name for name, variants in _VARIANTS.items() if variant in variants), variant)
    if spec.precision and spec.precision != precision:
        raise ModelError(f"variant {variant} is not precision {spec.precision}. Keep one of the two.")
    graphs = {"decoder": decoders[variant]}
    same = [variant] if precision in ("fp32", "fp16") else []
    if embedders := _variants(names, "embedder"):
        wanted = [*same, "fp16", "fp32", variant, *embedders]
        graphs["embedder"] = embedders[_first_available(embedders, wanted, spec, "embedder")]
    if (vision_graphs := _variants(names, "vision")) or spec.vision_variant:
        # These come before the decoder's variant, because the vision encoder is inaccurate at 4 bits.
        accurate = [*same, *_EIGHT_BITS, "fp32", "fp16"] if spec.on_cpu else [*same, "fp16", "fp32"]
        wanted = [spec.vision_variant] if spec.vision_variant else [*accurate, variant, *vision_graphs]
        graphs["vision"] = vision_graphs[_first_available(vision_graphs, wanted, spec, "vision")]
    files = sorted(name for name in names if name.startswith(tuple(graphs.values())))
    # onnxruntime-genai uses the same file name for every precision.
    is_unlabelled = "genai_config.json" in names and list(decoders) == ["fp32"]
    return ModelFiles("onnx", settings + files, "published" if is_unlabelled else precision, graphs)


def _first_available(found: Collection[str], wanted: Sequence[str], spec: ModelSpec, role: str) -> str:
    if chosen := next((name for name in wanted if name in found), None):
        return chosen
    precisions = [name for name, variants in _VARIANTS.items() if set(variants) & set(found) and role == "decoder"]
    fix = f"Choose precision {' or '.join(precisions)}, or a" if precisions else "Choose a"
    raise ModelError(
        f"{spec.source} has no {wanted[0]} {role} graph. {fix} variant among: {', '.join(found) or 'none'}."
    )


def _gguf(spec: ModelSpec, names: Collection[str]) -> ModelFiles:
    named = (spec.file, Path(spec.source).name)
    ggufs = sorted({*_llama_cpp_files(names), *(name for name in names if is_ggml(name) and name in named)})
    projectors = [name for name in ggufs if "mmproj" in name.lower()]
    models = [name for name in ggufs if name not in projectors]
    is_file = spec.is_local and is_model_file(spec.source)
    if is_file and spec.file:
        raise ModelError(f"file picks among a folder's GGUF files, and {spec.source} is one already. Remove it.")
    if is_file:  # Its folder may hold the mmproj files of other models, so none is guessed.
        text, vision = Path(spec.source).name, spec.mmproj
    else:
        text, vision = spec.file or _most_exact(models), spec.mmproj or _most_exact(projectors)
    for name in filter(None, (text or "model file", vision)):
        if name not in ggufs and not (Path(name).is_absolute() and Path(name).is_file()):
            raise ModelError(f"{spec.source} has no GGUF {name}. It has: {', '.join(ggufs) or 'none'}.")
    graphs = {"decoder": text} | ({"vision": vision} if vision else {})
    notices = [name for name in names if name in ("LICENSE", "README.md") and not is_file]
    weights = [name for name in graphs.values() if name in names]
    return ModelFiles("gguf", notices + weights, spec.wanted_precision, graphs)


def _llama_cpp_files(names: Collection[str]) -> list[str]:
    """The GGUF files, or else the GGML files. Those end in .bin as pickles do, but have "ggml" in their names."""
    return list(filter(is_gguf, names)) or [name for name in names if is_ggml(name) and "ggml" in name.lower()]


def _most_exact(ggufs: Sequence[str]) -> str:
    """Return the file with the most exact type. Unknown types come last. With no files, return an empty string."""
    return next((name for kind in (*_GGUF_TYPES, "") for name in ggufs if kind in name.lower()), "")


def folder_of(spec: ModelSpec) -> Path:
    return Path(spec.source).parent if is_model_file(spec.source) else Path(spec.source)


def list_folder(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise ModelError(f"The model folder {folder} does not exist. Restore it, or point the model at another one.")
    # On a drive that is not its own, macOS keeps the metadata of model.gguf in ._model.gguf.
    paths = (*folder.glob("*"), *folder.glob("onnx/*"))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file() and path.name[:2] != "._"]


def licence_of(folder: Path) -> str:
    """Read the licence's name from the model card's front matter, or from the first line of the licence file."""
    card, licence = (
        path.read_text(encoding="utf-8", errors="replace")[:4000] if path.exists() else ""
        for path in (folder / "README.md", folder / "LICENSE")
    )
    found = re.search(r"^license_name: *(\S+)", card, re.M) or re.search(r"^license: *(\S+)", card, re.M)
    return found[1] if found else next(iter(licence.strip().splitlines()), "not stated")[:80]


def describe_licence(licence: str) -> str:
    if licence.lower().startswith("lfm"):
        return "LFM Open License v1.0 (commercial use is free below USD 10 million of annual revenue)"
    return licence
