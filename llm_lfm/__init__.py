"""Small vision models on ONNX Runtime. Every `llm` command imports this package, so its exports are lazy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bridge import LLMEngine
    from .engine.core import OnnxEngine
    from .engine.loading import load
    from .toolbox import Look

__all__ = ["LLMEngine", "Look", "OnnxEngine", "load"]
_HOMES = {"Look": ".toolbox", "LLMEngine": ".bridge", "OnnxEngine": ".engine.core", "load": ".engine.loading"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
