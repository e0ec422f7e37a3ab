"""Run a task on an engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .answer import answer
from .engine import Engine
from .errors import ParseError, RequestError, TaskError, first_line
from .image import ImageSource, open_all
from .messages import Message
from .request import Request, build_request
from .result import Result
from .task import Task

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    value: T
    result: Result

    @property
    def probabilities(self) -> Mapping[str, float]:
        return self.result.probabilities


def run(task: Task[T], engine: Engine, *images: Any, **options: Any) -> Outcome[T]:
    """Show the engine the pictures, then the task's prompt. Options go by name, as in docs/options.md."""
    values: list[T] = []
    result = answer(engine, task_request(task, *images, **options), lambda result: values.append(_parse(task, result)))
    return Outcome(values[-1], result)


def task_request(task: Task[Any], *images: ImageSource | list[ImageSource], **options: Any) -> Request:
    if isinstance(task, type):
        raise RequestError(f"{task.__name__} is a class. Pass an instance: {task.__name__}().")
    if not isinstance(getattr(task, "prompt", None), str) or not hasattr(task, "schema") or not hasattr(task, "parse"):
        raise RequestError(f"A task has a prompt (a string), a schema and a parse method; got {type(task).__name__}.")
    options = dict(getattr(task, "options", {})) | options
    system = options.pop("system", None)
    messages = [Message("system", [system])] if system else []
    return build_request([*messages, Message("user", [*open_all(images), task.prompt])], task.schema, **options)


def _parse(task: Task[T], result: Result) -> T:
    try:
        return task.parse(result.text)
    except ParseError as error:
        error.raw = error.raw or result.text
        raise
    except TaskError:
        raise
    except ValueError as error:  # As json, int and pydantic raise it.
        raise ParseError(f"{type(task).__name__} rejected the answer: {first_line(error)}", result.text) from error
