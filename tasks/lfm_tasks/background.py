"""Run work on other threads, and stop it when the caller goes away."""

import contextvars
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any, TypeVar

from .errors import TaskError

S = TypeVar("S")
T = TypeVar("T")

_checks: contextvars.ContextVar[tuple[Callable[[], None], ...]] = contextvars.ContextVar("checks", default=())


class Abandoned(TaskError):
    """Raised inside work that nobody waits for any more, to end it early."""


def stop_if_abandoned() -> None:
    """Raise if the caller has stopped waiting. Engines call this between steps."""
    for check in _checks.get():
        check()


def stopping_when(is_over: Callable[[], bool], error: Exception | None = None) -> contextvars.Context:
    """Return a copy of the current context, in which `stop_if_abandoned` raises `error` once `is_over()` is true."""

    def check() -> None:
        if is_over():
            raise error or Abandoned("The caller stopped waiting for this answer.")

    context = contextvars.copy_context()
    context.run(_checks.set, (*_checks.get(), check))
    return context


def map_in_threads(work: Callable[[S], T], items: Iterable[S], workers: int) -> Generator[T, None, None]:
    """Yield results in order, reading only a little ahead. An error or `close()` stops the work still running."""
    if workers == 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    stopped = threading.Event()
    running: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(workers, "llm-lfm")
    try:
        for item in items:
            running.append(pool.submit(stopping_when(stopped.is_set).run, work, item))
            if len(running) >= 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def results_or_errors(work: Callable[[S], T], items: Iterable[S], workers: int) -> list[T | TaskError]:
    """Like `map_in_threads`, but the result of an item that fails is its error."""

    def attempt(item: S) -> T | TaskError:
        try:
            return work(item)
        except Abandoned:
            raise
        except TaskError as error:
            return error.detached()

    return list(map_in_threads(attempt, items, workers))


async def in_thread(make: Callable[[], Generator[T, None, Any]]) -> AsyncGenerator[T, None]:
    """Run a generator on its own thread. Closing or cancelling the iteration stops that thread at its next step."""
    import asyncio

    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[list[T] | BaseException | None] = asyncio.Queue()  # [item], an error, or None at the end.
    stopped = threading.Event()

    def send(item: list[T] | BaseException | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(queue.put_nowait, item)

    def work() -> None:
        try:
            with closing(make()) as items:
                for item in items:
                    stop_if_abandoned()
                    send([item])
        except BaseException as error:
            send(error)
        else:
            send(None)

    threading.Thread(target=stopping_when(stopped.is_set).run, args=(work,), name="llm-lfm").start()
    try:
        while (item := await queue.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item[0]
    finally:
        stopped.set()
