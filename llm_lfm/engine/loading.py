"""From a name to a running engine. Each model is loaded once per process."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lfm_tasks import Grammar, ModelError, Request

from .. import roster
from ..roster import ModelSpec
from .graphs.cpu_count import usable_cores
from .preparing import prepare
from .store import entries
from .store.exports import with_settings

if TYPE_CHECKING:
    from .onnx_engine import OnnxEngine

DEFAULT_CACHE_MIB = 192

_engines: dict[tuple[Any, ...], "OnnxEngine"] = {}
_locks: dict[tuple[Any, ...], threading.Lock] = {}


def load(
    model: str | os.PathLike[str] | ModelSpec | None = None,
    *,
    precision: str | None = None,
    threads: int | None = None,
    device: str | None = None,
    cache_mib: int = DEFAULT_CACHE_MIB,
) -> "OnnxEngine":
    """Return the engine for a roster name, a hub id or a folder. The first use downloads and converts the model.

    `cache_mib` bounds the memory that holds pictures and prompts for reuse; 0 turns reuse off.
    """
    spec = roster.resolve(model, precision, device)
    for name, value, low, high in (
        ("threads", 1 if threads is None else threads, 1, 1024),
        ("cache_mib", cache_mib, 0, 2**24),
    ):
        if type(value) is not int or not low <= value <= high:
            raise ModelError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
    return _shared(spec, threads, cache_mib, needs_vision=True)


def _shared(
    spec: ModelSpec, threads: int | None, cache_mib: int, *, needs_vision: bool, needs_grammar: bool = False
) -> "OnnxEngine":
    key = (replace(spec, device=spec.device or "cpu"), threads, cache_mib, entries.root())
    with _locks.setdefault(key, threading.Lock()):
        if key not in _engines:
            _engines[key] = _start(spec, threads or usable_cores(), cache_mib * 2**20, needs_vision, needs_grammar)
        return _engines[key]


def load_for(request: Request, spec: ModelSpec, threads: int | None = None) -> "OnnxEngine":
    """Load only what this request needs. The rest follows when another needs it."""
    check_grammar(request.grammar)
    return _shared(
        spec, threads, DEFAULT_CACHE_MIB, needs_vision=bool(request.images), needs_grammar=bool(request.grammar)
    )


def remember_pictures(engine: "OnnxEngine") -> None:
    """Keep its image features on disk from now on, inside the model's entry, so that they go when it does."""
    from .generation.disk_cache import DiskFeatureCache

    engine._model.cache.shelf = DiskFeatureCache(entries.entry_of(engine._spec) / "pictures", engine.fingerprint)


def check_grammar(grammar: Grammar | None) -> None:
    """Raise for a grammar that could never work, so that nobody waits for weights in vain."""
    if grammar is not None:
        from .constraint.source import grammar_source

        grammar_source(grammar)


def _start(spec: ModelSpec, threads: int, cache_bytes: int, needs_vision: bool, needs_grammar: bool) -> "OnnxEngine":
    from .families import family_of
    from .graphs.loader import GraphLoader, LazyVision
    from .graphs.runtime import open_device

    device = open_device(spec.device)  # Before any download.
    folder, manifest = prepare(spec)
    spec = with_settings(spec, manifest)
    family = family_of(folder, has_tower="vision" in (manifest.graphs or manifest.schemes) and not spec.text_only)
    graphs = GraphLoader(folder, manifest.graphs, family, threads, device)
    # Graphs load outside the interpreter's lock, so they start first, and the imports go on meanwhile.
    with ThreadPoolExecutor(2) as pool:
        decoder, vision = pool.submit(graphs.decoder), LazyVision(graphs)
        opening = pool.submit(vision.open) if needs_vision and family.has_vision else None

        from .generation.loaded_model import LoadedModel
        from .generation.memory_cache import MemoryCache
        from .onnx_engine import OnnxEngine
        from .processor import Processor

        processor = Processor(folder, spec, family)
        if needs_grammar:
            processor.grammars  # noqa: B018 (built on first use)
        if opening:
            opening.result()
        return OnnxEngine(spec, LoadedModel(processor, vision, decoder.result(), MemoryCache(cache_bytes)), manifest)
