"""The server's routes, and the middleware that every request passes."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from . import embeddings, listings, ollama_chat, openai_chat, openai_responses, tasks
from .access_log import AccessLog, entry_of
from .endpoint import Endpoint, Service
from .errors import HttpError
from .exchange import Handler
from .guards import HEALTH_PATH, Guards
from .request_queue import RequestQueue
from .settings import MAX_CONNECTIONS

TASK_PATH = "/v1/tasks/{name:path}"
# These routes run a model, and so wait in the queue.
MODEL_ROUTES: dict[str, Handler] = {
    "/v1/chat/completions": openai_chat.chat_completions,
    "/v1/responses": openai_responses.responses,
    "/v1/embeddings": embeddings.openai_embeddings,
    "/api/chat": ollama_chat.chat,
    "/api/generate": ollama_chat.generate,
    "/api/embed": embeddings.ollama_embed,
    TASK_PATH: tasks.run_task,
}
OTHER_ROUTES: dict[tuple[str, str], Handler] = {
    ("GET", "/"): listings.health,  # Ollama's clients look here to see whether the server is up.
    ("GET", HEALTH_PATH): listings.health,
    ("GET", "/v1/models"): listings.openai_models,
    ("GET", "/v1/models/{name:path}"): listings.openai_model,
    ("GET", "/v1/tasks"): tasks.list_tasks,
    ("GET", "/api/tags"): listings.ollama_tags,
    ("POST", "/api/show"): listings.ollama_show,
    ("GET", "/api/ps"): listings.ollama_running,
    ("GET", "/api/version"): listings.version,
}


def build_app(service: Service) -> ASGIApp:
    quick = RequestQueue(MAX_CONNECTIONS)  # With a queue of their own, these routes answer while the models are busy.
    routes = [
        Route(path, Endpoint(handler, service, service.queue, is_form=path == TASK_PATH), methods=["POST"])
        for path, handler in MODEL_ROUTES.items()
    ]
    routes += [
        Route(path, Endpoint(handler, service, quick), methods=[method])
        for (method, path), handler in OTHER_ROUTES.items()
    ]
    router = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
    router.router.redirect_slashes = False  # A redirect would repeat whatever Host the client sent.
    app: ASGIApp = Guards(router, service.settings)
    if origins := list(service.settings.allowed_origins):
        # It goes before the guards, because a browser's preflight request never has the key.
        app = CORSMiddleware(app, origins, ["GET", "POST"], ["*"], expose_headers=["retry-after"])
    return AccessLog(app, [route.path for route in routes])


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if error.status_code == 405:
        refusal = HttpError(405, "wrong_method", f"This route takes {(error.headers or {})['Allow']}.")
    else:
        advice = "OpenAI's routes start with /v1, and Ollama's with /api. Manage models with llm lfm add and pull."
        refusal = HttpError(404, "no_such_route", f"This server has no such route. {advice}")
    entry_of(request.scope).error = refusal.code
    return refusal.response(request.scope["path"], **(error.headers or {}))
