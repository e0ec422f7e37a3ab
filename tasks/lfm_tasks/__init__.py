"""Write a task once, and run it on any engine. Every `llm` command imports this package, so its exports are lazy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .classifying import classify
    from .engine import Engine
    from .errors import (
        ContextOverflow,
        ImageError,
        ModelError,
        OutputError,
        ParseError,
        RequestError,
        TaskError,
        TaskWarning,
        Truncated,
        UnsupportedGrammar,
    )
    from .grammar import Choice, Grammar, JsonSchema, Lark, Regex
    from .image import Image, open_pages
    from .jobs.clerk import Summary
    from .jobs.folder import run_folder
    from .messages import Message
    from .outputs.results import read_results
    from .request import Request, Sampling
    from .result import Result, Stream, Usage
    from .running import Outcome, run, run_many
    from .task import FieldEnd, JsonTask, Task, TextTask
    from .tools import Tool, ToolCall

__all__ = [
    "Choice",
    "ContextOverflow",
    "Engine",
    "FieldEnd",
    "Grammar",
    "Image",
    "ImageError",
    "JsonSchema",
    "JsonTask",
    "Lark",
    "Message",
    "ModelError",
    "Outcome",
    "OutputError",
    "ParseError",
    "Regex",
    "Request",
    "RequestError",
    "Result",
    "Sampling",
    "Stream",
    "Summary",
    "Task",
    "TaskError",
    "TaskWarning",
    "TextTask",
    "Tool",
    "ToolCall",
    "Truncated",
    "UnsupportedGrammar",
    "Usage",
    "classify",
    "open_pages",
    "read_results",
    "run",
    "run_folder",
    "run_many",
]
_HOMES: tuple[str, ...] = (
    "errors",
    "grammar",
    "tools",
    "image",
    "messages",
    "request",
    "result",
    "engine",
    "task",
    "running",
    "classifying",
)
_HOMES += ("outputs.results", "jobs.folder")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f".{home}", __name__), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
