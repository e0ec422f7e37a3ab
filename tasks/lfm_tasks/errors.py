"""The errors and warnings that this project raises."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, Self


class TaskError(Exception):
    """The base of every error that this project raises on purpose."""

    def detached(self) -> Self:
        """Drop the traceback, whose frames hold pictures, so that many errors can be kept in memory."""
        self.__cause__ = self.__context__ = None
        return self.with_traceback(None)


class RequestError(TaskError, ValueError):
    """An option or a message is out of range, misspelt or past a limit."""


class ParseError(TaskError, ValueError):
    """The answer is not what the task asked for. `raw` is the model's text."""

    def __init__(self, message: str, raw: str = "") -> None:
        super().__init__(message)
        self.raw = raw


class UnsupportedGrammar(TaskError, ValueError):
    """The schema or grammar is malformed, or the engine cannot enforce it."""


class Truncated(TaskError):
    """A structured answer was cut short. `partial` is the text so far; `finish` is "length" or "repetition"."""

    def __init__(self, message: str, partial: str = "", finish: str = "length") -> None:
        super().__init__(message)
        self.partial = partial
        self.finish = finish
        self.usage: Any = None  # The `Usage` of the attempt, if the engine reports it.


class ContextOverflow(TaskError, ValueError):
    """The prompt and its answer do not fit the model's context."""


class ImageError(TaskError, ValueError):
    """A picture cannot be read, or is past a limit."""


class ModelError(TaskError):
    """A model cannot be found, fetched, converted or run."""


class OutputError(TaskError):
    """A results file, report or sidecar cannot be read or written, or was made by another program."""


class TaskWarning(UserWarning):
    """The request succeeded, but not exactly as asked."""


def warn(message: str) -> None:
    # A source location would point into this package, and would make Python show each warning only once.
    warnings.warn_explicit(message, TaskWarning, "llm-lfm", 0)


def first_line(error: BaseException | str, limit: int = 300) -> str:
    """Shorten another library's message to something that fits inside one of ours."""
    if hasattr(error, "error_count") and hasattr(error, "errors") and not isinstance(error, TaskError):
        error = problem_in_words(error.errors()[0])  # The first line of a pydantic error only counts its problems.
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0] if len(lines[0]) <= limit else lines[0][:limit] + "..."


def problem_in_words(problem: Mapping[str, Any], name: str = "") -> str:
    """Reword one of the problems in a pydantic error. `name` replaces the name of the field at fault."""
    name = name or str(next(iter(problem["loc"]), "The value"))
    if problem["type"] == "extra_forbidden":
        return f"{name} is not known here. Check its spelling, or remove it."
    if problem["type"] == "missing":
        return f"{name} is missing."
    if isinstance(cause := problem.get("ctx", {}).get("error"), TaskError):
        return str(cause)
    rule = re.sub(r"^\w+ error, |, (unable to|got a) .*|(?<=a )valid |\.$", "", problem["msg"])
    rule = rule.replace("a integer", "a whole number").replace("a boolean", "true or false")
    rule, is_demand = re.subn(r"^\w+ should ", "must ", rule)
    return f"{name}{' ' if is_demand else ' is wrong: '}{rule}; got {repr(problem['input'])[:80]}."
