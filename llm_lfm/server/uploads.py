"""Read a request's body or form, within the limits on its size and its time."""

import asyncio
from collections.abc import Callable

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from .errors import HttpError, unsupported
from .exchange import Exchange, Form
from .settings import MAX_BODY_BYTES

MAX_FORM_FIELDS = 1000


async def read_upload(request: Request, exchange: Exchange, hold: Callable[[int], None], *, is_form: bool) -> None:
    """Fill in the exchange's `form` or its `body`. `hold` counts the bytes against the queue's limit."""
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HttpError(415, "compressed_body", "The body is compressed. Send it without Content-Encoding.")
    if is_form and request.scope["query_string"]:
        raise unsupported("A query in the URL", "Send each option as a field of the form, as curl -F model=NAME does.")
    _check_size(int(request.headers.get("content-length", 0)))
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(chunk := message.get("body", b""))
        _check_size(received)
        hold(len(chunk))
        return message

    limited, seconds = Request(request.scope, receive), exchange.settings.client_seconds
    try:
        async with asyncio.timeout(seconds):
            if is_form:
                exchange.form = await _form(limited)
            else:
                exchange.body = await limited.body()
    except TimeoutError:
        message = f"The body did not arrive within {seconds:g} s. Send less, or raise --client-timeout."
        raise HttpError(408, "slow_client", message) from None


async def _form(request: Request) -> Form:
    form = Form({}, [])
    try:
        async with request.form(max_files=1, max_fields=MAX_FORM_FIELDS) as parts:
            for name, value in parts.multi_items():
                if isinstance(value, UploadFile):
                    form.files.append((value.filename or "upload", await value.read()))
                else:
                    form.fields.setdefault(name, []).append(value)
    except (HTTPException, ValueError) as error:
        raise HttpError(400, "invalid_form", f"Cannot read the form: {getattr(error, 'detail', error)}") from None
    return form


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        message = f"The body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB. Send fewer or smaller pictures."
        raise HttpError(413, "body_too_large", message)
