"""Write replies as JSON, as server-sent events or as JSON lines."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

Json = dict[str, Any]
EVENT_STREAM, JSON_LINES = "text/event-stream", "application/x-ndjson"


def dumps(value: Any) -> str:
    """The result is ASCII, because some clients would take a Unicode line separator for the end of a line."""
    return json.dumps(value, separators=(",", ":"))


def json_response(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(value), status, headers, "application/json")


def server_sent_event(value: Json, name: str = "") -> str:
    return (f"event: {name}\n" if name else "") + f"data: {dumps(value)}\n\n"


def json_line(value: Json) -> str:
    return dumps(value) + "\n"
