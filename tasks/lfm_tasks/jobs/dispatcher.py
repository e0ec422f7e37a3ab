"""Send pictures to the executor, a bounded number at a time, and deliver each answer as it arrives."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty

from ..errors import ModelError, warn
from ..outputs.rows import Answer, failure
from .executors import Answers, Executor
from .worker import Key, WorkItem

MAX_BYTES_IN_FLIGHT = 2**30
MAX_WAITING_DUPLICATES = 1000
MAX_MODEL_FAILURES = 12  # After this many in a row, the model or its server is at fault, and not the pictures.
WORKER_DIED = "The worker died on this picture. Check the file, and the free memory."
Receiver = Callable[[Answer], None]


@dataclass(frozen=True, slots=True)
class _Item:
    work: WorkItem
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
        self._warnings: set[str] = set()

    def source_of(self, key: Key) -> str | None:
        """Return the name of the file for which this answer is in flight, or None if it is not."""
        if key in self._receivers and len(self._receivers[key][1]) > MAX_WAITING_DUPLICATES:
            self.finish()  # This bounds the memory that waiting receivers take.
        return self._receivers[key][0] if key in self._receivers else None

    def join(self, key: Key, receiver: Receiver) -> None:
        self._receivers[key][1].append(receiver)

    def add(
        self, work: WorkItem, source: str, receivers: Mapping[Key, Receiver], size_bytes: int, remaining: int
    ) -> None:
        self._receivers |= {key: (source, [receiver]) for key, receiver in receivers.items()}
        self._batch.append(_Item(work, size_bytes))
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
            future.add_done_callback(self._executor.events.put)

    def finish(self) -> None:
        self.send()
        while self._in_flight:
            self.collect(None)
        self._retry_singly()

    def collect(self, seconds: float | None) -> None:
        """Deliver all that has arrived. `seconds` is how long to wait for the first event."""
        while self._in_flight and self._model_failures < MAX_MODEL_FAILURES:
            try:
                event, seconds = self._executor.events.get(timeout=seconds), 0
            except Empty:
                break
            if not isinstance(event, Future):
                self._take(event)
            elif (answers := self._executor.result(event)) is None:
                self._to_retry += self._in_flight.pop(event)
            else:
                self._deliver(self._in_flight.pop(event), answers)
        if self._model_failures >= MAX_MODEL_FAILURES:
            self._model_failures = 0
            raise ModelError(
                f"Stopped, since the model failed {MAX_MODEL_FAILURES} times in a row. {self._last_failure} "
                "Mend that, and run the command again with --retry-failed."
            )

    def close(self) -> None:
        """Stop the executor, and deliver the answers that it has finished."""
        self._collect_finished()
        self._executor.close()
        self._collect_finished()  # Hosted requests cannot be stopped, so `close` waited for them.

    def _collect_finished(self) -> None:
        """Deliver the answers that are ready, and ignore errors."""
        while not self._executor.events.empty():
            if not isinstance(event := self._executor.events.get(), Future):
                with suppress(Exception):
                    self._take(event)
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
            self._deliver([item], self._executor.result(future) or dict.fromkeys(item.work.tasks, died))

    def _take(self, event: tuple[Key, Answer] | str) -> None:
        if not isinstance(event, str):
            self._deliver_answer(*event)
        elif event not in self._warnings:  # Every worker sends the same warning.
            self._warnings.add(event)
            warn(event)

    def _deliver(self, items: list[_Item], answers: Answers) -> None:
        self._bytes -= sum(item.size_bytes for item in items)
        for key, answer in answers.items():
            self._deliver_answer(key, answer)

    def _deliver_answer(self, key: Key, answer: Answer) -> None:
        """An answer arrives twice: as soon as it is finished, and with its batch, in case that message was lost."""
        if key in self._receivers:
            self._last_failure = answer["error"] or ""
            self._model_failures = self._model_failures + 1 if self._last_failure.startswith("ModelError") else 0
            self._executor.pace.note(answer["seconds"])
            for receiver in self._receivers.pop(key)[1]:
                receiver(answer)
