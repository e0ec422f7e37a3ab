"""Take one request through its life: admit it, read it, run its handler, and send the reply until the client leaves."""

import asyncio
from collections.abc import Generator
from contextlib import ExitStack, aclosing, closing
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lfm_tasks import TaskError
from lfm_tasks.background import in_thread

from .access_log import HUNG_UP, entry_of, log_bug
from .encoding import json_response
from .errors import HttpError
from .exchange import Exchange, Handler, Streamed, current_warnings
from .models import ServedModels
from .request_queue import RequestQueue
from .settings import Settings
from .uploads import read_upload


@dataclass(frozen=True)
class Service:
    """What all the routes share. `out_of_time` is set when a server that is stopping can wait no longer."""

    settings: Settings
    models: ServedModels
    queue: RequestQueue
    out_of_time: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(frozen=True)
class Endpoint:
    """An ASGI application for one route."""

    handler: Handler
    service: Service
    queue: RequestQueue
    is_form: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        entry, reply = entry_of(scope), _Reply(scope, receive, send)
        try:
            async with asyncio.TaskGroup() as group:
                stop = group.create_task(self._refuse_when_out_of_time())
                await self._answer(Request(scope, receive), reply, group)
                stop.cancel()
        except* ClientDisconnect:
            # A client may leave as soon as it has read a stream's last event. The usage shows that the answer ended.
            if not (reply.has_started and entry.usage):
                entry.status = HUNG_UP
        except* Exception as errors:
            if not isinstance(error := errors.exceptions[0], TaskError):
                log_bug(error)
            refusal = HttpError.of(error)
            entry.error = refusal.code
            await reply.fail(refusal)

    async def _answer(self, request: Request, reply: "_Reply", group: asyncio.TaskGroup) -> None:
        settings, models = self.service.settings, self.service.models
        exchange = Exchange(
            settings=settings, models=models, log=entry_of(request.scope), path_parameters=request.path_params
        )
        with ExitStack() as stack:
            await read_upload(request, exchange, stack.enter_context(self.queue.place()), is_form=self.is_form)
            place = stack.pop_all()  # The thread frees it, because its work may outlast a client that hangs up.
        watcher = group.create_task(_raise_on_hang_up(request))
        async with aclosing(in_thread(lambda: self._work(exchange, place))) as parts:
            async for part in parts:
                if isinstance(part, Response):
                    reply.whole = part
                elif isinstance(part, Streamed):
                    reply.stream = part
                else:
                    await reply.send_piece(part)
        watcher.cancel()
        await reply.finish()

    def _work(self, exchange: Exchange, place: ExitStack) -> Generator[Response | Streamed | str, None, None]:
        with place:
            current_warnings.set(exchange.warnings)
            if isinstance(reply := self.handler(exchange), Streamed):
                with closing(reply.pieces):
                    yield reply
                    yield from reply.pieces
            else:
                yield json_response(reply)

    async def _refuse_when_out_of_time(self) -> None:
        await self.service.out_of_time.wait()
        raise HttpError(503, "stopping", "The server is stopping. Send the request again once it is back.")


async def _raise_on_hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


@dataclass
class _Reply:
    """The reply is either `whole` or a `stream`. Nothing is sent before a stream's first piece."""

    scope: Scope
    receive: Receive
    send: Send
    whole: Response | None = None
    stream: Streamed | None = None
    has_started: bool = False

    async def send_piece(self, piece: str, *, is_last: bool = False) -> None:
        assert self.stream
        if not self.has_started:
            self.has_started = True
            # The last header keeps nginx from holding the pieces back.
            headers = {"content-type": self.stream.media_type, "cache-control": "no-store", "x-accel-buffering": "no"}
            encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self.send({"type": "http.response.start", "status": 200, "headers": encoded})
        await self.send({"type": "http.response.body", "body": piece.encode(), "more_body": not is_last})

    async def finish(self) -> None:
        if self.whole:
            await self.whole(self.scope, self.receive, self.send)
        else:
            await self.send_piece("", is_last=True)

    async def fail(self, error: HttpError) -> None:
        if self.stream and self.has_started:
            await self.send_piece(self.stream.failure(error), is_last=True)
        else:
            await error.response(self.scope["path"])(self.scope, self.receive, self.send)
