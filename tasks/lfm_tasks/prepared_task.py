"""Adapt a task to an engine. No other module looks for a task's optional members, which docs/tasks.md lists."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, Generic, Protocol, TypeVar, cast

from .engine import Engine, capabilities
from .errors import ParseError, RequestError, TaskError, first_line, warn
from .grammar import JsonSchema
from .image import Image, has_readable_words
from .input_forms import Question
from .media import ocr
from .media.pdf import keeping_open
from .messages import Message
from .request import Request, build_request
from .result import Result
from .task import FieldEnd, Task

T = TypeVar("T")
FILE_MODULE_PREFIX = "lfm_task_file_"  # The module of a task that the command line names as file.py:Name.


class ExampleSet(Protocol):
    """The labelled pictures in a task's `example_set`."""

    @property
    def digest(self) -> str:
        """A hash of the pictures' content and labels."""

    @property
    def files(self) -> frozenset[str]:
        """The SHA-256 of each file."""

    def fit(self, prepared: "PreparedTask[Any]") -> Callable[[Request], Result]:
        """Learn from the examples, and return the function that answers the task's requests."""


class PreparedTask(Generic[T]):
    """A task, adapted to one engine and to the caller's options. It builds the requests and parses the answers."""

    def __init__(self, task: Task[T], engine: Engine, options: Mapping[str, Any], *, is_private: bool = False) -> None:
        """It encodes the task's examples, if any. With `is_private`, nothing about other pictures is kept on disk."""
        if isinstance(task, type):
            raise RequestError(f"{task.__name__} is a class. Pass an instance: {task.__name__}().")
        if not is_task(task):
            kind = type(task).__name__
            raise RequestError(f"A task has a prompt (a string), a schema and a parse method; got {kind}.")
        self.task: Task[T] = _for_engine(task, engine)
        if options.get("tools"):
            raise RequestError("A task gives a value, and cannot call tools. Drop the tools, or the task.")
        self.engine = engine
        self.system: str | None = options.get("system", system_prompt(self.task))
        self.strict: bool = options.get("strict", False)
        self.needs_pictures: bool = getattr(self.task, "needs_pictures", False)
        self.reads_documents: bool = getattr(self.task, "reads_documents", False)
        self.per: str = getattr(self.task, "per", "page")
        self.is_private = is_private
        self.examples: ExampleSet | None = getattr(self.task, "example_set", None)
        self.taught = self.examples.files if self.examples else frozenset()  # The SHA-256 of each example file.
        # The caller's options override the engine's, and the engine's override the task's own.
        can = capabilities(engine)
        try:
            own = dict(getattr(self.task, "options", {}))
        except (TypeError, ValueError):
            raise RequestError('A task\'s options are a dict, such as {"detail": "low"}.') from None
        defaults = own if can.takes_any_option else {}
        defaults |= {**can.tuned.get(task_name(self.task, ""), {}), **can.options}
        defaults |= {"strategy": "fields"} if self.examples else {}  # It is the one that scores every label.
        in_sampling = options["sampling"].given() if options.get("sampling") else {}
        self._options = {name: value for name, value in defaults.items() if name not in in_sampling}
        self._options |= {k: v for k, v in options.items() if v is not None and k not in ("system", "strict")}
        self.answer_from_examples = self.examples.fit(self) if self.examples else None

    def request(self, images: Sequence[Image] = ()) -> Request:
        """Build a request from the system prompt, the pictures and the task's prompt. Raises if an option is wrong."""
        system = [Message("system", [self.system])] if self.system else []
        return self.request_from([*system, Message("user", [*images, self.task.prompt])])

    def request_from(self, messages: Sequence[Message]) -> Request:
        """Build a request with the task's schema and options, for messages that the caller has put together."""
        request = build_request(messages, getattr(self.task, "generation_schema", self.task.schema), **self._options)
        has_document = isinstance(request.grammar, JsonSchema) and request.images
        if has_document and (request.strategy == "grounded" or self._reads_words(request)):
            request = build_request(messages, self.task.schema, **self._options | {"strategy": "grounded"})
        return self._as_trained(request)

    def prefers_words(self, request: Request) -> bool:
        """A document task reads the pages' words unless told otherwise. A hosted model reads well enough by itself."""
        is_default = request.strategy == "auto" and not (request.raw or request.wants_logprobs)
        return self.reads_documents and is_default and capabilities(self.engine).score is not None

    def transcribes(self, request: Request) -> bool:
        """Whether the answer is simply the pages' text. Any instruction or limit of the caller's needs the model."""
        own_limit = dict(getattr(self.task, "options", {})).get("max_tokens")
        is_limited = request.grammar or request.sampling.stop or request.sampling.max_tokens not in (None, own_limit)
        texts = [turn.text for turn in request.messages]
        prompt = getattr(self.task, "transcription_prompt", None)
        is_own_prompt = prompt is not None and texts == [self._reworded(prompt, self._trained_question(request))]
        return is_own_prompt and not is_limited and self._reads_words(request)

    def parse(self, result: Result, images: Sequence[Image]) -> T:
        """Return the task's value. A `ParseError` means that the model may be asked again."""
        task: Any = self.task
        try:
            if hasattr(task, "interpret"):
                value: T = task.interpret(result, images)
            elif hasattr(task, "parse_ended"):
                value = task.parse_ended(result.text, self._field_ends(result))
            else:
                value = task.parse(result.text)
        except ParseError as error:
            error.raw = error.raw or result.text
            raise
        except TaskError:
            raise
        except (ValueError, LookupError) as error:  # json.loads, int, pydantic and a missing key all raise these.
            cause = first_line(error if hasattr(error, "error_count") else repr(error))
            message = f"{type(task).__name__} rejected the answer: {cause}"
            raise ParseError(message, result.text) from error
        except Exception as error:
            raise TaskError(f"{type(task).__name__} failed to parse the answer: {first_line(repr(error))}") from error
        return value

    def parameters(self) -> dict[str, Any]:
        """The task's `version`, and the constructor arguments that it keeps as attributes."""
        names = ["version"]
        with suppress(TypeError, ValueError):
            names += inspect.signature(type(self.task)).parameters
        return {name: getattr(self.task, name) for name in names if name != "schema" and hasattr(self.task, name)}

    def _as_trained(self, request: Request) -> Request:
        """Put the model's trained question in place of the task's stock wording. The caller's own text stays.

        The task itself is not changed, because its wording is part of the job hash.
        """
        *earlier, last = request.messages
        trained = self._trained_question(request)
        if trained is None or not last.text.startswith(getattr(self.task, "stock_prompt", "")):
            return request
        if trained.system:
            earlier = [turn for turn in earlier if (turn.role, turn.text) != ("system", system_prompt(self.task))]
        last = replace(last, parts=[*last.images, self._reworded(last.text, trained)])
        request = replace(request, messages=[*earlier, last])
        return request.with_system(trained.system) if trained.system else request

    def _trained_question(self, request: Request) -> Question | None:
        if not hasattr(self.task, "stock_prompt"):
            return None
        can = capabilities(self.engine)
        if hasattr(self.task, "trained_question"):
            return cast(Question | None, self.task.trained_question(can.forms))
        is_extraction = can.forms.extraction and request.images and not request.is_verbatim(can.strategy)
        return Question(prompt="") if is_extraction else None  # The list of fields is the whole question.

    def _reworded(self, prompt: str, trained: Question | None) -> str:
        stock = getattr(self.task, "stock_prompt", "")
        return (trained.prompt + prompt[len(stock) :]).lstrip() if trained and prompt.startswith(stock) else prompt

    def _reads_words(self, request: Request) -> bool:
        """Whether the task would use the pages' words, and can. It warns once if OCR is all that it lacks."""
        if not self.prefers_words(request):
            return False
        with keeping_open():
            if all(map(has_readable_words, request.images)):
                return True
        _recommend_ocr()
        return False

    def _field_ends(self, result: Result) -> dict[str, FieldEnd]:
        """Tell how each text field with a length cap ended. The dict is empty if the answer was closed early."""
        from .schema.validation import load_json

        caps = getattr(self.task, "field_caps", {})
        caps = caps() if callable(caps) else caps
        members = load_json(result.text) if caps and not result.closed else {}
        return {
            name: FieldEnd(text, "cap" if len(text) == cap else "model")
            for name, cap in caps.items()
            if isinstance(members, dict) and isinstance(text := members.get(name), str)
        }


