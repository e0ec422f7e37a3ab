"""Revisions for local files, so that changing one leads to a new conversion and new answers."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from ...spec import ModelSpec
from .hub import adapter_commit
from .mixtures import gate_path, xlora_files


def local_revision(folder: Path, names: Collection[str]) -> str:
    """Return a revision that changes whenever the size or modification time of one of these files does."""
    stats = [(name, (stat := (folder / name).stat()).st_size, stat.st_mtime_ns) for name in sorted(names)]
    return f"local-{hashlib.sha256(repr(stats).encode()).hexdigest()[:12]}"


def build_suffix(spec: ModelSpec) -> str | None:
    """Return a revision suffix for the build settings and the files that they name, or None if a file is missing.

    It starts with the kind of mixture, if there is one, so that results show it.
    """
    names = [spec.mmproj, spec.calibration, *(a.source for a in spec.lora), spec.ordering]
    names += [str(gate_path(spec.anymoe)), *spec.anymoe.experts] if spec.anymoe else []
    paths = [Path(name) for name in names if name and Path(name).is_absolute()]
    if not all(path.exists() for path in paths):
        return None
    xlora = xlora_files(spec)
    paths += xlora.adapters if xlora else []  # They may lie outside its folder.
    mixture = "xlora-" if xlora else "anymoe-" if spec.anymoe else ""
    commits = [adapter_commit(a.source) for a in spec.lora if not Path(a.source).is_absolute()]
    revisions = [*map(_path_revision, paths), *commits]
    settings = {key: value for key, value in spec.build_settings().items() if key != "off_cpu"}
    return f"+{mixture}{hashlib.sha256(repr((settings, revisions)).encode()).hexdigest()[:8]}" if settings else ""


def override_revision(spec: ModelSpec) -> str:
    """Return a text that changes whenever the user's replacement tokenizer or chat template does."""
    return "".join(f" {_path_revision(Path(name))}" for name in (spec.tokenizer, spec.chat_template) if name)


def _path_revision(path: Path) -> str:
    if path.is_dir():
        return local_revision(path, [str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()])
    return local_revision(path.parent, [path.name])
