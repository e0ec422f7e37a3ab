"""From a name to a running engine: download, convert, load. Each model is loaded once per process."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfm_tasks import Grammar, ModelError, Request

from .. import roster
from ..roster import ModelSpec
from . import sources, store
from .cores import usable_cores
from .settings import SETTINGS_FILES
from .store import Manifest

if TYPE_CHECKING:
    from .core import OnnxEngine

DEFAULT_CACHE_MIB = 192

_engines: dict[tuple[Any, ...], "OnnxEngine"] = {}
_locks: dict[tuple[Any, ...], threading.Lock] = {}


def load(
    model: str | os.PathLike[str] | ModelSpec | None = None,
    *,
    precision: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    cache_mib: int = DEFAULT_CACHE_MIB,
) -> "OnnxEngine":
    """Return the engine for a roster name, a hub id or a folder. The first use downloads and converts the model.

    `cache_mib` bounds the memory that holds pictures and prompts for reuse; 0 turns reuse off.
    """
    spec = model if isinstance(model, ModelSpec) else roster.resolve(model)
    spec = spec if precision is None else replace(spec, precision=precision)
    if device != "cpu":
        raise ModelError(f"device {device!r} is not supported. Use cpu.")
    for name, value, low, high in (
        ("threads", 1 if threads is None else threads, 1, 1024),
        ("cache_mib", cache_mib, 0, 2**24),
    ):
        if type(value) is not int or not low <= value <= high:
            raise ModelError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
    return _shared(spec, threads, cache_mib, needs_vision=True)


def _shared(spec: ModelSpec, threads: int | None, cache_mib: int, *, needs_vision: bool) -> "OnnxEngine":
    key = (spec, threads, cache_mib, store.root())
    with _locks.setdefault(key, threading.Lock()):
        if key not in _engines:
            _engines[key] = _start(spec, threads or usable_cores(), cache_mib * 2**20, needs_vision)
        return _engines[key]


def load_for(request: Request, spec: ModelSpec, threads: int | None = None) -> "OnnxEngine":
    """Load only what this request needs. The rest follows when another needs it."""
    refuse_hopeless(request.grammar)
    return _shared(spec, threads, DEFAULT_CACHE_MIB, needs_vision=bool(request.images))


def remember_pictures(engine: "OnnxEngine") -> None:
    """Keep its image features on disk from now on, inside the model's entry, so that they go when it does."""
    from .shelf import Shelf

    engine._parts.cache.shelf = Shelf(store.entry_of(engine._spec) / "pictures", engine.revision)


def refuse_hopeless(grammar: Grammar | None) -> None:
    """Raise for a grammar that could never work, so that nobody waits for weights in vain."""
    if grammar is not None:
        from .constraint.source import grammar_source

        grammar_source(grammar)


def prepare(spec: ModelSpec, *, refresh: bool = False) -> tuple[Path, Manifest]:
    """Make the model ready to load, and return its folder. `refresh` asks the hub for a newer revision."""
    if spec.is_local:
        return _prepare_local(spec)
    downloaded = _download(spec) if refresh else None

    def is_current(manifest: Manifest) -> bool:
        return downloaded is None or manifest.revision == downloaded.name

    def build(target: Path) -> Manifest:
        folder = downloaded or _download(spec)
        return _build(spec, folder, folder.name, target)

    return store.entry_of(spec), store.ensure(spec, build, is_current)


def _prepare_local(spec: ModelSpec) -> tuple[Path, Manifest]:
    folder, entry = Path(spec.source), store.entry_of(spec)
    if not folder.exists() and (manifest := store.read_entry(entry)):
        return entry, manifest  # A converted model no longer needs its source.
    names = sources.list_folder(folder)
    graphs = sources.published_graphs(names, spec.precision, spec.source)
    revision = sources.local_revision(folder, sources.needed_files(names, graphs))
    if graphs:
        return folder, _manifest(spec, folder, revision, graphs=graphs)
    return entry, store.ensure(
        spec, lambda target: _build(spec, folder, revision, target), lambda m: m.revision == revision
    )


def _download(spec: ModelSpec) -> Path:
    from .hub import download

    return download(spec)


def _manifest(spec: ModelSpec, folder: Path, revision: str, **details: Any) -> Manifest:
    licence = sources.licence_of(folder)
    return Manifest(source=spec.source, revision=revision, precision=spec.precision, licence=licence, **details)


def _build(spec: ModelSpec, folder: Path, revision: str, target: Path) -> Manifest:
    names = sources.list_folder(folder)
    graphs = sources.published_graphs(names, spec.precision, spec.source)
    for name in sources.needed_files(names, graphs):
        if name in SETTINGS_FILES:
            shutil.copyfile(folder / name, target / name)
        elif graphs:
            _link_or_copy((folder / name).resolve(), target / name)
    if graphs:
        return _manifest(spec, folder, revision, graphs=graphs)
    from .convert.model import convert

    licence = sources.describe_licence(sources.licence_of(folder))
    size = sum((folder / name).stat().st_size for name in sources.needed_files(names, graphs))
    store.say(f"Converting {spec.source} ({size / 2**20:,.0f} MiB) to {spec.precision}, once. Licence: {licence}.")
    schemes, drift = convert(folder, target, spec.precision)
    store.say(f"{spec.name} is ready: {store.size_of(target) / 2**20:,.0f} MiB in {store.root()}.")
    return _manifest(spec, folder, revision, schemes=schemes, drift=drift)


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def _start(spec: ModelSpec, threads: int, cache_bytes: int, needs_vision: bool) -> "OnnxEngine":
    folder, manifest = prepare(spec)

    from .graphs import LazyVision, open_decoder

    # Graphs load outside the interpreter's lock, so they start first, and the imports go on meanwhile.
    with ThreadPoolExecutor(2) as pool:
        decoder = pool.submit(open_decoder, folder, manifest.graphs, threads)
        vision = LazyVision(folder, manifest.graphs, threads)
        opening = pool.submit(vision.open) if needs_vision else None

        from .cache import Cache
        from .core import OnnxEngine
        from .language import Language
        from .parts import Parts

        parts = Parts(Language(folder), vision, decoder.result(), Cache(cache_bytes))
        if opening:
            opening.result()
    return OnnxEngine(spec, parts, manifest)
