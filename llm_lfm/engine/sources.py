"""Which files of a repository or folder a model needs."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from lfm_tasks import ModelError

from .settings import SETTINGS_FILES

# File suffixes of Liquid's export. It has no quantised embeddings, and 4-bit vision is poor.
PUBLISHED_VARIANTS = {
    "fp32": {"vision_encoder": "", "embed_tokens": "", "decoder_model_merged": ""},
    "int8": {"vision_encoder": "_q8", "embed_tokens": "_fp16", "decoder_model_merged": "_q8"},
    "int4": {"vision_encoder": "_q8", "embed_tokens": "_fp16", "decoder_model_merged": "_q4"},
}
_CHECKPOINT = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")


def published_graphs(names: Collection[str], precision: str, source: str) -> dict[str, str]:
    """The graphs to run as they are, or nothing if there is a checkpoint to convert."""
    if any(map(_CHECKPOINT.fullmatch, names)):
        if precision == "int4":
            raise ModelError(f"{source} can be converted to int8 or fp32. int4 exists only in published ONNX exports.")
        return {}
    folder = next(
        (name.rpartition("decoder_model_merged")[0] for name in names if "decoder_model_merged" in name), None
    )
    if folder is None:
        raise ModelError(
            f"{source} has neither model.safetensors nor onnx/decoder_model_merged.onnx. "
            "Give the folder or hub id of a whole model."
        )

    def variant(name: str) -> dict[str, str]:
        return {stem: f"{folder}{stem}{suffix}.onnx" for stem, suffix in PUBLISHED_VARIANTS[name].items()}

    if missing := [name for name in variant(precision).values() if name not in names]:
        whole = [name for name in PUBLISHED_VARIANTS if all(file in names for file in variant(name).values())]
        fix = f"Choose precision {' or '.join(whole)}" if whole else "Fetch the whole export again"
        raise ModelError(f"{source} lacks {', '.join(missing)}, needed for {precision}. {fix}.")
    return variant(precision)


def needed_files(names: Collection[str], graphs: dict[str, str]) -> list[str]:
    def is_weights(name: str) -> bool:
        return name.startswith(tuple(graphs.values())) if graphs else bool(_CHECKPOINT.fullmatch(name))

    return sorted(name for name in names if name in SETTINGS_FILES or is_weights(name))


def list_folder(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise ModelError(f"The model folder {folder} does not exist. Restore it, or point the model at another one.")
    paths = (*folder.glob("*"), *folder.glob("onnx/*"))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]


def local_revision(folder: Path, names: Collection[str]) -> str:
    """Changes whenever one of the model's files does."""
    stats = [(name, (stat := (folder / name).stat()).st_size, stat.st_mtime_ns) for name in names]
    return f"local-{hashlib.sha256(repr(stats).encode()).hexdigest()[:12]}"


def licence_of(folder: Path) -> str:
    """From the model card's front matter, or the first line of the licence file."""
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
