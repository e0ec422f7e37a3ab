"""Keep a crew busy with a bounded number of pictures, and hand over each answer as it comes."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass

from ..errors import ModelError
from ..outputs.rows import Answer, failure
from .executors import Answers, Executor
from .worker import WorkItem

MAX_BYTES_UNDER_WAY = 2**30
MAX_WAITING_DUPLICATES = 1000
MAX_MODEL_FAILURES = 12  # In a row. By then the fault is the model's or its server's, not the pictures'.
WORKER_DIED = "The worker died on this picture. Check the file, and the free memory."
Key = tuple[str | None, int | None, str]  # A file's SHA-256, a page number and a job hash identify an answer.
Receiver = Callable[[Answer], None]


@dataclass(frozen=True, slots=True)
class _Item:
    work: WorkItem
    keys: list[Key]
    size_bytes: int


class Dispatcher:
    """An answer is known by a key. Whoever wants one that is already under way just waits for it too."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._receivers: dict[Key, tuple[str, list[Receiver]]] = {}
        self._batch: list[_Item] = []
        self._under_way: dict[Future[Answers], list[_Item]] = {}
        self._to_retry: deque[_Item] = deque()
        self._bytes = self._model_failures = 0
        self._last_failure = ""

    def origin(self, key: Key) -> str | None:
        """The file for which this answer is under way, if it is."""
        if key in self._receivers and len(self._receivers[key][1]) > MAX_WAITING_DUPLICATES:
            self.finish()
        return self._receivers[key][0] if key in self._receivers else None

    def join(self, key: Key, receiver: Receiver) -> None:
        self._receivers[key][1].append(receiver)

    def add(
        self, work: WorkItem, origin: str, receivers: Mapping[Key, Receiver], size_bytes: int, waiting: int
    ) -> None:
        self._receivers |= {key: (origin, [receiver]) for key, receiver in receivers.items()}
        self._batch.append(_Item(work, list(receivers), size_bytes))
        self._bytes += size_bytes
        if len(self._batch) >= self._executor.batch_size(waiting) or self._bytes > MAX_BYTES_UNDER_WAY:
            self.send()

    def send(self) -> None:
        """Send what has been ordered, once there is room."""
        while self._under_way and (len(self._under_way) >= self._executor.slots or self._bytes > MAX_BYTES_UNDER_WAY):
            self.collect(None)
        self._retry_singly()
        if self._batch:
            self._under_way[self._executor.submit([item.work for item in self._batch])], self._batch = self._batch, []

    def finish(self) -> None:
        self.send()
        while self._under_way:
            self.collect(None)
        self._retry_singly()

    def collect(self, seconds: float | None) -> None:
        for future in wait(self._under_way, seconds, FIRST_COMPLETED).done if self._under_way else ():
            items = self._under_way.pop(future)
            if (answers := self._executor.result(future)) is None:
                self._to_retry += items
            else:
                self._deliver(items, answers)
        if self._model_failures >= MAX_MODEL_FAILURES:
            self._model_failures = 0
            raise ModelError(
                f"Stopped, since the model failed {MAX_MODEL_FAILURES} times in a row. {self._last_failure} "
                "Mend that, and run the command again with --retry-failed."
            )

    def collect_finished(self) -> None:
        """On the way out, keep whatever is already answered."""
        for future in [future for future in self._under_way if future.done()]:
            with suppress(Exception, CancelledError):
                self._deliver(self._under_way.pop(future), future.result())

    def _retry_singly(self) -> None:
        """Pictures whose worker died go again one at a time, which shows whether one of them killed it."""
        while self._to_retry and self._under_way:
            self.collect(None)
        while self._to_retry:
            item = self._to_retry.popleft()
            wait([future := self._executor.submit([item.work])])
            died = failure(WORKER_DIED, self._executor.info.model, self._executor.info.revision)
            self._deliver([item], self._executor.result(future) or [[died] * len(item.keys)])

    def _deliver(self, items: list[_Item], answers: Answers) -> None:
        for item, own in zip(items, answers, strict=True):
            self._bytes -= item.size_bytes
            for key, answer in zip(item.keys, own, strict=True):
                self._last_failure = answer["error"] or ""
                self._model_failures = self._model_failures + 1 if self._last_failure.startswith("ModelError") else 0
                for receiver in self._receivers.pop(key)[1]:
                    receiver(answer)
