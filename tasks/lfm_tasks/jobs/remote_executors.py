"""Executors that run a job's work items in local processes or on a Dask cluster."""

import json
import multiprocessing
import os
import secrets
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from ..engine import is_engine
from ..errors import ModelError, RequestError, TaskWarning, first_line, warn
from ..media import ocr
from ..outputs.rows import NO_OCR_SUFFIX, Answer
from ..prepared_task import FILE_MODULE_PREFIX
from .executors import Answers, Events, Pace
from .worker import JobSpec, Key, Report, WorkItem, remote_answers, remote_info

CONNECT_SECONDS = 15
WORKER_SECONDS = 120


class _RemoteExecutor:
    """Each worker gets a batch of pictures at a time, and answers them together."""

    workers: int
    _pool: futures.Executor

    def __init__(self, spec: JobSpec) -> None:
        self._pickled_spec = _pickle_for_workers(spec)
        self.events: Events = SimpleQueue()

    @property
    def slots(self) -> int:
        return 2 * self.workers  # Each worker answers one batch while the next is on its way.

    def _ask_for_info(self, concurrency: int | None) -> None:
        self.info = self._pool.submit(remote_info, self._pickled_spec).result()
        self.pace = Pace(self.info, concurrency)

    def _submit(self, items: Sequence[WorkItem], reporter: Callable[[], Report]) -> Future[Answers]:
        return self._pool.submit(remote_answers, self._pickled_spec, self.info, self.pace.most, items, reporter)

    def batch_size(self, remaining: int) -> int:
        """Batches get smaller towards the end, so that the workers finish together."""
        return max(1, min(self.pace.at_once, remaining // self.slots))


class ProcessExecutor(_RemoteExecutor):
    _pool: ProcessPoolExecutor

    def __init__(self, spec: JobSpec, concurrency: int | None, workers: int) -> None:
        super().__init__(spec)
        self.workers = workers
        self._pool = self._new_pool()
        try:
            self._ask_for_info(concurrency)
        except BaseException as error:
            self.close()
            if isinstance(error, BrokenExecutor):
                raise ModelError(
                    'A worker died while starting. Check the free memory; a script needs if __name__ == "__main__".'
                ) from error
            raise

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]:
        try:
            return self._submit(items, _pipe_reporter)
        except BrokenExecutor:
            self.close()
            self._pool = self._new_pool()
            return self._submit(items, _pipe_reporter)

    def result(self, future: Future[Answers]) -> Answers | None:
        return None if isinstance(future.exception(), BrokenExecutor) else future.result()

    def close(self) -> None:
        for process in list((self._pool._processes or {}).values()):  # There is no public way before Python 3.14.
            process.terminate()
        self._pool.shutdown(cancel_futures=True)
        self._sender.close()  # The workers' ends are closed too, so the listener ends after the last answer.
        self._listener.join(1)

    def _new_pool(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        receiver, self._sender = context.Pipe(duplex=False)

        def listen() -> None:
            with receiver, suppress(EOFError, OSError):
                while True:
                    self.events.put(receiver.recv())

        self._listener = threading.Thread(target=listen, name="llm-lfm", daemon=True)
        self._listener.start()
        return ProcessPoolExecutor(self.workers, context, _start_worker, (self._sender, context.Lock()))


class DaskExecutor(_RemoteExecutor):
    """Pictures travel inside the Dask tasks, so the scheduler can give a dead worker's batch to another worker."""

    def __init__(self, spec: JobSpec, concurrency: int | None, address: str) -> None:
        super().__init__(spec)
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
            self._pool = self._client.get_executor(pure=False)
            self._topic = f"llm-lfm-{secrets.token_hex(8)}"
            self._client.subscribe_topic(self._topic, lambda event: self.events.put(tuple(json.loads(event[1]))))
            self._wait_for_a_worker()
            self._ask_for_info(concurrency)
            if any(job.endswith(NO_OCR_SUFFIX) for job in self.info.job_hashes.values()):
                # The workers' own warnings stay in their logs, where the user would miss this one.
                warn(f"The cluster's workers have no OCR to read scans with. On each, run: {ocr.INSTALL}")
        except BaseException:
            self._client.close()
            raise

    def submit(self, items: Sequence[WorkItem]) -> Future[Answers]:
        try:
            if time.monotonic() > self._counted_at + 5:  # Workers may come and go.
                self.workers, self._counted_at = max(1, len(self._client.nthreads())), time.monotonic()
            return self._submit(items, partial(_dask_reporter, self._topic))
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


def _dask_reporter(topic: str) -> Report:
    import distributed

    worker = distributed.get_worker()
    return lambda key, answer: worker.log_event(topic, json.dumps([key, answer]))


_parent_pipe: list[tuple[Connection, Any]] = []  # In a worker process, the pipe for answers and its lock.


def _send_to_parent(event: tuple[Key, Answer] | str) -> None:
    sender, lock = _parent_pipe[0]
    with lock:
        sender.send(event)


def _pipe_reporter() -> Report:
    return lambda key, answer: _send_to_parent((key, answer))


def _start_worker(sender: Connection, lock: Any) -> None:
    """Leave Ctrl-C and our warnings to the parent process, and exit when the parent does, even if it was killed."""
    _parent_pipe.append((sender, lock))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    show_here = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *details: Any, **named: Any) -> None:
        if issubclass(category, TaskWarning):
            _send_to_parent(str(message))
        else:
            show_here(message, category, *details, **named)

    warnings.showwarning = show

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
