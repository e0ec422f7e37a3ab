"""Run the server in this process, until Ctrl-C or SIGTERM."""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn

from lfm_tasks.http_server import listen, quiet_config, stopping_on_signals

from .access_log import log
from .app import build_app
from .connections import TimedConnection
from .endpoint import Service
from .exchange import send_warnings_to_clients
from .models import ServedModels
from .request_queue import RequestQueue
from .settings import STOP_SECONDS, Settings

SWEEP_SECONDS = 1  # How often idle models are looked for.
THREAD_SECONDS = 3  # Once the server has stopped, its requests' threads get this long to notice.


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        limits = {"timeout_keep_alive": service.settings.client_seconds, "timeout_graceful_shutdown": STOP_SECONDS + 2}
        super().__init__(quiet_config(build_app(service), http=TimedConnection, **limits))
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second Ctrl-C ends the running requests now. uvicorn would cancel them, with a traceback for each."""
        if self.should_exit and sig == signal.SIGINT:
            with suppress(RuntimeError):  # The loop has already ended.
                asyncio.get_running_loop().call_soon_threadsafe(self._service.out_of_time.set)
        self.should_exit = True

    async def main_loop(self) -> None:
        sweeping = asyncio.create_task(self._sweep())
        await super().main_loop()
        sweeping.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if running := len(self._service.queue):
            log(f"Stopping. The running requests ({running}) have {STOP_SECONDS} s to finish. Ctrl-C ends them now.")
        asyncio.get_running_loop().call_later(STOP_SECONDS, self._service.out_of_time.set)
        await super().shutdown(sockets)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await asyncio.to_thread(self._service.models.unload_expired)


def serve(settings: Settings, on_ready: Callable[[str], object]) -> None:
    """`on_ready` gets the server's address. Call this from the main thread."""
    service = Service(settings, ServedModels(settings), RequestQueue(settings.max_requests))
    send_warnings_to_clients()
    logging.getLogger("python_multipart").addHandler(logging.NullHandler())  # It would log bytes of a bad form.
    server = _Server(service)
    with listen(settings.host, settings.port) as listener, stopping_on_signals(server):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        on_ready(f"http://{host}:{listener.getsockname()[1]}")
        server.run([listener])
        deadline = time.monotonic() + THREAD_SECONDS
        while len(service.queue) and time.monotonic() < deadline:
            time.sleep(0.05)
        log("Stopped.")
        if len(service.queue):  # Python would wait for a download or a conversion. The next run takes either up again.
            sys.stderr.flush()
            os._exit(0)
