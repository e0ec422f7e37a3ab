"""Keep other web sites, and other users of the machine, away from the review page.

The token is the first part of every address. A cookie would not do, because browsers send one to every port of a host.
"""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",  # The user's pictures stay out of the browser's folders.
}


class Guards:
    """Middleware that refuses a request with the wrong Host, Origin or token, and adds `HEADERS` to every response."""

    def __init__(self, app: ASGIApp, *, port: int, token: str) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = [name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        # A web site can make its own name lead to 127.0.0.1, but its requests still carry that name.
        if (host := headers.get("host")) not in self._hosts:
            return f"This page is served only as {self._hosts[0]}. Open the address that llm lfm review printed."
        # Browsers leave out the Origin only when a page reads.
        if headers.get("origin", f"http://{host}" if scope["method"] in ("GET", "HEAD") else None) != f"http://{host}":
            return "Only the review page itself may send this request."
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), self._token):
            return "This address has no valid token. Each run of llm lfm review prints a new address: open that one."
        return None
