"""An executor runs a job's work items. The one here uses threads of this process."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from ..background import stopping_when
from ..outputs.rows import Answer
from .worker import JobInfo, JobSpec, Key, Worker, WorkItem

FIRST_AT_ONCE = 2
MAX_ANSWER_SECONDS = 30  # No more pictures are started together while each takes longer than this.
Answers = dict[Key, Answer]
Events = SimpleQueue[tuple[Key, Answer] | Future[Answers] | str]  # Finished answers and batches, and workers' warnings.


class Pace:
    """How many pictures an engine gets at once.

    The answers of a batch all finish near its end, so a stopped run would have nothing to keep from a large batch of
    slow pictures. The batch therefore starts small, and grows while its answers are quick.
    """

    def __init__(self, info: JobInfo, concurrency: int | None) -> None:
        self.most = concurrency or info.concurrency
        self._least = self.at_once = min(FIRST_AT_ONCE, self.most) if info.batches and not concurrency else self.most

    def note(self, seconds: float) -> None:
        self.at_once = max(self._least, min(self.most, self.at_once + (1 if seconds < MAX_ANSWER_SECONDS else -1)))


class Executor(Protocol):
    info: JobInfo
    events: Events
    pace: Pace

    @property
    def slots(self) -> int:
        """How many batches may be in flight at once."""

    def batch_size(self, remaining: int) -> int: ...

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]: ...

    def result(self, future: Future[Answers]) -> Answers | None:
        """Return a finished batch's answers, or None if its worker died."""

    def close(self) -> None: ...


class ThreadExecutor:
    """Each thread takes one picture, so a row is written as soon as it is ready. The engine does the batching."""

    def __init__(self, spec: JobSpec, concurrency: int | None) -> None:
        self._worker = Worker(spec)
        self.info = self._worker.info
        self.events: Events = SimpleQueue()
        self.pace = Pace(self.info, concurrency)
        self._is_closed = threading.Event()
        self._pool = ThreadPoolExecutor(self.pace.most, "llm-lfm")

    @property
    def slots(self) -> int:
        return self.pace.at_once

    def batch_size(self, remaining: int) -> int:
        return 1

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]:
        at_once = self.info.concurrency if self.info.batches else 1  # A provider's limit counts every request.
        work = partial(self._worker.answers, items, at_once, lambda key, answer: self.events.put((key, answer)))
        return self._pool.submit(stopping_when(self._is_closed.is_set).run, work)

    def result(self, future: Future[Answers]) -> Answers | None:
        return future.result()

    def close(self) -> None:
        self._is_closed.set()
        self._pool.shutdown(cancel_futures=True)
