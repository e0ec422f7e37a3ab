"""Turn errors into HTTP statuses, and into the error bodies of the two protocols."""

from typing import Any

from starlette.responses import Response

from lfm_tasks.errors import ContextOverflow, ImageError, ParseError, RequestError, TaskError, UnsupportedGrammar

from .encoding import Json, json_response
from .settings import RETRY_AFTER_SECONDS

_STATUSES: dict[type[TaskError], tuple[int, str]] = {
    ContextOverflow: (400, "context_length_exceeded"),
    ImageError: (400, "invalid_image"),
    UnsupportedGrammar: (400, "unsupported_schema"),
    RequestError: (400, "invalid_request"),
    ParseError: (422, "no_valid_answer"),  # Clients repeat a 500 by themselves, which would give the same answer.
    TaskError: (500, "model_error"),
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class HttpError(TaskError):
    """`code` is a word for programs and for the log. `field` names the part of the request that is at fault."""

    def __init__(self, status: int, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.field = field

    @classmethod
    def of(cls, error: BaseException) -> "HttpError":
        if isinstance(error, HttpError):
            return error
        for kind, (status, code) in _STATUSES.items():
            if isinstance(error, kind):
                return cls(status, code, str(error))
        return cls(500, "server_error", f"The server failed with {type(error).__name__}. Its log says where.")

    def for_openai(self) -> Json:
        kind = _OPENAI_TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.field, "code": self.code}}

    def for_ollama(self) -> Json:
        return {"error": str(self)}

    def response(self, path: str, **headers: Any) -> Response:
        """The path of the request decides which protocol's body it gets."""
        headers |= {"retry-after": str(RETRY_AFTER_SECONDS)} if self.status in (429, 503) else {}
        headers |= {"www-authenticate": "Bearer"} if self.status == 401 else {}
        return json_response(self.for_ollama() if path.startswith("/api/") else self.for_openai(), self.status, headers)


def invalid(field: str, message: str) -> HttpError:
    return HttpError(400, "invalid_request", message, field)


def unsupported(field: str, advice: str = "Leave it out.") -> HttpError:
    return HttpError(400, "unsupported_parameter", f"{field} is not supported. {advice}", field)
