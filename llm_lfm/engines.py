"""Get the engine for a model's name. The plugin, the LangChain adapter and the server get engines only from here."""

import os
from typing import TYPE_CHECKING

from lfm_tasks import Grammar, ModelError, Request

from . import roster
from .engine.engine_pool import EnginePool
from .spec import ModelSpec

if TYPE_CHECKING:
    from .engine.onnx_engine import OnnxEngine

DEFAULT_CACHE_MIB = 192
_pool = EnginePool()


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
    _check_range("threads", 1 if threads is None else threads, 1, 1024)
    _check_range("cache_mib", cache_mib, 0, 2**24)
    return _pool.get(spec, threads, cache_mib, vision=True, grammars=False)


def load_for(request: Request, spec: ModelSpec, threads: int | None = None, disk_cache: bool = False) -> "OnnxEngine":
    """Like `load`, but it loads only what this request needs. `disk_cache` keeps image features for later processes."""
    check_grammar(request.grammar)
    engine = _pool.get(spec, threads, DEFAULT_CACHE_MIB, vision=bool(request.images), grammars=bool(request.grammar))
    return engine._with_disk_cache() if disk_cache else engine


def unload(engine: "OnnxEngine") -> None:
    """Let the engine be freed. The next `load` of its model makes a new one."""
    _pool.forget(engine)


def check_grammar(grammar: Grammar | None) -> None:
    """Raise if no model could enforce this grammar, so that the user learns of it before any weights load."""
    if grammar is not None:
        from .engine.constraint.source import grammar_source

        grammar_source(grammar)


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ModelError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
