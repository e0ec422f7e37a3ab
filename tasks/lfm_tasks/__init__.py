"""Write a task once, and run it on any engine."""

from .classifying import classify
from .engine import Engine
from .errors import (
    ContextOverflow,
    ImageError,
    ModelError,
    ParseError,
    RequestError,
    TaskError,
    TaskWarning,
    Truncated,
    UnsupportedGrammar,
)
from .grammar import Choice, Grammar, JsonSchema, Lark, Regex
from .image import Image, open_pages
from .messages import Message
from .request import Request, Sampling
from .result import Result, Stream, Usage
from .running import Outcome, run, run_many
from .task import FieldEnd, JsonTask, Task, TextTask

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
    "ParseError",
    "Regex",
    "Request",
    "RequestError",
    "Result",
    "Sampling",
    "Stream",
    "Task",
    "TaskError",
    "TaskWarning",
    "TextTask",
    "Truncated",
    "UnsupportedGrammar",
    "Usage",
    "classify",
    "open_pages",
    "run",
    "run_many",
]
