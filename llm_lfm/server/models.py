"""Find the served models by name, load them on first use, and unload those that are idle."""

import contextvars
import ctypes
import gc
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lfm_tasks.background import stop_if_abandoned
from lfm_tasks.errors import RequestError

from .. import engines, roster
from ..engine.preparing import prepare
from ..engine.store import entries
from ..spec import ModelSpec
from .access_log import log
from .errors import HttpError
from .settings import MEMORY_WAIT_SECONDS, Settings

if TYPE_CHECKING:
    from ..engine.onnx_engine import OnnxEngine

POLL_SECONDS = 0.1  # A waiting request checks this often whether its client is still there.


@dataclass(eq=False)
class ModelInUse:
    spec: ModelSpec
    engine: "OnnxEngine | None" = None  # It is None until the model has loaded.
    size_bytes: int = 0
    requests: int = 0
    keep_alive_seconds: float = 0
    last_used: float = 0  # By `time.monotonic`.
    loading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def seconds_left(self) -> float:
        idle_seconds = 0 if self.requests else time.monotonic() - self.last_used
        return math.inf if self.keep_alive_seconds < 0 else self.keep_alive_seconds - idle_seconds

    @property
    def has_expired(self) -> bool:
        return not self.requests and self.seconds_left <= 0


class ServedModels:
    def __init__(self, settings: Settings) -> None:
        for name in settings.models:
            if not roster.read().find(name):
                raise RequestError(
                    f"{name} is not in the roster. Add it with `llm lfm add`, or choose from `llm lfm models`."
                )
        self._settings = settings
        self._lock = threading.Lock()
        self._in_use: dict[ModelSpec, ModelInUse] = {}

    def specs(self) -> dict[str, ModelSpec]:
        """The roster is read each time, so a model that the user adds is served at once."""
        known = roster.read()
        return {name: spec for name, spec in known.models.items() if self._serves(name) and name not in known.problems}

    def find(self, name: str) -> ModelSpec:
        """Only the roster is searched. A path or a hub id would let a client read folders and start downloads."""
        known = roster.read()
        for candidate in filter(self._serves, (name, name.removesuffix(":latest"))):  # Ollama's clients add that tag.
            if spec := known.find(candidate):
                return spec
        message = f"The model {name[:100]!r} was not found. Use one of: {', '.join(self.specs())}."
        raise HttpError(404, "model_not_found", message, "model")

    def loaded(self) -> list[ModelInUse]:
        with self._lock:
            return [model for model in self._in_use.values() if model.engine and not model.has_expired]

    @contextmanager
    def using(self, spec: ModelSpec, keep_alive_seconds: float | None = None) -> Iterator["OnnxEngine"]:
        """The model stays loaded meanwhile, and for `keep_alive_seconds` afterwards. A negative time has no end."""
        with self._lock:
            model = self._in_use.setdefault(spec, ModelInUse(spec))
            model.requests += 1
            usual = self._settings.keep_alive_seconds
            model.keep_alive_seconds = usual if keep_alive_seconds is None else keep_alive_seconds
        try:
            yield model.engine or self._load(model)
        finally:
            with self._lock:
                model.requests -= 1
                model.last_used = time.monotonic()
                if not model.requests and not model.engine:
                    self._unload(model)

    def unload(self, spec: ModelSpec) -> None:
        """A model that is busy is unloaded when its requests end."""
        with self._lock:
            if model := self._in_use.get(spec):
                model.keep_alive_seconds = 0
        self.unload_expired()

    def unload_expired(self) -> None:
        with self._lock:
            for model in list(self._in_use.values()):
                if model.has_expired:
                    self._unload(model)

    def _serves(self, name: str) -> bool:
        return not self._settings.models or name in self._settings.models

    def _load(self, model: ModelInUse) -> "OnnxEngine":
        while not model.loading.acquire(timeout=POLL_SECONDS):
            stop_if_abandoned()
        try:
            if model.engine is None:
                # A download goes on in a new context if its client hangs up, so that the next attempt finds the model.
                folder, _ = contextvars.Context().run(prepare, model.spec, verify=False)
                self._reserve(model, entries.size_of(folder) + self._settings.cache_mib * 2**20)
                model.engine = engines.load(
                    model.spec, threads=self._settings.threads, cache_mib=self._settings.cache_mib
                )
                log(f"Loaded {model.spec.name}.")
            return model.engine
        finally:
            model.loading.release()

    def _reserve(self, model: ModelInUse, size_bytes: int) -> None:
        deadline = time.monotonic() + MEMORY_WAIT_SECONDS
        while not self._try_to_reserve(model, size_bytes):
            if time.monotonic() > deadline:
                message = f"Busy models leave no memory for {model.spec.name}. Try again shortly, or raise --memory."
                raise HttpError(503, "out_of_memory", message)
            stop_if_abandoned()
            time.sleep(POLL_SECONDS)

    def _try_to_reserve(self, model: ModelInUse, size_bytes: int) -> bool:
        """Unload the models that have been idle longest, until this one fits. One that never fits runs alone."""
        with self._lock:
            room = max(0, self._settings.memory_mib * 2**20 - size_bytes)
            others = [other for other in self._in_use.values() if other is not model]
            if sum(other.size_bytes for other in others if other.requests) > room:
                return False
            idle = sorted((other for other in others if not other.requests), key=lambda other: -other.last_used)
            while sum(other.size_bytes for other in others) > room:
                self._unload(idle.pop())
            model.size_bytes = size_bytes
            return True

    def _unload(self, model: ModelInUse) -> None:
        del self._in_use[model.spec]
        model.size_bytes = 0
        if model.engine:
            engines.unload(model.engine)
            model.engine = None
            _return_memory()
            log(f"Unloaded {model.spec.name}.")


def _return_memory() -> None:
    gc.collect()  # An engine's parts refer to each other, so only the collector can free them.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc would keep most of the freed memory for itself.
