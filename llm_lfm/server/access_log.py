"""Write one line to stderr for each request. It never holds anything that the client wrote."""

import sys
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPMethod

from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lfm_tasks import Usage

HUNG_UP = 499  # nginx's status for a client that left before its reply was complete.


@dataclass(slots=True)
class LogEntry:
    route: str
    status: int = 500
    model: str = ""
    usage: Usage | None = None
    error: str = ""

    def __str__(self) -> str:
        tokens = f"{self.usage.prompt_tokens}+{self.usage.completion_tokens}" if self.usage else ""
        facts = {"model": self.model, "tokens": tokens, "error": self.error}
        return " ".join([self.route, str(self.status), *(f"{name}={fact}" for name, fact in facts.items() if fact)])


class AccessLog:
    def __init__(self, app: ASGIApp, routes: Iterable[str]) -> None:
        self._app = app
        self._patterns = [compile_path(route)[:2] for route in routes]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = next((route for pattern, route in self._patterns if pattern.match(scope["path"])), "-")
        entry = scope["llm_lfm.log"] = LogEntry(route)
        started = time.perf_counter()

        async def send_and_note(message: Message) -> None:
            entry.status = message.get("status", entry.status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        finally:
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
            client, _ = scope["client"] or ("-", 0)
            log(f"{client} {method} {entry} {time.perf_counter() - started:.3f}s")


def entry_of(scope: Scope) -> LogEntry:
    entry: LogEntry = scope["llm_lfm.log"]
    return entry


def log(text: str) -> None:
    with suppress(OSError):  # A full disk or a closed pipe must not fail the request.
        sys.stderr.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")


def log_bug(error: BaseException) -> None:
    """The error's message is left out, because it may quote the request."""
    log(f"{type(error).__name__} at:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}")
