"""Continuous batching with no thread of its own: whichever caller is waiting does the next step for all of them."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from lfm_tasks import ModelError
from lfm_tasks.background import stop_if_abandoned
from lfm_tasks.result import final_value

from ..graphs.decoder.base import Decoder, StepInput, StepOutput

T = TypeVar("T")

# A job yields a feed and is sent its reading; or text for its caller; or None, to let go between slow steps.
Steps: TypeAlias = Generator[StepInput[Any] | str | None, Any, T]

RUNNING_STATE_BYTES = 384 * 2**20  # Further jobs wait until there is room. One is always let in.


@dataclass(eq=False)
class ScheduledRequest(Generic[T]):
    steps: Steps[T]
    expected_tokens: int
    get_ready: Callable[[], None] | None = None  # Work that needs no model, for its caller to do while waiting.
    step_input: StepInput[Any] | None = None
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
        self._waiting: deque[ScheduledRequest[Any]] = deque()
        self._running: list[ScheduledRequest[Any]] = []

    def submit(
        self, steps: Steps[T], expected_tokens: int, get_ready: Callable[[], None] | None = None
    ) -> ScheduledRequest[T]:
        request = ScheduledRequest(steps, expected_tokens, get_ready)
        self._waiting.append(request)
        return request

    def follow(self, request: ScheduledRequest[T]) -> Generator[str, None, T]:
        """Yield the job's text and return its value. Closing this cancels the job."""
        try:
            while not request.done or request.texts:
                if request.texts:
                    yield request.texts.popleft()
                else:
                    stop_if_abandoned()
                    self._take_turn(request)
        finally:
            self.cancel(request)
        if request.error is not None:
            raise request.error
        return request.value  # type: ignore[return-value]

    def wait(self, request: ScheduledRequest[T]) -> T:
        return final_value(self.follow(request))

    def cancel(self, request: ScheduledRequest[Any]) -> None:
        with self._turn:
            request.cancelled = not request.done
            if request.cancelled and not self._driving:  # Otherwise the driver sees to it.
                self._drop_cancelled()

    def _take_turn(self, request: ScheduledRequest[Any]) -> None:
        mine = False
        try:
            with self._turn:
                if request.done or request.texts:
                    return
                if not self._driving:
                    mine = self._driving = True
                elif not (request.get_ready and self._is_next(request)):
                    self._turn.wait()
                    return
            if mine:
                self._step()
            elif get_ready := request.get_ready:
                request.get_ready = None
                get_ready()
        finally:
            if mine:
                with self._turn:
                    self._driving = False
                    self._drop_cancelled()
                    self._turn.notify_all()

    def _is_next(self, request: ScheduledRequest[Any]) -> bool:
        """Only the head of the queue gets ready, so that waiting requests hold no pixels."""
        try:
            return self._waiting[0] is request
        except IndexError:  # The driver takes from the queue without the lock.
            return False

    def _step(self) -> None:
        """Prompts go first and alone, since they fill the cores anyway. Then everything else steps together."""
        solo = next(
            (request for request in self._running if request.step_input is None or request.step_input.alone), None
        )
        if solo := solo or self._admit():
            self._serve([solo]) if solo.step_input else self._resume(solo, None)
        elif self._running:
            self._serve(list(self._running))

    def _admit(self) -> ScheduledRequest[Any] | None:
        while self._waiting and self._waiting[0].cancelled:
            self._waiting.popleft().steps.close()
        if not self._waiting or len(self._running) >= self._decoder.max_batch:
            return None
        tokens = sum(request.expected_tokens for request in (*self._running, self._waiting[0]))
        if self._running and tokens * self._decoder.bytes_per_token > RUNNING_STATE_BYTES:
            return None
        self._running.append(self._waiting[0])
        return self._waiting.popleft()

    def _serve(self, requests: list[ScheduledRequest[Any]]) -> None:
        try:
            outputs = self._decoder.step([request.step_input for request in requests if request.step_input])
        except Exception as error:
            if len(requests) == 1:
                return self._end(requests[0], error)
            for request in requests:  # Find the one at fault; the others go on.
                self._serve([request])
            return
        unserved = dict(zip(requests, outputs, strict=True))
        try:
            for request in requests:
                self._resume(request, unserved.pop(request))
        finally:
            for request, output in unserved.items():  # After Ctrl-C: their states have moved, so they must too.
                self._resume(request, output)

    def _resume(self, request: ScheduledRequest[Any], output: StepOutput | None) -> None:
        try:
            wanted = request.steps.send(output)
            while isinstance(wanted, str):
                request.texts.append(wanted)
                wanted = next(request.steps)
            request.step_input = wanted
        except StopIteration as end:
            request.value = end.value
            self._end(request, None)
        except Exception as error:
            self._end(request, error)
        except BaseException:
            self._end(request, ModelError("The request was interrupted. Send it again."))
            raise

    def _end(self, request: ScheduledRequest[Any], error: BaseException | None) -> None:
        if isinstance(error, MemoryError):
            error = ModelError("There is not enough memory for this request. Send less, or lower detail.")
        request.steps.close()
        if request in self._running:
            self._running.remove(request)
        request.step_input, request.error, request.done = None, error, True

    def _drop_cancelled(self) -> None:
        for request in [request for request in self._running if request.cancelled]:
            self._end(request, None)
