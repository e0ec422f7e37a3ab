"""Run tasks over many files, keeping every finished row."""

import glob
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from ..errors import ModelError, RequestError, first_line, warn
from ..options import OPTIONS, refuse_unknown
from ..outputs.base import output_errors
from ..outputs.field_schemas import json_schema_of
from ..outputs.index import ResultIndex
from ..outputs.results import output_for
from ..outputs.rows import Row
from ..prepared_task import is_task, task_name
from ..task import Task
from ..thresholds import saved_thresholds
from .dispatcher import Dispatcher
from .doubts import Doubts
from .duplicates import Duplicates
from .escalator import Escalator
from .executors import Executor, ThreadExecutor
from .inputs import InputFinder, require_found
from .planner import FilePlanner
from .remote_executors import DaskExecutor, ProcessExecutor
from .resume import ResumePolicy
from .row_writer import RowWriter, Summary
from .scanner import FolderScanner
from .second_model import SecondModel
from .worker import EngineOrLoader, JobSpec

Location = str | os.PathLike[str]


def run_folder(
    tasks: Task[Any] | Sequence[Task[Any]] | Mapping[str, Task[Any]],
    engine: EngineOrLoader,
    paths: Location | Iterable[Location] = (),
    *,
    files: Iterable[Location] = (),
    out: Location | None = None,
    on_row: Callable[[Row], object] | None = None,
    on_progress: Callable[[Summary], object] | None = None,
    limit: int | None = None,
    pages: Collection[int] | None = None,
    per: Literal["page", "document"] | None = None,
    recursive: bool = True,
    retry_failed: bool = False,
    skip_similar: bool = False,
    watch: bool = False,
    concurrency: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    escalate: EngineOrLoader | None = None,
    **options: Any,
) -> Summary:
    """Do what `llm lfm run` does, as docs/folders.md describes. Ctrl-C ends the run early and sets `interrupted`.

    `paths` are files, folders and glob patterns, and must exist. `files` are never patterns, and a missing one gets an
    error row. With `workers` or `cluster`, `engine` must be a function that loads an engine. `per` overrides each
    task's own choice between a row for each page and a row for each file. `escalate` is a second engine, or a
    function that loads one, for the rows that the first is unsure of.
    """
    sources = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    listed: Iterable[str] = (os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files))
    refuse_unknown(options, [*OPTIONS, "system", "strict", "sampling"])
    for name, count in (("limit", limit), ("concurrency", concurrency), ("workers", workers)):
        if count is not None and (type(count) is not int or count < 1):
            raise RequestError(f"{name} must be a whole number of at least 1; got {count!r}.")
    if cluster is not None and not cluster.strip():
        raise RequestError("The cluster's address is empty. Give one such as tcp://10.0.0.1:8786.")
    if workers and cluster:
        raise RequestError("A cluster has its own workers. Drop workers, or cluster.")
    if out is None and on_row is None:
        raise RequestError("The rows would go nowhere. Give out, or on_row.")
    require_found(source for source in sources if not (watch and glob.has_magic(source)))
    spec = JobSpec.of(_tasks_by_name(tasks), engine, options, per, pages)
    schemas = {name: json_schema_of(task.schema) for name, task in spec.tasks.items() if is_task(task)}
    thresholds = {name: saved_thresholds(name) for name in spec.tasks}
    started = time.monotonic()
    start = partial(_executor, concurrency=concurrency, workers=workers, cluster=cluster)
    second = None if escalate is None else SecondModel(escalate, spec, concurrency, start)
    output = None if out is None else output_for(out)
    finder = InputFinder(recursive=recursive)
    listed = list(listed) if watch else listed  # Watching reads the list more than once.
    summary = Summary()
    try:
        with output_errors(output.path if output else "the results"), ResultIndex(output, schemas) as index:
            try:
                executor = start(spec)
            except OSError as error:
                raise ModelError(f"Cannot start the engine: {first_line(error)}") from error
            dispatcher = Dispatcher(executor)
            resume = ResumePolicy(index, executor.info, retry_failed, skip_similar, pages)
            doubts = Doubts(thresholds, executor.info)
            writer = RowWriter(index, summary, on_row, on_progress, doubts)
            planner = FilePlanner(resume, Duplicates(resume, dispatcher, writer), dispatcher, writer)
            escalator = Escalator(second, resume, writer) if second else None
            scanner = FolderScanner(planner, lambda: finder.files(sources, listed), limit, escalator)
            if skip_similar and (names := ", ".join(filter(resume.needs_own_answer, spec.tasks))):
                warn(f"Similar pictures are not skipped for {names}, because different documents look alike.")
            try:
                if second:
                    second.refuse_same_as(executor.info)
                scanner.watch() if watch else scanner.once()
            except KeyboardInterrupt:
                summary.interrupted = True
            finally:
                dispatcher.close()
                if escalator:
                    escalator.close()
            index.refresh()
            scanner.count_rows()
    except KeyboardInterrupt:
        summary.interrupted = True
    summary.seconds = time.monotonic() - started
    return summary


def _executor(spec: JobSpec, concurrency: int | None, workers: int | None, cluster: str | None) -> Executor:
    if cluster:
        return DaskExecutor(spec, concurrency, cluster)
    return ProcessExecutor(spec, concurrency, workers) if workers else ThreadExecutor(spec, concurrency)


def _tasks_by_name(tasks: Any) -> dict[str, Task[Any]]:
    if isinstance(tasks, Mapping) and tasks:
        return dict(tasks)
    named: dict[str, Task[Any]] = {}
    for task in tasks if isinstance(tasks, Sequence) and tasks and not is_task(tasks) else [tasks]:
        if named.setdefault(name := task_name(task), task) is not task:
            raise RequestError(f"Two tasks are called {name}. Give them as a dict, with a name for each.")
    return named
