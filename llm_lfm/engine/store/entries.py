"""The store has a folder, or entry, for each converted model. Entries are built under a lock and added atomically."""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lfm_tasks import ModelError

from ...spec import PRECISIONS, ModelSpec
from . import manifests
from .manifests import FORMAT, MANIFEST_FILE, Manifest

OLDEST_CURRENT_FORMAT = 2  # An older entry is converted again if its source is there.
IN_USE_ERRORS = (5, 32)  # Windows refuses to move an open file with "access is denied" or "sharing violation".
IN_USE_PAUSES_SECONDS = (0.05, 0.2, 0.75, 2)
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)\.", re.IGNORECASE)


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
    if sys.platform == "win32" and _WINDOWS_DEVICE.match(title):  # No folder can be called aux.gguf-int8.
        title = f"_{title}"
    return root(spec) / f"{title}-{spec.wanted_precision}-{digest.hexdigest()[:12]}"


def read_manifest(entry: Path) -> Manifest | None:
    """Return the entry's manifest without looking at its files, or None if the manifest is missing or damaged."""
    try:
        return manifests.parse(json.loads((entry / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def read_entry(entry: Path, oldest_format: int = OLDEST_CURRENT_FORMAT, *, verify: bool = True) -> Manifest | None:
    """Return the entry's manifest, or None if the entry is missing, damaged or in an unsupported format."""
    if (manifest := read_manifest(entry)) is None or not oldest_format <= manifest.format <= FORMAT:
        return None
    return None if manifests.damaged_file(entry, manifest, verify=verify) else manifest


def damaged_file(entry: Path) -> Path | None:
    """Return the first damaged file of the entry, or None if the entry is intact or does not exist."""
    if manifest := read_manifest(entry):
        return manifests.damaged_file(entry, manifest)
    return entry / MANIFEST_FILE if os.path.isdir(entry) else None  # noqa: PTH112 (never raises)


def ensure(
    spec: ModelSpec, build: Callable[[Path], Manifest], is_current: Callable[[Manifest], bool], *, verify: bool = True
) -> Manifest:
    """Return the entry's manifest. If the entry is not intact and current, `build` first fills an empty folder."""
    entry = entry_of(spec)
    if (manifest := read_entry(entry, verify=verify)) and is_current(manifest):
        return manifest
    with _locked(entry):
        if (again := read_entry(entry)) and is_current(again):  # Another process built it while this one waited.
            return again
        if again is None and entry.exists():
            cause = f"has a damaged {damaged.name}" if (damaged := damaged_file(entry)) else "is out of date"
            announce(f"The stored copy of {spec.name} {cause}, so it is being made again.")
        elif again and again.is_outdated:
            announce(f"An earlier llm-lfm converted {spec.name}, so it is being made again, with faster graphs.")
        staging = _staging(entry)
        _delete(staging)  # A process that was killed may have left it behind.
        try:
            staging.mkdir()
            manifest = manifests.write(build(staging), staging)
            _delete(entry)
            move(staging, entry)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return manifest


def add_checksums(entry: Path) -> None:
    """Hash the weights of a format 2 entry, so that any later damage is noticed. A read-only store stays as it is."""
    with suppress(ModelError), _locked(entry):
        if (manifest := read_manifest(entry)) and manifest.format == 2:
            manifests.write(manifest, entry)


def move(source: Path, target: Path) -> None:
    """Rename a file or folder. On Windows this waits a little for a virus scanner or another reader to close it."""
    for seconds in IN_USE_PAUSES_SECONDS:
        try:
            source.replace(target)
            return
        except OSError as error:
            if getattr(error, "winerror", None) not in IN_USE_ERRORS:
                raise
        time.sleep(seconds)
    raise ModelError(f"{source} is in use, so it is left as it is. Close the programs that use it, and try again.")


def remove(spec: ModelSpec, keep: Iterable[ModelSpec]) -> int:
    """Delete every entry of the spec's source, except those of the models in `keep`. Return the bytes freed."""
    freed, spared = 0, set(map(entry_of, keep))
    entries = {entry_of(replace(spec, precision=precision)) for precision in PRECISIONS}
    for path in root(spec).glob(f"*/{MANIFEST_FILE}"):  # Also find entries built with earlier roster settings.
        with suppress(OSError, ValueError, LookupError):
            if json.loads(path.read_bytes())["source"] == spec.source and not (path.parent / "NOTICE").exists():
                entries.add(path.parent.with_name(re.sub(r"\.(old|partial)$", "", path.parent.name)))
    for entry in entries:
        if entry not in spared and any(path.exists() for path in (entry, _staging(entry), _discarded(entry))):
            with _locked(entry):
                for folder in (entry, _staging(entry)):
                    freed += size_of(folder)
                    _delete(folder)
    return freed


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _staging(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.partial")


def _discarded(folder: Path) -> Path:
    return folder.with_name(f"{folder.name.removesuffix('.partial')}.old")


def _delete(folder: Path) -> None:
    """Move the folder away first. Windows cannot delete a loaded model's weights, and would delete only the rest."""
    discarded = _discarded(folder)
    shutil.rmtree(discarded, ignore_errors=True)
    if folder.exists():
        move(folder, discarded)
        shutil.rmtree(discarded)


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
