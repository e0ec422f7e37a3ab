"""The store has a folder, or entry, for each converted model. Entries are built under a lock and added atomically."""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lfm_tasks import ModelError

from ...spec import PRECISIONS, ModelSpec

FORMAT = 2  # Increase this whenever the converter's output changes, so that older entries are built again.
MANIFEST_FILE = "manifest.json"
CHECKSUM_BYTES = 16 * 2**20  # Larger files are checked only by their size, or every start would read them twice.


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    source: str
    revision: str
    precision: str
    licence: str
    graphs: dict[str, str] = field(default_factory=dict)  # A published export's files by role. Empty if we converted.
    schemes: dict[str, str] = field(default_factory=dict)
    drift: dict[str, dict[str, float]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # Each file's checksum.
    settings: dict[str, Any] = field(default_factory=dict)  # The roster's settings, in an exported model.
    format: int = FORMAT


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def root(spec: ModelSpec | None = None) -> Path:
    if chosen := (spec and spec.cache) or os.environ.get("LLM_LFM_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("llm-lfm", appauthor=False)


def entry_of(spec: ModelSpec) -> Path:
    digest = hashlib.sha256(json.dumps([spec.source, spec.revision, *spec.build_settings().items()]).encode())
    title = re.sub(r"[^A-Za-z0-9.-]+", "-", Path(spec.source).name)[:60]
    return root(spec) / f"{title}-{spec.wanted_precision}-{digest.hexdigest()[:12]}"


def read_entry(entry: Path, oldest_format: int = FORMAT) -> Manifest | None:
    """Return the entry's manifest, or None if the entry is missing, damaged or in an unsupported format."""
    try:
        manifest = Manifest(**json.loads((entry / MANIFEST_FILE).read_bytes()))
        is_intact = manifest.files and not damaged_file(entry, manifest)
    except (OSError, ValueError, TypeError, AttributeError):
        return None
    return manifest if is_intact and oldest_format <= manifest.format <= FORMAT else None


def damaged_file(folder: Path, manifest: Manifest) -> str | None:
    for name, checksum in manifest.files.items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            return name
    return None


def ensure(spec: ModelSpec, build: Callable[[Path], Manifest], is_current: Callable[[Manifest], bool]) -> Manifest:
    """Return the entry's manifest. If the entry is not intact and current, `build` first fills an empty folder."""
    entry = entry_of(spec)
    if (manifest := read_entry(entry)) and is_current(manifest):
        return manifest
    with _locked(entry):
        if (again := read_entry(entry)) and is_current(again):  # Another process built it while this one waited.
            return again
        if again is None and entry.exists():
            announce(f"The stored copy of {spec.name} is damaged or out of date, so it is being made again.")
        staging = _staging(entry)
        _delete(staging)  # A process that was killed may have left it behind.
        try:
            staging.mkdir()
            manifest = write_manifest(build(staging), staging)
            _delete(entry)
            staging.rename(entry)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return manifest


def remove(spec: ModelSpec, keep: Iterable[ModelSpec]) -> int:
    """Delete every entry of the spec's source, except those of the models in `keep`. Return the bytes freed."""
    freed, spared = 0, set(map(entry_of, keep))
    entries = {entry_of(replace(spec, precision=precision)) for precision in PRECISIONS}
    for path in root(spec).glob(f"*/{MANIFEST_FILE}"):  # Also find entries built with earlier roster settings.
        with suppress(OSError, ValueError, LookupError):
            if json.loads(path.read_bytes())["source"] == spec.source and not (path.parent / "NOTICE").exists():
                entries.add(path.parent)
    for entry in entries:
        if entry not in spared and (entry.exists() or _staging(entry).exists()):
            with _locked(entry):
                for folder in (entry, _staging(entry)):
                    freed += size_of(folder)
                    _delete(folder)
    return freed


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _staging(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.partial")


def _delete(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def _checksum(path: Path) -> str:
    size = path.stat().st_size
    return f"{size}:{zlib.crc32(path.read_bytes()):08x}" if size <= CHECKSUM_BYTES else str(size)


def write_manifest(manifest: Manifest, folder: Path) -> Manifest:
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    manifest = replace(manifest, files={path.relative_to(folder).as_posix(): _checksum(path) for path in paths})
    (folder / MANIFEST_FILE).write_text(json.dumps(asdict(manifest), indent=1), encoding="utf-8")
    for path in (*paths, folder / MANIFEST_FILE):  # Otherwise a power cut could leave full-size files of zeros.
        with path.open("rb+" if os.name == "nt" else "rb") as file:
            os.fsync(file.fileno())
    return manifest


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{entry}.lock")
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            announce("Another process is preparing this model. Waiting for it.")
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Make it writable"
        raise ModelError(
            f"Cannot write to {entry.parent}: {error.strerror or error}. {fix}, or set LLM_LFM_CACHE to another folder."
        ) from error
