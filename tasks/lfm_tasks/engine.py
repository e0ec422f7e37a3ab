"""What a task needs from whatever runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from .grammar import Grammar
from .request import Request
from .result import Result, Stream


class Engine(Protocol):
    def supports(self, grammar: Grammar, /) -> bool:
        """Whether the engine can hold an answer to this grammar."""

    def generate(self, request: Request, /) -> Result:
        """Answer in a single pass, with the prompt exactly as given."""


@runtime_checkable
class Streams(Protocol):
    def stream(self, request: Request, /) -> Stream: ...


@runtime_checkable
class Scorer(Protocol):
    def score(self, request: Request, candidates: Sequence[str], /) -> Sequence[float]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """How an engine is best asked. Ours have these as `traits`; any other engine gets the defaults."""

    strategy: str = "auto"
    detail: str = "auto"
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Options that won for a task, by its name.
    options: Mapping[str, Any] = field(default_factory=dict)  # Set by its user, for every task.
    boxes: str | None = None  # The dialect in which it locates things, if it can.
    is_local: bool = False  # It takes every option and grammar, and another try costs little.
    strict: bool = False  # Refuse a grammar that it cannot enforce, rather than describe it.
    concurrency: int = 1


def traits_of(engine: Engine) -> Traits:
    traits = getattr(engine, "traits", None)
    return traits if isinstance(traits, Traits) else Traits()
