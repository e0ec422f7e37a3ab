"""Run a task on an engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .answer import answer
from .background import results_or_errors
from .engine import Engine, traits_of
from .errors import ParseError, RequestError, TaskError, first_line
from .image import Image, open_all
from .messages import Message
from .request import Request, build_request
from .result import Result
from .task import FieldEnd, Task, is_task

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """`probabilities` has one for each field; after `classify`, one for each label."""

    value: T
    result: Result
    probabilities: Mapping[str, float] = field(default_factory=dict)


def run(task: Task[T], engine: Engine, *images: Any, **options: Any) -> Outcome[T]:
    """Show the engine the pictures, then the task's prompt. Options go by name, as in docs/options.md."""
    task, strict = fitted(task, engine), options.pop("strict", False)
    system = options.pop("system", getattr(task, "system", None))
    messages = [*([Message("system", [system])] if system else []), Message("user", [*open_all(images), task.prompt])]
    return answer_task(task, engine, task_request(task, engine, messages, options), strict=strict)


def run_many(task: Task[T], engine: Engine, inputs: Iterable[Any], **options: Any) -> list[Outcome[T] | TaskError]:
    """Run the task on each input: a picture, or a list of them. One that fails gives its error in its place."""
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise RequestError("run_many takes a list of pictures. Use run for one.")
    plain = {name: value for name, value in options.items() if name not in ("strict", "system")}
    task_request(fitted(task, engine), engine, [Message("user", [])], plain)  # A mistake here would fail every row.
    return results_or_errors(lambda one: run(task, engine, one, **options), inputs, traits_of(engine).concurrency)


def fitted(task: Task[T], engine: Engine) -> Task[T]:
    if isinstance(task, type):
        raise RequestError(f"{task.__name__} is a class. Pass an instance: {task.__name__}().")
    if not is_task(task):
        raise RequestError(f"A task has a prompt (a string), a schema and a parse method; got {type(task).__name__}.")
    return task.for_engine(engine) if hasattr(task, "for_engine") else task


def task_request(task: Task[Any], engine: Engine, messages: Sequence[Message], options: Mapping[str, Any]) -> Request:
    """The caller's options come first, then those tuned for this task, then the task's own hints for local models."""
    if options.get("tools"):
        raise RequestError("A task gives a value, and cannot call tools. Put them in a Request, or drop the task.")
    traits = traits_of(engine)
    hints = dict(getattr(task, "options", {})) if traits.is_local else {}
    hints |= {**traits.tuned.get(getattr(task, "name", ""), {}), **traits.options}
    chosen = options["sampling"].given() if options.get("sampling") else {}
    given = {name: value for name, value in options.items() if value is not None}
    return build_request(messages, task.schema, **{k: v for k, v in hints.items() if k not in chosen} | given)


def answer_task(task: Task[T], engine: Engine, request: Request, *, strict: bool = False) -> Outcome[T]:
    if getattr(task, "needs_pictures", False) and not request.images:  # The model would describe one all the same.
        raise RequestError(f"The task {getattr(task, 'name', type(task).__name__)} needs a picture. Attach one.")
    values: list[T] = []
    result = answer(engine, request, lambda result: values.append(_parse(task, result, request.images)), strict=strict)
    return Outcome(values[-1], result, result.probabilities)


def _parse(task: Task[T], result: Result, images: Sequence[Image]) -> T:
    value: T
    try:
        if hasattr(task, "interpret"):
            value = task.interpret(result, images)
        elif hasattr(task, "parse_ended"):
            value = task.parse_ended(result.text, _ends(task, result))
        else:
            value = task.parse(result.text)
    except ParseError as error:
        error.raw = error.raw or result.text
        raise
    except TaskError:
        raise
    except (ValueError, LookupError) as error:  # As json, int, pydantic and a missing key raise them.
        raise ParseError(
            f"{type(task).__name__} rejected the answer: {first_line(repr(error))}", result.text
        ) from error
    except Exception as error:
        raise TaskError(f"{type(task).__name__} failed to parse the answer: {first_line(repr(error))}") from error
    return value


def _ends(task: Task[Any], result: Result) -> dict[str, FieldEnd]:
    """How each capped text ended. After an early close that is not known."""
    from .schema.validation import load_json

    caps = getattr(task, "field_caps", {})
    caps = caps() if callable(caps) else caps
    members = load_json(result.text) if caps and not result.closed else {}
    return {
        name: FieldEnd(text, "cap" if len(text) == cap else "model")
        for name, cap in caps.items()
        if isinstance(members, dict) and isinstance(text := members.get(name), str)
    }
