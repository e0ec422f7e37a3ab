"""Run the review page's server on this machine, until it is told to stop."""

import errno
import os
import secrets
import signal
import socket
import zlib
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from ..errors import RequestError
from .app import review_app
from .guards import Guards
from .store import Review

HOST = "127.0.0.1"
USUAL_PORTS = range(20_000, 30_000)


def serve(
    results: str | os.PathLike[str], port: int | None, on_ready: Callable[[str], object], on_stop: Callable[[], object]
) -> None:
    """Serve until Ctrl-C or SIGTERM. Call this from the main thread.

    `on_ready` gets the page's address. `on_stop` is called before the results are closed, which may take a while.
    """
    with Review(results) as review, _listen(port, os.fsencode(review.path)) as listener:
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        app = Guards(review_app(review, f"/{token}"), port=port, token=token)
        # An access log would show the token.
        options = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        server = uvicorn.Server(options)
        # uvicorn raises the signal again once it has stopped. Ours takes it, so that the results file is closed.
        earlier = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            on_ready(f"http://{HOST}:{port}/{token}/")
            server.run([listener])
            on_stop()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _listen(port: int | None, name: bytes) -> socket.socket:
    if port is None:
        # A browser keeps unsaved edits by port, so a results file gets the same port each time that it is free.
        with suppress(OSError):
            return socket.create_server((HOST, USUAL_PORTS[zlib.crc32(name) % len(USUAL_PORTS)]))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        why = "another program is using it" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise RequestError(f"Cannot use port {port}: {why}. Give another --port, or leave it out.") from None
