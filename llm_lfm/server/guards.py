"""Refuse requests from web pages, and from clients without the key, before their bodies are read."""

import secrets
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .access_log import entry_of
from .errors import HttpError
from .settings import Settings

HEALTH_PATH = "/health"
# No web site can have these names. Docker Desktop and Podman lead the last two to this machine's loopback address.
LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


class Guards:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._names = {*LOCAL_NAMES, *map(str.lower, settings.allowed_hosts)}
        # On another address, clients may know this machine by any name. The key keeps web pages out there.
        self._checks_host = settings.is_loopback or bool(settings.allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(Headers(scope=scope), scope["path"])
        except HttpError as error:
            entry_of(scope).error = error.code
            await error.response(scope["path"])(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check(self, headers: Headers, path: str) -> None:
        # A web site can make its own name lead to 127.0.0.1, but its requests still carry that name.
        if self._checks_host and not self._is_own(headers.get("host", "")):
            advice = "Use 127.0.0.1, or start the server with --allow-host NAME."
            raise HttpError(403, "host_not_allowed", f"This server does not answer to that host name. {advice}")
        if (origin := headers.get("origin")) is not None and origin not in self._settings.allowed_origins:
            advice = "To let yours, start the server with --allow-origin ORIGIN."
            raise HttpError(403, "origin_not_allowed", f"Web pages may not use this server. {advice}")
        if (key := self._settings.api_key) is not None and path != HEALTH_PATH:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if not secrets.compare_digest(given.strip().encode(), key.encode()) or scheme.lower() != "bearer":
                advice = "Send it in the header Authorization: Bearer KEY."
                raise HttpError(401, "invalid_api_key", f"The API key is missing or wrong. {advice}")

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            # On a network, any IP address is fine too, because a web site can only get here by a name.
            return name in self._names or ip_address(name).is_loopback or not self._settings.is_loopback
        except ValueError:
            return False
