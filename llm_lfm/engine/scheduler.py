"""Continuous batching with no thread of its own: whichever caller is waiting does the next step for all of them."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from lfm_tasks import ModelError
from lfm_tasks.background import stop_if_abandoned

from .decoder.base import Decoder, Feed, Reading

T = TypeVar("T")

# A job yields a feed and is sent its reading; or text for its caller; or None, to let go between slow steps.
Job: TypeAlias = Generator[Feed[Any] | str | None, Any, T]

RUNNING_STATE_BYTES = 384 * 2**20  # Further jobs wait until there is room. One is always let in.


@dataclass(eq=False)
class Ticket(Generic[T]):
    job: Job[T]
    expected_tokens: int
    get_ready: Callable[[], None] | None = None  # Work that needs no model, for its caller to do while waiting.
    feed: Feed[Any] | None = None
    texts: deque[str] = field(default_factory=deque)
    value: T | None = None
    error: BaseException | None = None
    done: bool = False
    cancelled: bool = False


class Scheduler:
    def __init__(self, decoder: Decoder[Any]) -> None:
        self._decoder = decoder
        self._turn = threading.Condition()
        self._driving = False
        self._waiting: deque[Ticket[Any]] = deque()
        self._running: list[Ticket[Any]] = []

    def submit(self, job: Job[T], expected_tokens: int, get_ready: Callable[[], None] | None = None) -> Ticket[T]:
        ticket = Ticket(job, expected_tokens, get_ready)
        self._waiting.append(ticket)
        return ticket

    def follow(self, ticket: Ticket[T]) -> Generator[str, None, T]:
        """Yield the job's text and return its value. Closing this cancels the job."""
        try:
            while not ticket.done or ticket.texts:
                if ticket.texts:
                    yield ticket.texts.popleft()
                else:
                    stop_if_abandoned()
                    self._take_turn(ticket)
        finally:
            self.cancel(ticket)
        if ticket.error is not None:
            raise ticket.error
        return ticket.value  # type: ignore[return-value]

    def wait(self, ticket: Ticket[T]) -> T:
        following = self.follow(ticket)
        while True:
            try:
                next(following)
            except StopIteration as end:
                value: T = end.value
                return value

    def cancel(self, ticket: Ticket[Any]) -> None:
        with self._turn:
            ticket.cancelled = not ticket.done
            if ticket.cancelled and not self._driving:  # Otherwise the driver sees to it.
                self._drop_cancelled()

    def _take_turn(self, ticket: Ticket[Any]) -> None:
        mine = False
        try:
            with self._turn:
                if ticket.done or ticket.texts:
                    return
                if not self._driving:
                    mine = self._driving = True
                elif not (ticket.get_ready and self._is_next(ticket)):
                    self._turn.wait()
                    return
            if mine:
                self._step()
            elif get_ready := ticket.get_ready:
                ticket.get_ready = None
                get_ready()
        finally:
            if mine:
                with self._turn:
                    self._driving = False
                    self._drop_cancelled()
                    self._turn.notify_all()

    def _is_next(self, ticket: Ticket[Any]) -> bool:
        """Only the head of the queue gets ready, so that waiting requests hold no pixels."""
        try:
            return self._waiting[0] is ticket
        except IndexError:  # The driver takes from the queue without the lock.
            return False

    def _step(self) -> None:
        """Prompts go first and alone, since they fill the cores anyway. Then everything else steps together."""
        solo = next((ticket for ticket in self._running if ticket.feed is None or ticket.feed.alone), None)
        if solo := solo or self._admit():
            self._serve([solo]) if solo.feed else self._resume(solo, None)
        elif self._running:
            self._serve(list(self._running))

    def _admit(self) -> Ticket[Any] | None:
        while self._waiting and self._waiting[0].cancelled:
            self._waiting.popleft().job.close()
        if not self._waiting or len(self._running) >= self._decoder.max_batch:
            return None
        tokens = sum(ticket.expected_tokens for ticket in (*self._running, self._waiting[0]))
        if self._running and tokens * self._decoder.bytes_per_token > RUNNING_STATE_BYTES:
            return None
        self._running.append(self._waiting[0])
        return self._waiting.popleft()

    def _serve(self, tickets: list[Ticket[Any]]) -> None:
        try:
            readings = self._decoder.step([ticket.feed for ticket in tickets if ticket.feed])
        except Exception as error:
            if len(tickets) == 1:
                return self._end(tickets[0], error)
            for ticket in tickets:  # Find the one at fault; the others go on.
                self._serve([ticket])
            return
        unserved = dict(zip(tickets, readings, strict=True))
        try:
            for ticket in tickets:
                self._resume(ticket, unserved.pop(ticket))
        finally:
            for ticket, reading in unserved.items():  # After Ctrl-C: their states have moved, so they must too.
                self._resume(ticket, reading)

    def _resume(self, ticket: Ticket[Any], reading: Reading | None) -> None:
        try:
            wanted = ticket.job.send(reading)
            while isinstance(wanted, str):
                ticket.texts.append(wanted)
                wanted = next(ticket.job)
            ticket.feed = wanted
        except StopIteration as end:
            ticket.value = end.value
            self._end(ticket, None)
        except Exception as error:
            self._end(ticket, error)
        except BaseException:
            self._end(ticket, ModelError("The request was interrupted. Send it again."))
            raise

    def _end(self, ticket: Ticket[Any], error: BaseException | None) -> None:
        if isinstance(error, MemoryError):
            error = ModelError("There is not enough memory for this request. Send less, or lower detail.")
        ticket.job.close()
        if ticket in self._running:
            self._running.remove(ticket)
        ticket.feed, ticket.error, ticket.done = None, error, True

    def _drop_cancelled(self) -> None:
        for ticket in [ticket for ticket in self._running if ticket.cancelled]:
            self._end(ticket, None)
