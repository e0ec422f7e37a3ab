"""Run the review page's server on this machine, until it is told to stop."""

import os
import secrets
import socket
import zlib
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from ..errors import RequestError
from ..http_server import LOOPBACK, listen, quiet_config, stopping_on_signals
from .app import review_app
from .guards import Guards
from .store import Review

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
        server = uvicorn.Server(quiet_config(app))
        with stopping_on_signals(server):
            on_ready(f"http://{LOOPBACK}:{port}/{token}/")
            server.run([listener])
            on_stop()


def _listen(port: int | None, name: bytes) -> socket.socket:
    if port is None:
        # A browser keeps unsaved edits by port, so a results file gets the same port each time that it is free.
        with suppress(RequestError):
            return listen(LOOPBACK, USUAL_PORTS[zlib.crc32(name) % len(USUAL_PORTS)])
    return listen(LOOPBACK, port or 0)
