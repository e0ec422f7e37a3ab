"""The review page's addresses. They translate between HTTP and a `Review`."""

import dataclasses
import os
import secrets
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..errors import ImageError, OutputError, TaskError, first_line
from ..outputs.report.readings import UNSURE_BELOW
from ..outputs.report.shown_rows import script_json, shown_row
from ..outputs.rows import Row
from . import pictures
from .entries import Change, Conflict, Entry, InvalidEdit, NoSuchRow, Query, Saved, digest, is_done
from .store import Review

BATCH_ROWS = 60
MAX_CHANGES = 1000
MAX_BODY_BYTES = 16 * 2**20
LONG_TEXT_CHARACTERS = 600  # A longer answer, such as that of `ocr`, is checked as a document is.
SHARED_FILES = ("answer.js", "answer.css", "theme.css")  # They are the report's.
MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
STATUSES = {InvalidEdit: 422, NoSuchRow: 404, Conflict: 409, ImageError: 410, OutputError: 503}
Body = TypeVar("Body", bound=BaseModel)


class _Save(BaseModel):
    changes: list[Change] = Field(min_length=1, max_length=MAX_CHANGES)


class _Undo(BaseModel):
    undo: list[str] = Field(min_length=1, max_length=MAX_CHANGES)


def review_app(review: Review, prefix: str) -> Starlette:
    """Every address starts with `prefix`. Starlette runs the plain functions in threads, so they may block."""
    files = _static_files()
    # The browser keeps its unsaved edits under `results` and `server`.
    settings = {"title": review.path.name, "unsureBelow": UNSURE_BELOW}
    settings |= {"results": digest(os.fspath(review.path)), "server": secrets.token_hex(8)}

    def entry(request: Request) -> Entry:
        return review.entry(request.path_params["id"])

    async def static(request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in files:
            raise HTTPException(404)
        return Response(files[name], media_type=MEDIA_TYPES[name.rpartition(".")[2]])

    def progress(request: Request) -> Response:
        return _json(dataclasses.asdict(review.progress()) | settings)

    def rows(request: Request) -> Response:
        given: dict[str, Any] = {name: request.query_params.get(name) for name in ("words", "status", "task", "label")}
        query = Query(**{name: text for name, text in given.items() if text})
        found = review.entries(query, after=request.query_params.get("after", ""), limit=BATCH_ROWS)
        return _json({"rows": _shown(found, review), "next": found[-1].cursor if len(found) == BATCH_ROWS else None})

    def row(request: Request) -> Response:
        found = entry(request)
        return _json({"row": _shown([found], review)[0], "schema": review.schema(found.id)})

    def pages(request: Request) -> Response:
        return _json({"sizes": pictures.page_sizes(entry(request).row)})

    def picture(*, is_large: bool) -> Callable[[Request], Response]:
        return lambda request: Response(
            pictures.picture(entry(request).row, request.path_params["page"], is_large=is_large),
            media_type="image/jpeg",
        )

    def words(request: Request) -> Response:
        return _json({"words": pictures.printed_words(entry(request).row, request.path_params["page"])})

    async def save(request: Request) -> Response:
        body = await _body(request, _Save)
        return await run_in_threadpool(lambda: _saved(review.save(body.changes), review))

    async def undo(request: Request) -> Response:
        body = await _body(request, _Undo)
        return await run_in_threadpool(lambda: _saved(review.undo(body.undo), review))

    page = f"{prefix}/rows/{{id}}/pages/{{page:int}}"
    routes = [
        Route(f"{prefix}/", static),
        Route(f"{prefix}/static/{{name}}", static),
        Route(f"{prefix}/progress", progress),
        Route(f"{prefix}/rows", rows),
        Route(f"{prefix}/rows/{{id}}", row),
        Route(f"{prefix}/rows/{{id}}/pages", pages),
        Route(page, picture(is_large=True)),
        Route(f"{page}/thumbnail", picture(is_large=False)),
        Route(f"{page}/words", words),
        Route(f"{prefix}/save", save, methods=["POST"]),
        Route(f"{prefix}/undo", undo, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={TaskError: _refusal})


def _static_files() -> dict[str, bytes]:
    own = resources.files(__package__).joinpath("static").iterdir()
    shared = (resources.files("lfm_tasks.outputs.report").joinpath(name) for name in SHARED_FILES)
    return {file.name: file.read_bytes() for file in (*own, *shared) if file.name.rpartition(".")[2] in MEDIA_TYPES}


def _shown(entries: Sequence[Entry], review: Review) -> list[dict[str, Any]]:
    examples = {entry.row["task"]: entry.id for entry in entries}
    schemas = {task: review.schema(id) for task, id in examples.items()}
    return [
        shown_row(entry.row)
        | {"id": entry.id, "revision": entry.revision, "isAudit": entry.is_audit, "isDone": is_done(entry.row)}
        | {"isDocument": _is_document(entry.row, schemas[entry.row["task"]])}
        | {"likely": {label: share for part in entry.row["distributions"].values() for label, share in part.items()}}
        for entry in entries
    ]


def _is_document(row: Row, schema: dict[str, Any]) -> bool:
    """Whether the row is checked by reading its page, rather than by a glance at a thumbnail."""
    fields = schema.get("properties", {}).values()
    has_figures = any(field.get("format") == "date" or "number" in field.get("type", ()) for field in fields)
    is_long_text = isinstance(row["value"], str) and len(row["value"]) > LONG_TEXT_CHARACTERS
    return bool(row["evidence"] or has_figures or is_long_text or (row["pages"] and fields))


def _saved(saved: list[Saved], review: Review) -> Response:
    return _json({"rows": _shown([item.entry for item in saved], review), "undo": [item.token for item in saved]})


def _json(data: Any, status: int = 200) -> Response:
    return Response(script_json(data), status, media_type="application/json")


async def _body(request: Request, model: type[Body]) -> Body:
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "Send the request as application/json.")
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"A save may have at most {MAX_BODY_BYTES // 2**20} MiB.")
        return model.model_validate_json(body)
    except (ValidationError, ClientDisconnect) as error:
        raise HTTPException(400, f"The request cannot be read: {first_line(error)}") from None


def _refusal(request: Request, error: Exception) -> Response:
    detail = {"error": str(error)}
    if isinstance(error, Conflict):
        detail["id"] = error.id
    elif isinstance(error, InvalidEdit):
        detail = {"error": error.why, "id": error.id, "field": error.field}
    return _json(detail, next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 400))
