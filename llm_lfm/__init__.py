"""Small vision models on ONNX Runtime. Every `llm` command imports this package, so its exports are lazy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .engine.loading import load
    from .engine.onnx_engine import OnnxEngine
    from .plugin.llm_engine import LLMEngine
    from .plugin.toolbox import Look

__all__ = ["LLMEngine", "Look", "OnnxEngine", "load"]
_HOMES = {
    "Look": ".plugin.toolbox",
    "LLMEngine": ".plugin.llm_engine",
    "OnnxEngine": ".engine.onnx_engine",
    "load": ".engine.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
