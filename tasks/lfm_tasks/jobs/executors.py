"""Executors run a job's work items in threads, in local processes or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent import futures
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Protocol

from ..background import stopping_when
from ..catalog import FILE_MODULE_PREFIX
from ..engine import is_engine
from ..errors import ModelError, RequestError, first_line
from ..outputs.rows import Answer
from .worker import JobInfo, JobSpec, Worker, WorkItem, remote_answers, remote_info

CONNECT_SECONDS = 15
WORKER_SECONDS = 120
Answers = list[list[Answer]]  # For each work item, the answer to each of its tasks.


class Executor(Protocol):
    info: JobInfo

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
        self.slots = concurrency or self.info.concurrency
        self._is_closed = threading.Event()
        self._pool = ThreadPoolExecutor(self.slots, "llm-lfm")

    def batch_size(self, remaining: int) -> int:
        return 1

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]:
        at_once = self.info.concurrency if self.info.batches else 1  # A provider's limit counts every request.
        return self._pool.submit(stopping_when(self._is_closed.is_set).run, self._worker.answers, items, at_once)

    def result(self, future: Future[Answers]) -> Answers | None:
        return future.result()

    def close(self) -> None:
        self._is_closed.set()
        self._pool.shutdown(cancel_futures=True)


class _RemoteExecutor:
    """Each worker gets a batch of pictures at a time, and answers them together."""

    info: JobInfo
    workers: int

    def __init__(self, spec: JobSpec, concurrency: int | None) -> None:
        self._concurrency = concurrency
        self._pickled_spec = _pickle_for_workers(spec)

    @property
    def slots(self) -> int:
        return 2 * self.workers  # Each worker answers one batch while the next is on its way.

    @property
    def _at_once(self) -> int:
        return self._concurrency or self.info.concurrency

    def batch_size(self, remaining: int) -> int:
        """Batches get smaller towards the end, so that the workers finish together."""
        return max(1, min(self._at_once, remaining // self.slots))


class ProcessExecutor(_RemoteExecutor):
    def __init__(self, spec: JobSpec, concurrency: int | None, workers: int) -> None:
        super().__init__(spec, concurrency)
        self.workers = workers
        self._pool = self._new_pool()
        try:
            self.info = self._pool.submit(remote_info, self._pickled_spec).result()
        except BaseException as error:
            self.close()
            if isinstance(error, BrokenExecutor):
                raise ModelError(
                    'A worker died while starting. Check the free memory; a script needs if __name__ == "__main__".'
                ) from error
            raise

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]:
        try:
            return self._pool.submit(remote_answers, self._pickled_spec, self.info, self._at_once, items)
        except BrokenExecutor:
            self.close()
            self._pool = self._new_pool()
            return self._pool.submit(remote_answers, self._pickled_spec, self.info, self._at_once, items)

    def result(self, future: Future[Answers]) -> Answers | None:
        return None if isinstance(future.exception(), BrokenExecutor) else future.result()

    def close(self) -> None:
        for process in list((self._pool._processes or {}).values()):  # There is no public way before Python 3.14.
            process.terminate()
        self._pool.shutdown(cancel_futures=True)

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.workers, multiprocessing.get_context("spawn"), _exit_with_parent)


class DaskExecutor(_RemoteExecutor):
    """Pictures travel inside the Dask tasks, so the scheduler can give a dead worker's batch to another worker."""

    def __init__(self, spec: JobSpec, concurrency: int | None, address: str) -> None:
        super().__init__(spec, concurrency)
        try:
            import distributed
        except ImportError:
            raise RequestError("A cluster needs an extra: pip install 'llm-lfm[dask]'") from None
        warnings.filterwarnings("ignore", "Sending large graph")
        self._address, self._counted_at = address, 0.0
        self._killed_worker_error = distributed.KilledWorker
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ModelError(f"No Dask scheduler answers at {address} ({first_line(error)}). Start one.") from None
        try:
            self._pool: futures.Executor = self._client.get_executor(pure=False)
            self._wait_for_a_worker()
            self.info = self._pool.submit(remote_info, self._pickled_spec).result()
        except BaseException:
            self._client.close()
            raise

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]:
        try:
            if time.monotonic() > self._counted_at + 5:  # Workers may come and go.
                self.workers, self._counted_at = max(1, len(self._client.nthreads())), time.monotonic()
            return self._pool.submit(remote_answers, self._pickled_spec, self.info, self._at_once, items)
        except Exception as error:
            raise self._cluster_lost(error) from error

    def result(self, future: Future[Answers]) -> Answers | None:
        try:
            return future.result()
        except self._killed_worker_error:
            return None
        except (CancelledError, OSError) as error:
            raise self._cluster_lost(error) from error

    def close(self) -> None:
        self._client.close()

    def _wait_for_a_worker(self) -> None:
        deadline = time.monotonic() + WORKER_SECONDS
        while not (workers := len(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise ModelError(f"The cluster has no worker. Start some with: dask worker {self._address}")
            time.sleep(0.2)
        self.workers = workers

    def _cluster_lost(self, error: BaseException) -> ModelError:
        return ModelError(
            f"The cluster at {self._address} is gone ({first_line(error)}). Run the command again to resume."
        )


def _pickle_for_workers(spec: JobSpec) -> bytes:
    import cloudpickle

    if is_engine(spec.engine):
        raise RequestError('Each worker loads its own engine. Pass a way to, as partial(llm_lfm.load, "lfm-vl").')
    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULE_PREFIX):  # Workers cannot import a user's task file.
            cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(spec))
    except Exception as error:
        raise RequestError(f"The task cannot be sent to workers: {first_line(error)}. Run it without them.") from error


def _exit_with_parent() -> None:
    """Leave Ctrl-C to the parent process, and exit when the parent does, even if it was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
