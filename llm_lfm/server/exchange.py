"""What a route's handler gets, and what it returns. A handler runs in a thread of its own, so it may block."""

import contextvars
import time
import warnings
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from lfm_tasks import TaskWarning

from ..spec import ModelSpec
from .access_log import LogEntry
from .encoding import Json
from .errors import HttpError
from .models import ServedModels
from .settings import Settings

T = TypeVar("T")

current_warnings: contextvars.ContextVar[list[str]] = contextvars.ContextVar("warnings")


class Form(NamedTuple):
    fields: dict[str, list[str]]
    files: list[tuple[str, bytes]]  # Each file's name and content.


@dataclass(slots=True, kw_only=True)
class Exchange:
    """One request. `body` is empty if the request has a `form`."""

    settings: Settings
    models: ServedModels
    log: LogEntry
    path_parameters: Mapping[str, str]
    body: bytes = b""
    form: Form | None = None
    warnings: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.perf_counter)
    load_seconds: float = 0.0

    def find_model(self, name: str) -> ModelSpec:
        spec = self.models.find(name)
        self.log.model = spec.name
        return spec

    def without_ignored(self, given: Mapping[str, T]) -> dict[str, T]:
        """Drop the members that `--ignore-option` names."""
        return {name: value for name, value in given.items() if name not in self.settings.ignored_options}


@dataclass(frozen=True, slots=True)
class Streamed:
    """A reply in pieces. An error before the first piece still gets its own status. `failure` encodes a later one."""

    media_type: str
    pieces: Generator[str, None, None]
    failure: Callable[[HttpError], str]


Handler = Callable[[Exchange], Json | Streamed]


def send_warnings_to_clients() -> None:
    """From now on, a request's warnings go into its reply. They may quote the request, so they stay out of the log."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if (collected := current_warnings.get(None)) is None:
            usual(message, category, *place, **more)
        elif category is TaskWarning and str(message) not in collected:
            collected.append(str(message))

    warnings.simplefilter("always", TaskWarning)
    warnings.showwarning = show  # type: ignore[assignment,unused-ignore]
