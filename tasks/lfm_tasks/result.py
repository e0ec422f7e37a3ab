"""An engine's answer, whole or streamed, and its usage."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, Self, TypeVar, cast

from .errors import TaskError
from .tools import ToolCall

T = TypeVar("T")
Finish = Literal["stop", "length", "repetition", "tool_calls"]

WHOLE_ANSWER = "value"  # The key in `Result.probabilities` for an answer that has no fields.


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """`prompt_tokens` includes cached and image tokens. `completion_tokens` includes the other kinds."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    image_tokens: int = 0
    forced_tokens: int = 0
    drafted_tokens: int = 0
    reasoning_tokens: int = 0
    vision_seconds: float = 0.0
    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        sums = (ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True))
        return Usage(**dict(zip(self.__dataclass_fields__, sums, strict=True)))


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token's log-probability before any penalty, temperature or mask. `top` has the likeliest tokens there."""

    token: bytes
    logprob: float
    top: tuple["TokenLogprob", ...] = ()

    def as_json(self) -> dict[str, Any]:
        """Return the form that OpenAI's API uses."""
        own = {"token": self.token.decode(errors="replace"), "logprob": self.logprob, "bytes": list(self.token)}
        return own | ({"top_logprobs": [other.as_json() for other in self.top]} if self.top else {})


@dataclass(frozen=True, slots=True)
class Evidence:
    """Where a value is printed. `box` is (left, top, right, bottom), in fractions of the upright page.

    `page` counts from 1. If a request has the pages of several files, it is the picture's place in the request.
    """

    page: int
    box: tuple[float, float, float, float]
    text: str

    def as_json(self) -> dict[str, Any]:
        return {"page": self.page, "box": [round(edge, 4) for edge in self.box], "text": self.text}


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """One answer. `closed` means that it was cut short and then completed validly, so its end may be filler.

    `probabilities` has one number for each field, by its dotted path. An answer with no fields has the key "value".
    `distributions` has, for each field that was scored, the probability of every label.
    `evidence` says, by the same paths, where the strategy "grounded" found each printed value.
    `reasoning` is what a thinking model wrote before its answer. It is never part of `text`.
    `strategy` is the one that gave a structured answer, which is "whole" if the one that was asked for fell back.
    """

    text: str
    finish: Finish = "stop"
    closed: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    revision: str = ""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    distributions: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    logprobs: tuple[TokenLogprob, ...] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    reasoning: str = ""
    strategy: str = field(default="", compare=False)


class Scores(list[float]):
    """Log-probabilities in the order of their candidates, with the usage of scoring them."""

    def __init__(self, values: Iterable[float], usage: Usage) -> None:
        super().__init__(values)
        self.usage = usage


@dataclass(frozen=True, slots=True)
class PictureFeatures:
    """A vector that is close for pictures that look alike, with the usage of computing it."""

    vector: Sequence[float]
    usage: Usage = field(default_factory=Usage)


class Reasoning(str):
    """A piece of a stream that belongs to the model's reasoning, and not to its answer."""

    __slots__ = ()


class Stream(Iterator[str]):
    """An answer's text, piece by piece. Closing it stops the work."""

    def __init__(self, steps: Generator[str, None, Result]) -> None:
        self._steps = steps
        self._result: Result | None = None

    def __next__(self) -> str:
        return next(piece for piece in self.with_reasoning() if not isinstance(piece, Reasoning))

    def with_reasoning(self) -> Iterator[str]:
        """Iterate over the rest of the stream, including the `Reasoning` pieces that are otherwise skipped."""
        while True:
            try:
                piece = next(self._steps)
            except StopIteration as end:
                self._result = self._result or end.value
                return
            yield piece

    @property
    def result(self) -> Result:
        """The whole answer. Reads whatever is left of the stream."""
        for _ in self:
            pass
        if self._result is None:
            raise TaskError("This stream was closed, or failed, before its answer was complete.")
        return self._result

    def close(self) -> None:
        self._steps.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def final_value(generator: Generator[Any, None, T]) -> T:
    """Run a generator to its end, and return what it returns."""
    while True:
        try:
            next(generator)
        except StopIteration as end:
            return cast(T, end.value)
