"""Revisions for model files that have none, so that a changed file leads to a new conversion and new answers."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from ...spec import ModelSpec
from .hub import adapter_folder


def local_revision(folder: Path, names: Collection[str]) -> str:
    """Changes whenever one of the model's files does."""
    stats = [(name, (stat := (folder / name).stat()).st_size, stat.st_mtime_ns) for name in sorted(names)]
    return f"local-{hashlib.sha256(repr(stats).encode()).hexdigest()[:12]}"


def additions(spec: ModelSpec) -> str | None:
    """A mark for the revision, of all that is added to the source's own weights. None if some of that has gone."""
    paths = [Path(name) for name in (spec.mmproj, spec.calibration, *(a.source for a in spec.lora)) if name]
    paths = [path for path in paths if path.is_absolute()]
    if not all(path.exists() for path in paths):
        return None
    commits = [adapter_folder(a.source).name for a in spec.lora if not Path(a.source).is_absolute()]
    revisions = [*map(_state_of, paths), *commits]
    settings = {key: value for key, value in spec.build_settings().items() if key != "off_cpu"}
    return f"+{hashlib.sha256(repr((settings, revisions)).encode()).hexdigest()[:8]}" if settings else ""


def overrides(spec: ModelSpec) -> str:
    """Changes whenever the tokenizer or chat template that stand in for the model's own do."""
    return "".join(f" {_state_of(Path(name))}" for name in (spec.tokenizer, spec.chat_template) if name)


def _state_of(path: Path) -> str:
    if path.is_dir():
        return local_revision(path, [str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()])
    return local_revision(path.parent, [path.name])
