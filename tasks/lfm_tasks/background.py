"""Run work on other threads, stop it when the caller goes away, and keep a forked child from waiting for it."""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from .errors import TaskError

if TYPE_CHECKING:
    from concurrent.futures import Future

S = TypeVar("S")
T = TypeVar("T")

_checks: contextvars.ContextVar[tuple[Callable[[], None], ...]] = contextvars.ContextVar("checks", default=())
_fork_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_fork_lock.acquire, after_in_parent=_fork_lock.release, after_in_child=_fork_lock.release
    )


class ProcessLock:
    """A reentrant lock that is free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._locks[os.getpid()].release()


def cached_property(method: Callable[[Any], T]) -> functools.cached_property[T]:
    """In Python 3.11, the standard one has a lock that all instances share, and that a fork can leave held."""
    descriptor = functools.cached_property(method)
    vars(descriptor)["lock"] = ProcessLock()
    return descriptor


@contextmanager
def forks_postponed() -> Iterator[None]:
    """Make a fork wait for this work. numpy's OpenBLAS hangs the parent if it forks during a large matrix product."""
    with _fork_lock:
        yield


def require_process(pid: int) -> None:
    """Raise if this process is a forked child of `pid`, whose threads will never finish their work here."""
    if os.getpid() != pid:
        raise TaskError("This work was started before the process forked, and stays in the parent. Start it again.")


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
    from concurrent.futures import ThreadPoolExecutor

    stopped, pid = threading.Event(), os.getpid()
    running: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(workers, "llm-lfm")
    try:
        for item in items:
            running.append(pool.submit(stopping_when(stopped.is_set).run, work, item))
            if len(running) >= 2 * workers:
                yield _result(running.popleft())
                require_process(pid)
        while running:
            yield _result(running.popleft())
            require_process(pid)
    finally:
        if os.getpid() == pid:
            stopped.set()
            pool.shutdown(cancel_futures=True)


def _result(future: "Future[T]") -> T:
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.2)  # On Windows, Ctrl-C does not interrupt a wait for a lock.
    return future.result()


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
