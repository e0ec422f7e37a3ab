"""Run a task on an engine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .answer import answer
from .background import results_or_errors
from .engine import Engine, capabilities
from .errors import RequestError, TaskError
from .image import open_all
from .prepared_task import PreparedTask, task_name
from .request import Request
from .result import Evidence, Result
from .task import Task

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """A task's value, and the result that gave it. `probabilities` has a key per field, or per label for `classify`."""

    value: T
    result: Result
    probabilities: Mapping[str, float] = field(default_factory=dict)

    @property
    def evidence(self) -> Mapping[str, Evidence]:
        """Where each printed value was found, by the paths of `probabilities`."""
        return self.result.evidence

    @property
    def reasoning(self) -> str:
        """What a thinking model wrote before its answer."""
        return self.result.reasoning


def run(task: Task[T], engine: Engine, *images: Any, **options: Any) -> Outcome[T]:
    """Send the engine the pictures, followed by the task's prompt. docs/options.md lists the options."""
    prepared = PreparedTask(task, engine, options)
    return answer_task(prepared, prepared.request(open_all(images)))


def run_many(task: Task[T], engine: Engine, inputs: Iterable[Any], **options: Any) -> list[Outcome[T] | TaskError]:
    """Run the task on each input, which is a picture or a list of them. An input that fails gives its error instead."""
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise RequestError("run_many takes a list of pictures. Use run for one.")
    prepared = PreparedTask(task, engine, options)
    prepared.request()  # A wrong option would fail every input, so it is raised once, here.
    workers = capabilities(engine).concurrency
    return results_or_errors(lambda one: answer_task(prepared, prepared.request(open_all([one]))), inputs, workers)


def answer_task(prepared: PreparedTask[T], request: Request) -> Outcome[T]:
    """Answer one of the task's requests. An answer that the task cannot parse counts as rejected, and is retried."""
    # Without this check, the model would invent a picture.
    if (prepared.needs_pictures or prepared.examples) and not request.images:
        raise RequestError(f"The task {task_name(prepared.task)} needs a picture. Attach one.")
    if prepared.answer_from_examples:
        result = prepared.answer_from_examples(request)
        return Outcome(prepared.parse(result, request.images), result, result.probabilities)
    if prepared.transcribes(request):
        from .answer.transcription import transcribe

        result = transcribe(prepared.engine, request)
        return Outcome(prepared.parse(result, request.images), result, result.probabilities)
    values: list[T] = []

    def parse(result: Result) -> None:
        values.append(prepared.parse(result, request.images))

    result = answer(prepared.engine, request, parse, strict=prepared.strict)
    return Outcome(values[-1], result, result.probabilities)
