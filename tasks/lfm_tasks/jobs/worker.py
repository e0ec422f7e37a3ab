"""The part of a job that needs the model. It runs in this process, in another, or on another machine."""

import ast
import hashlib
import inspect
import json
import pickle
import textwrap
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, Self

from ..background import Abandoned, map_in_threads
from ..engine import Engine, traits_of
from ..errors import ModelError, RequestError, TaskError, UnsupportedGrammar, first_line
from ..image import Image
from ..messages import Message
from ..outputs.rows import Answer, failure
from ..running import fitted, run, task_request
from ..task import Task
from ..values import plain

KEPT_LABELS = 10  # Of a scored field's distribution.


@dataclass(frozen=True, slots=True)
class JobInfo:
    """`jobs` has a hash for each task, of all that decides its answer but the picture."""

    model: str
    revision: str
    jobs: dict[str, str]
    concurrency: int
    is_local: bool


@dataclass(frozen=True, slots=True)
class WorkItem:
    image: Image
    tasks: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class JobSpec:
    """A job, as it travels to a worker. `code` is read beforehand, since a worker gets classes without their files."""

    tasks: Mapping[str, Task[Any]]
    engine: Engine | Callable[[], Engine]
    options: Mapping[str, Any]
    code: Mapping[str, str]

    @classmethod
    def of(
        cls, tasks: Mapping[str, Task[Any]], engine: Engine | Callable[[], Engine], options: Mapping[str, Any]
    ) -> Self:
        code = {name: _code(type(task)) + _code(getattr(task, "kind", None)) for name, task in tasks.items()}
        return cls(tasks, engine, options, code)

    @property
    def has_engine(self) -> bool:
        return hasattr(self.engine, "generate") and not isinstance(self.engine, type)


class Worker:
    """Tasks and their engine. Making one shows any mistake that would fail every picture."""

    def __init__(self, spec: JobSpec) -> None:
        self._tasks, self._options, self._code = spec.tasks, spec.options, spec.code
        given: Any = spec.engine
        self._engine = given if spec.has_engine else given()
        self.info = JobInfo(
            getattr(self._engine, "name", type(self._engine).__name__),
            getattr(self._engine, "revision", ""),
            {name: self._job(name, task) for name, task in self._tasks.items()},
            traits_of(self._engine).concurrency,
            traits_of(self._engine).is_local,
        )

    def answers(self, items: Sequence[WorkItem], at_once: int) -> list[list[Answer]]:
        """A picture's tasks start together, so the first to encode it serves the others."""
        pairs = [(name, order.image) for order in items for name in order.tasks]
        found = iter(list(map_in_threads(self._answer, pairs, min(len(pairs), at_once))))
        return [[next(found) for _ in order.tasks] for order in items]

    def _answer(self, pair: tuple[str, Image]) -> Answer:
        started = time.perf_counter()
        try:
            outcome = run(self._tasks[pair[0]], self._engine, pair[1], **self._options)
            value = json.loads(json.dumps(plain(outcome.value)), parse_constant=str)
        except (Abandoned, UnsupportedGrammar):
            raise
        except Exception as error:  # One picture must never end the night's work.
            return failure(f"{type(error).__name__}: {first_line(error, 1000)}")
        result = outcome.result
        return Answer(
            value=value,
            error=None,
            probabilities=_rounded(outcome.probabilities),
            distributions={
                field: _rounded(dict(sorted(chances.items(), key=lambda item: -item[1])[:KEPT_LABELS]))
                for field, chances in result.distributions.items()
            },
            finish=result.finish,
            closed=result.closed,
            seconds=round(time.perf_counter() - started, 3),
            usage=_rounded(asdict(result.usage)),
        )

    def _job(self, name: str, task: Task[Any]) -> str:
        engine, traits = self._engine, traits_of(self._engine)
        task, options = fitted(task, engine), {k: v for k, v in self._options.items() if k not in ("strict", "system")}
        request = task_request(task, engine, [Message("user", [])], options)
        if traits.is_local and request.grammar is not None and not engine.supports(request.grammar):
            engine.generate(request)  # Raises, with the reason.
        if not traits.is_local and hasattr(engine, "refuse_unusable"):
            engine.refuse_unusable(request)
        facts = {
            "task": [
                name,
                task.prompt,
                self._options.get("system", getattr(task, "system", "")),
                repr(request.grammar),
            ],
            "parameters": _parameters(task),
            "code": self._code[name],
            "options": {"strategy": traits.strategy, "detail": traits.detail} | request.options(),
            "model": getattr(engine, "fingerprint", None)
            or [getattr(engine, "name", type(engine).__name__), getattr(engine, "revision", "")],
        }
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=_stable).encode()).hexdigest()[:16]


def remote_info(packed: bytes) -> JobInfo:
    return _worker(packed).info


def remote_answers(packed: bytes, info: JobInfo, at_once: int, items: Sequence[WorkItem]) -> list[list[Answer]]:
    if (worker := _worker(packed)).info.jobs != info.jobs:
        raise ModelError(
            f"The workers differ in their model or task: one has revision {info.revision}, and another "
            f"{worker.info.revision}. Give them all the same files and the same version of llm-lfm."
        )
    return worker.answers(items, at_once)


_unpacking = threading.Lock()


def _worker(packed: bytes) -> Worker:
    with _unpacking:
        return _unpacked(packed)


@lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> Worker:
    try:
        return Worker(pickle.loads(packed))
    except TaskError:
        raise
    except Exception as error:
        raise RequestError(
            f"A worker cannot start this job: {first_line(repr(error))}. Install what it lacks."
        ) from None


def _rounded(numbers: Mapping[str, float]) -> dict[str, float]:
    return {name: round(number, 4) for name, number in numbers.items()}


def _parameters(task: Task[Any]) -> dict[str, Any]:
    """What it was made with, and its version if it gives one."""
    names = ["version"]
    with suppress(TypeError, ValueError):
        names += inspect.signature(type(task)).parameters
    return {name: getattr(task, name) for name in names if name != "schema" and hasattr(task, name)}


def _code(kind: object) -> str:
    """A user's class, apart from its comments and layout. Ours are left out, so that an upgrade redoes nothing."""
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] in ("lfm_tasks", "llm_lfm"):
        return ""
    with suppress(OSError, TypeError, SyntaxError, ValueError):
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(kind))))
    return ""


def _stable(value: object) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)
