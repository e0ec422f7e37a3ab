"""The part of a job that needs the model. It runs in this process, in another, or on another machine."""

import json
import pickle
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, Self

from ..background import Abandoned, ProcessLock, map_in_threads
from ..engine import Engine, capabilities, is_engine
from ..errors import ModelError, RequestError, TaskError, UnsupportedGrammar, first_line, warn
from ..image import Image
from ..media import ocr
from ..outputs.rows import NO_OCR_SUFFIX, Answer, failure
from ..prepared_task import PreparedTask, task_classes, without_examples
from ..running import answer_task
from ..task import Task
from ..values import plain
from .job_hash import document_hash, job_hash, source_code

EngineOrLoader = Engine | Callable[[], Engine]
Key = str  # It names a file's content, a page and a job hash, which together decide an answer.
Report = Callable[[Key, Answer], None]  # It is called as soon as an answer is finished, on any thread.
KEPT_LABELS = 10  # A row keeps this many labels of each scored field's distribution.
LOCAL_OPTIONS = (
    "detail", "max_tiles", "max_image_tokens", "on_length", "raw", "logprobs", "top_logprobs", "top_k", "min_p",
    "repetition_penalty", "max_reasoning_tokens",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class JobInfo:
    """What the process that writes the rows needs to know about a worker's engine and tasks."""

    model: str
    revision: str
    job_hashes: dict[str, str]  # By task name.
    per_document: frozenset[str]  # The tasks that get all the pages of a file in one request.
    read_words: frozenset[str]  # The tasks whose answers come from the words on a page.
    concurrency: int
    batches: bool


@dataclass(frozen=True, slots=True)
class WorkItem:
    """Requests that share their pictures. One worker gets them all, so it decodes and reads each picture once."""

    tasks: dict[Key, tuple[str, Sequence[Image]]]  # The task's name and its pictures, by the key of the answer.


@dataclass(frozen=True, slots=True)
class JobSpec:
    """A job as it is sent to a worker. `code` has each task's source code, because workers lack the source files."""

    tasks: Mapping[str, Task[Any]]
    engine: EngineOrLoader
    options: Mapping[str, Any]
    code: Mapping[str, str]
    per: str | None  # None leaves the choice to each task.
    pages: Collection[int] | None
    is_second: bool = False  # The engine is the second model of a job whose options were chosen for the first.

    @classmethod
    def of(
        cls,
        tasks: Mapping[str, Task[Any]],
        engine: EngineOrLoader,
        options: Mapping[str, Any],
        per: str | None,
        pages: Collection[int] | None,
    ) -> Self:
        code = {name: "".join(map(source_code, task_classes(task))) for name, task in tasks.items()}
        return cls(tasks, engine, options, code, per, pages and frozenset(pages))


class Worker:
    """Answers pictures for one job. Its constructor raises any mistake that would fail every picture."""

    def __init__(self, spec: JobSpec) -> None:
        given: Any = spec.engine
        engine: Engine = given if is_engine(given) else given()
        spec = _for_second_model(spec, engine) if spec.is_second else spec
        can, hashes = capabilities(engine), {}
        per_document, read_words = set(), set()
        self.tasks = {name: PreparedTask(task, engine, spec.options) for name, task in spec.tasks.items()}
        for name, prepared in self.tasks.items():
            request = prepared.request()
            if can.takes_any_grammar:
                if request.grammar is not None and not engine.supports(request.grammar):
                    engine.generate(request)  # This raises the reason why the grammar is unsupported.
            elif can.refuse_unusable:
                can.refuse_unusable(request)
            hashes[name] = job_hash(name, prepared, spec.code[name])
            if (per := prepared.per if spec.per is None else spec.per) not in ("page", "document"):
                raise RequestError(f'per must be "page" or "document"; got {per!r}.')
            if per == "document":
                per_document.add(name)
                hashes[name] = document_hash(hashes[name], spec.pages)
            is_grounded = (can.strategy if request.strategy == "auto" else request.strategy) == "grounded"
            if is_grounded or prepared.reads_documents:
                read_words.add(name)
                # With a hosted model or another strategy, OCR would change nothing, so nothing is answered again.
                would_use_ocr = is_grounded or prepared.prefers_words(request)
                hashes[name] += NO_OCR_SUFFIX if would_use_ocr and not ocr.is_installed() else ""
        self.info = JobInfo(
            can.name, can.revision, hashes, frozenset(per_document), frozenset(read_words), can.concurrency, can.batches
        )

    def answers(self, items: Sequence[WorkItem], at_once: int, report: Report) -> dict[Key, Answer]:
        """A picture's tasks start together, so the picture is encoded once for all of them."""
        work = {key: (self.tasks[name], images) for item in items for key, (name, images) in item.tasks.items()}

        def answer(key: Key) -> tuple[Key, Answer]:
            report(key, found := self._answer(*work[key]))
            return key, found

        return dict(map_in_threads(answer, work, min(len(work), at_once)))

    def _answer(self, prepared: PreparedTask[Any], images: Sequence[Image]) -> Answer:
        started = time.perf_counter()
        try:
            outcome = answer_task(prepared, prepared.request(images))
            value = json.loads(json.dumps(plain(outcome.value)), parse_constant=str)
        except (Abandoned, UnsupportedGrammar):
            raise
        except Exception as error:  # One picture's failure must not end the whole job.
            return failure(f"{type(error).__name__}: {first_line(error, 1000)}", self.info.model, self.info.revision)
        result = outcome.result
        return Answer(
            value=value,
            error=None,
            probabilities=_rounded(outcome.probabilities),
            distributions={
                field: _rounded(dict(sorted(labels.items(), key=lambda item: -item[1])[:KEPT_LABELS]))
                for field, labels in result.distributions.items()
            },
            evidence={path: found.as_json() for path, found in result.evidence.items()},
            reasoning=result.reasoning,
            finish=result.finish,
            closed=result.closed,
            seconds=round(time.perf_counter() - started, 3),
            usage=_rounded(asdict(result.usage)),
            model=result.model,
            revision=self.info.revision if result.model == self.info.model else result.revision,
        )


def _for_second_model(spec: JobSpec, engine: Engine) -> JobSpec:
    """Leave out what only a local model can use, and say so."""
    can, options = capabilities(engine), dict(spec.options)
    if not can.takes_any_option:
        if sampling := options.pop("sampling", None):
            options = sampling.given() | options
        if dropped := [name for name in LOCAL_OPTIONS if options.pop(name, None) is not None]:
            warn(f"{can.name} runs without the options that only local models have: {', '.join(dropped)}.")
    tasks = {name: task if can.picture_features else without_examples(task) for name, task in spec.tasks.items()}
    if untaught := [name for name, task in tasks.items() if task is not spec.tasks[name]]:
        warn(f"{can.name} cannot learn from examples, so for {', '.join(untaught)} it gets only the labels' names.")
    return replace(spec, tasks=tasks, options=options)


def answer_key(sha256: str | None, page: int | None, job: str) -> Key:
    return f"{sha256} {page} {job}"


def remote_info(pickled_spec: bytes) -> JobInfo:
    return _worker(pickled_spec).info


def remote_answers(
    pickled_spec: bytes, info: JobInfo, at_once: int, items: Sequence[WorkItem], reporter: Callable[[], Report]
) -> dict[Key, Answer]:
    if (worker := _worker(pickled_spec)).info.job_hashes != info.job_hashes:
        raise ModelError(
            f"The workers differ in their model or task: one has revision {info.revision}, and another "
            f"{worker.info.revision}. Give them all the same files, and the same version and extras of llm-lfm."
        )
    return worker.answers(items, at_once, reporter())


_loading_lock = ProcessLock()


def _worker(pickled_spec: bytes) -> Worker:
    with _loading_lock:
        return _load_worker(pickled_spec)


@lru_cache(maxsize=4)
def _load_worker(pickled_spec: bytes) -> Worker:
    try:
        return Worker(pickle.loads(pickled_spec))
    except TaskError:
        raise
    except Exception as error:
        cause = first_line(repr(error))
        raise RequestError(f"A worker cannot start this job: {cause}. Install what it lacks.") from None


def _rounded(numbers: Mapping[str, float]) -> dict[str, float]:
    return {name: round(number, 4) for name, number in numbers.items()}
