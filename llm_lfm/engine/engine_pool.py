"""The pool that owns every loaded engine."""

import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from ..spec import ModelSpec
from .loading import load_engine
from .store import entries

if TYPE_CHECKING:
    from .onnx_engine import OnnxEngine


class EnginePool:
    """Loads one engine for each model and set of settings, and shares it between threads. It never unloads one."""

    def __init__(self) -> None:
        self._engines: dict[object, OnnxEngine] = {}
        self._locks: dict[object, threading.Lock] = {}

    def get(self, spec: ModelSpec, threads: int | None, cache_mib: int, vision: bool, grammars: bool) -> "OnnxEngine":
        """`vision` and `grammars` say what to load in advance. Whatever is left out loads on first use."""
        key = (replace(spec, device=spec.device or "cpu"), threads, cache_mib, entries.root())
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._engines:
                self._engines[key] = load_engine(spec, threads, cache_mib * 2**20, vision, grammars)
            return self._engines[key]
