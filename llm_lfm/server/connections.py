"""Limit the number of connections, and drop those whose clients are too slow. uvicorn has no such time limits."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from .settings import MAX_CONNECTIONS


class TimedConnection(H11Protocol):
    """A client has `timeout_keep_alive` seconds to send a request's headers, and as long to go on reading a reply."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def pause_writing(self) -> None:
        self._restart_timer()
        super().pause_writing()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._drop_if_stalled)

    def _drop_if_stalled(self) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if not is_answering or self.flow.write_paused:
            self.transport.abort()
