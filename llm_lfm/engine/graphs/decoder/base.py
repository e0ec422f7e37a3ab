"""The one thing that the engine does with a language model: feed it tokens, and read some of their positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ...arrays import Floats, Integers


@dataclass(frozen=True, slots=True)
class RewindPoint:
    """A point to come back to. Convolutions keep only their last few inputs, so those must be saved."""

    length: int
    recurrent: Any


@dataclass(frozen=True, slots=True)
class Span:
    """A private copy of what a state learnt between some position and `end`."""

    attention: Floats | None  # [keys and values of each layer, heads, positions, head size], unless `end` has them
    end: RewindPoint
    size_bytes: int


class State(Protocol):
    """One sequence's memory."""

    @property
    def length(self) -> int: ...

    def mark(self) -> RewindPoint: ...

    def rewind(self, mark: RewindPoint) -> None: ...

    def save(self, start: int) -> Span: ...

    def append(self, span: Span) -> None: ...

    def close(self) -> None: ...


S = TypeVar("S", bound=State)


@dataclass(frozen=True, slots=True)
class StepInput(Generic[S]):
    """Tokens for one sequence, and the ones among them to `read`, in rising order.

    With `parents` the tokens form a tree: each follows the token at its parent's index, or the state itself for -1.
    A tree is only looked at: the state stays as it was.
    The last `guesses` tokens may be taken back. They, and the token before them, must be read.
    """

    state: S
    embeddings: Floats
    read: Sequence[int]
    parents: Sequence[int] | None = None
    alone: bool = False  # Long enough to fill the cores without company.
    wants_hidden: bool = False
    guesses: int = 0
    top_logits_only: bool = False  # Only the likeliest tokens need exact logits.


@dataclass(frozen=True, slots=True)
class StepOutput:
    logits: Floats  # [positions read, vocabulary]
    hidden: Floats | None  # [positions read, width], after the final norm
    marks: Sequence[RewindPoint] = ()  # The point before each guess.


class Decoder(Protocol[S]):
    chunk_tokens: int
    bytes_per_token: int
    max_batch: int

    @property
    def spare_tokens(self) -> int:
        """How many guesses a step can carry now, at little cost and with no change to any result."""

    def embed(self, tokens: Integers | Sequence[int]) -> Floats: ...

    def new_state(self, expected_tokens: int) -> S: ...

    def step(self, batch: Sequence[StepInput[S]]) -> list[StepOutput]:
        """Not thread-safe. If it fails, no state has moved."""
