"""The pool that owns every loaded engine."""

import os
import threading
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..spec import ModelSpec
from .graphs import forks
from .loading import load_engine
from .store import entries

if TYPE_CHECKING:
    from .onnx_engine import OnnxEngine


class EnginePool:
    """Loads one engine for each model and set of settings, and shares it between threads."""

    def __init__(self) -> None:
        self._engines: dict[object, OnnxEngine] = {}
        self._locks: dict[object, threading.Lock] = {}

    def get(self, spec: ModelSpec, threads: int | None, cache_mib: int, vision: bool, grammars: bool) -> "OnnxEngine":
        """`vision` and `grammars` say what to load in advance. Whatever is left out loads on first use."""
        # A forked child can use neither its parent's engines nor its locks, so the key includes the process.
        key = (replace(spec, device=spec.device or "cpu"), threads, cache_mib, entries.root(), os.getpid())
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._engines:
                reload = partial(self.get, spec, threads, cache_mib, vision=False, grammars=False)
                with forks.loading():
                    self._engines[key] = load_engine(spec, threads, cache_mib * 2**20, vision, grammars, reload)
            return self._engines[key]

    def forget(self, engine: "OnnxEngine") -> None:
        """Stop sharing this engine. Its memory is freed once nothing else refers to it."""
        for key in [key for key, loaded in list(self._engines.items()) if loaded is engine]:
            del self._engines[key]
