"""Send pictures to the executor, a bounded number at a time, and deliver each answer as it arrives."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass

from ..errors import ModelError
from ..outputs.rows import Answer, failure
from .executors import Answers, Executor
from .worker import WorkItem

MAX_BYTES_IN_FLIGHT = 2**30
MAX_WAITING_DUPLICATES = 1000
MAX_MODEL_FAILURES = 12  # After this many in a row, the model or its server is at fault, and not the pictures.
WORKER_DIED = "The worker died on this picture. Check the file, and the free memory."
Key = tuple[str | None, int | None, str]  # A file's SHA-256, a page number and a job hash identify an answer.
Receiver = Callable[[Answer], None]


@dataclass(frozen=True, slots=True)
class _Item:
    work: WorkItem
    keys: list[Key]
    size_bytes: int


class Dispatcher:
    """Passes each answer to its receivers, which are callbacks. Receivers with the same key share one answer."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._receivers: dict[Key, tuple[str, list[Receiver]]] = {}  # The string is the name of the source file.
        self._batch: list[_Item] = []
        self._in_flight: dict[Future[Answers], list[_Item]] = {}
        self._to_retry: deque[_Item] = deque()
        self._bytes = self._model_failures = 0
        self._last_failure = ""

    def source_of(self, key: Key) -> str | None:
        """Return the name of the file for which this answer is in flight, or None if it is not."""
        if key in self._receivers and len(self._receivers[key][1]) > MAX_WAITING_DUPLICATES:
            self.finish()  # This bounds the memory that waiting receivers take.
        return self._receivers[key][0] if key in self._receivers else None

    def join(self, key: Key, receiver: Receiver) -> None:
        self._receivers[key][1].append(receiver)

    def add(self, work: WorkItem, source: str, receivers: dict[Key, Receiver], size_bytes: int, remaining: int) -> None:
        self._receivers |= {key: (source, [receiver]) for key, receiver in receivers.items()}
        self._batch.append(_Item(work, list(receivers), size_bytes))
        self._bytes += size_bytes
        if len(self._batch) >= self._executor.batch_size(remaining) or self._bytes > MAX_BYTES_IN_FLIGHT:
            self.send()

    def send(self) -> None:
        """Wait until there is room, and then submit the current batch."""
        while self._in_flight and (len(self._in_flight) >= self._executor.slots or self._bytes > MAX_BYTES_IN_FLIGHT):
            self.collect(None)
        self._retry_singly()
        if self._batch:
            future = self._executor.submit([item.work for item in self._batch])
            self._in_flight[future], self._batch = self._batch, []

    def finish(self) -> None:
        self.send()
        while self._in_flight:
            self.collect(None)
        self._retry_singly()

    def collect(self, seconds: float | None) -> None:
        for future in wait(self._in_flight, seconds, FIRST_COMPLETED).done if self._in_flight else ():
            items = self._in_flight.pop(future)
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
        """Deliver the answers that are ready, and ignore errors. A run calls this as it ends."""
        for future in [future for future in self._in_flight if future.done()]:
            with suppress(Exception, CancelledError):
                self._deliver(self._in_flight.pop(future), future.result())

    def _retry_singly(self) -> None:
        """Resubmit a dead worker's pictures one at a time, to find out whether one of them killed it."""
        while self._to_retry and self._in_flight:
            self.collect(None)
        while self._to_retry:
            item = self._to_retry.popleft()
            wait([future := self._executor.submit([item.work])])
            died = failure(WORKER_DIED, self._executor.info.model, self._executor.info.revision)
            self._deliver([item], self._executor.result(future) or [[died] * len(item.keys)])

    def _deliver(self, items: list[_Item], answers: Answers) -> None:
        for item, item_answers in zip(items, answers, strict=True):
            self._bytes -= item.size_bytes
            for key, answer in zip(item.keys, item_answers, strict=True):
                self._last_failure = answer["error"] or ""
                self._model_failures = self._model_failures + 1 if self._last_failure.startswith("ModelError") else 0
                for receiver in self._receivers.pop(key)[1]:
                    receiver(answer)
