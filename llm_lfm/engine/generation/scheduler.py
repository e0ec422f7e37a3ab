"""Continuous batching without a background thread. One of the waiting callers runs each step for all requests."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from lfm_tasks import ModelError
from lfm_tasks.background import require_process, stop_if_abandoned
from lfm_tasks.result import final_value

from ..graphs.decoder.base import Decoder, StepInput, StepOutput
from ..graphs.decoder.kv_cache import COMMITS_UNUSED_PAGES

T = TypeVar("T")

# A request runs as a generator. It yields a StepInput and is sent the StepOutput, or yields text for its caller,
# or yields None between pieces of slow work, so that it can be cancelled there.
Steps: TypeAlias = Generator[StepInput[Any] | str | None, Any, T]
Preload: TypeAlias = Callable[[], None]  # Work that needs no model. A request's caller does it while it waits.

RUNNING_STATE_BYTES = 384 * 2**20  # Requests wait while their states would exceed this, but one always runs.


@dataclass(eq=False)
class ScheduledRequest(Generic[T]):
    steps: Steps[T]
    expected_tokens: int
    preload: Preload | None = None
    step_input: StepInput[Any] | None = None
    texts: deque[str] = field(default_factory=deque)
    value: T | None = None
    error: BaseException | None = None
    done: bool = False
    cancelled: bool = False


class Scheduler:
    def __init__(self, decoder: Decoder[Any]) -> None:
        self._decoder = decoder
        self._pid = os.getpid()
        self._condition = threading.Condition()
        self._is_stepping = False  # Whether some thread is running a step. Only that thread may use the model.
        self._waiting: deque[ScheduledRequest[Any]] = deque()
        self._running: list[ScheduledRequest[Any]] = []
        self._peak_requests = self._peak_tokens = 0  # The most and the longest, since nothing was running.

    def submit(self, steps: Steps[T], expected_tokens: int, preload: Preload | None = None) -> ScheduledRequest[T]:
        request = ScheduledRequest(steps, expected_tokens, preload)
        self._waiting.append(request)
        return request

    def stream(self, request: ScheduledRequest[T]) -> Generator[str, None, T]:
        """Yield the request's text and return its value. Closing this generator cancels the request."""
        try:
            while not request.done or request.texts:
                if request.texts:
                    yield request.texts.popleft()
                else:
                    require_process(self._pid)
                    stop_if_abandoned()
                    self._step_or_wait(request)
        finally:
            self.cancel(request)
        if request.error is not None:
            raise request.error
        return request.value  # type: ignore[return-value]

    def wait(self, request: ScheduledRequest[T]) -> T:
        return final_value(self.stream(request))

    def cancel(self, request: ScheduledRequest[Any]) -> None:
        if os.getpid() != self._pid:  # A forked child is dropping a stream of its parent's.
            return
        with self._condition:
            request.cancelled = not request.done
            if request.cancelled and not self._is_stepping:  # Otherwise it is dropped when the step ends.
                self._drop_cancelled()

    def _step_or_wait(self, request: ScheduledRequest[Any]) -> None:
        """Run the next step, unless another thread is running one. In that case, preload or wait."""
        runs_step = False
        try:
            with self._condition:
                if request.done or request.texts:
                    return
                if not self._is_stepping:
                    runs_step = self._is_stepping = True
                elif not (request.preload and self._is_next(request)):
                    self._condition.wait()
                    return
            if runs_step:
                self._step()
            elif preload := request.preload:
                request.preload = None
                preload()
        finally:
            if runs_step:
                with self._condition:
                    self._is_stepping = False
                    self._drop_cancelled()
                    self._condition.notify_all()

    def _is_next(self, request: ScheduledRequest[Any]) -> bool:
        """Only the first request in the queue preloads, so that the others hold no pixels in memory."""
        try:
            return self._waiting[0] is request
        except IndexError:  # The thread that runs a step takes from the queue without holding the lock.
            return False

    def _step(self) -> None:
        """Prompts run first and unbatched, because each uses every core. Then all other requests step together."""
        unbatched = (request for request in self._running if request.step_input is None or request.step_input.unbatched)
        request = next(unbatched, None) or self._admit()
        if request and request.step_input:
            self._run_batch([request])
        elif request:
            self._resume(request, None)
        elif self._running:
            self._run_batch(list(self._running))

    def _admit(self) -> ScheduledRequest[Any] | None:
        while self._waiting and self._waiting[0].cancelled:
            self._waiting.popleft().steps.close()
        if not self._waiting or len(self._running) >= self._decoder.max_batch:
            return None
        lengths = [request.expected_tokens for request in (*self._running, self._waiting[0])]
        requests = max(len(lengths), self._peak_requests if self._running else 0)
        longest = max(*lengths, self._peak_tokens if self._running else 0)
        # Every slot of the key and value buffers is as long as the longest state, and they shrink only when idle.
        tokens = requests * longest if COMMITS_UNUSED_PAGES else sum(lengths)
        if self._running and tokens * self._decoder.bytes_per_token > RUNNING_STATE_BYTES:
            return None
        self._peak_requests, self._peak_tokens = requests, longest
        self._running.append(self._waiting[0])
        return self._waiting.popleft()

    def _run_batch(self, requests: list[ScheduledRequest[Any]]) -> None:
        try:
            outputs = self._decoder.step([request.step_input for request in requests if request.step_input])
        except Exception as error:
            if len(requests) == 1:
                return self._end(requests[0], error)
            for request in requests:  # Retry each alone, so that only the one that caused the error fails.
                self._run_batch([request])
            return
        undelivered = dict(zip(requests, outputs, strict=True))
        try:
            for request in requests:
                self._resume(request, undelivered.pop(request))
        finally:
            # The decoder has already advanced these requests, so they need their outputs even after Ctrl-C.
            for request, output in undelivered.items():
                self._resume(request, output)

    def _resume(self, request: ScheduledRequest[Any], output: StepOutput | None) -> None:
        try:
            yielded = request.steps.send(output)
            while isinstance(yielded, str):
                request.texts.append(yielded)
                yielded = next(request.steps)
            request.step_input = yielded
            if yielded:  # A long answer, such as one with reasoning, leaves less room for the waiting requests.
                request.expected_tokens = max(request.expected_tokens, yielded.state.length)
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
