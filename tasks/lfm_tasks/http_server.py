"""Listen on a port, and run an application there until Ctrl-C or SIGTERM."""

import errno
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from .errors import RequestError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    """`host` is an IP address. Port 0 is any free port."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise RequestError(f"{host} is not an address of this machine. Give another --host.") from None
        why = "another program is using it" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise RequestError(f"Cannot use port {port}: {why}. Give another --port, or leave it out.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise a reply's body can wait for 40 ms.
    return listener


def quiet_config(app: ASGIApp, **settings: Any) -> uvicorn.Config:
    """uvicorn's own log of requests is off, because it would show whatever is in their addresses."""
    return uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        **settings,
    )


@contextmanager
def stopping_on_signals(server: uvicorn.Server) -> Iterator[None]:
    """uvicorn raises a signal again once it has stopped. This takes it, so that the caller can tidy up.

    Use it in the main thread.
    """
    earlier = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