@cache
def _recommend_ocr() -> None:
    warn(f"Scans and photos of documents are read far better with OCR. Install it: {ocr.INSTALL}")


def _for_engine(task: Any, engine: Engine) -> Any:
    try:
        adapted = task.for_engine(engine) if hasattr(task, "for_engine") else task
    except Exception as error:
        if isinstance(error, TaskError) or not type(task).__module__.startswith(FILE_MODULE_PREFIX):
            raise  # A Python caller may be waiting for this very error.
        raise RequestError(f"{type(task).__name__}.for_engine failed: {first_line(repr(error))}") from error
    if not is_task(adapted):
        raise RequestError(f"{type(task).__name__}.for_engine must return a task; got {type(adapted).__name__}.")
    return adapted


def without_examples(task: Task[T]) -> Task[T]:
    """Return the task with all its labels but no examples. A task that has none is returned as it is."""
    if getattr(task, "example_set", None) is None:
        return task
    untaught: Any = copy.copy(task)
    untaught.example_set = None
    return cast(Task[T], untaught)


def is_task(task: object) -> bool:
    return isinstance(getattr(task, "prompt", None), str) and hasattr(task, "schema") and hasattr(task, "parse")


def task_name(task: Task[Any], default: str | None = None) -> str:
    """Return the task's `name`. A task without one is called `default`, or else by its class."""
    return getattr(task, "name", type(task).__name__ if default is None else default)


def system_prompt(task: Task[Any]) -> str | None:
    return getattr(task, "system", "")


def task_classes(task: Task[Any]) -> list[type]:
    """The classes whose code decides a task's value: its own, and the type that a `JsonTask` parses into."""
    return [kind for kind in (type(task), getattr(task, "kind", None)) if isinstance(kind, type)]
