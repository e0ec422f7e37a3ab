"""The decoder's interface: feed it tokens, and read the logits at some of their positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ...arrays import Floats, Integers


@dataclass(frozen=True, slots=True)
class RewindPoint:
    """A position that a state can return to. Convolutions keep only their last inputs, so those are saved here."""

    length: int
    recurrent: Any  # The convolutions' last inputs. A `TensorState` puts all its tensors here.


@dataclass(frozen=True, slots=True)
class Span:
    """A private copy of what a state gained between some position and `end`."""

    # Each is [keys and values of some layers, heads, the last positions, head size]. It is empty if `end` has them.
    attention: Sequence[Floats]
    end: RewindPoint
    size_bytes: int


class State(Protocol):
    """The decoder's memory of one sequence."""

    @property
    def length(self) -> int: ...

    def rewind_point(self) -> RewindPoint:
        """Return the current position, for `rewind`."""

    def rewind(self, rewind_point: RewindPoint) -> None: ...

    def span_bytes(self, start: int) -> int:
        """Return the size of what `save` would copy."""

    def save(self, start: int) -> Span: ...

    def append(self, span: Span) -> None:
        """Continue from the end of `span`. The state cannot be rewound to any earlier position."""

    def close(self) -> None: ...


S = TypeVar("S", bound=State)


@dataclass(frozen=True, slots=True)
class StepInput(Generic[S]):
    """New tokens for one sequence. `read` lists, in rising order, the ones whose logits are wanted.

    With `parents` the tokens form a tree: each follows the token at its parent's index, or the state itself for -1.
    A tree does not change the state.
    The state can be rewound to before any of the last `guesses` tokens. At least one other token must precede them.
    """

    state: S
    embeddings: Floats
    read: Sequence[int]
    parents: Sequence[int] | None = None
    unbatched: bool = False  # Run this input unbatched, because it already uses every core.
    wants_hidden: bool = False
    guesses: int = 0
    top_logits_only: bool = False  # Only the likeliest tokens need exact logits, so the 4-bit output layer may be used.


@dataclass(frozen=True, slots=True)
class StepOutput:
    logits: Floats  # [positions read, vocabulary]
    hidden: Floats | None  # [positions read, width], after the final norm
    rewind_points: Sequence[RewindPoint] = ()  # The rewind point before each guess.


class Decoder(Protocol[S]):
    chunk_tokens: int  # Longer texts are fed in chunks of this size.
    bytes_per_token: int  # The size of a token's keys and values.
    max_batch: int

    @property
    def max_guesses(self) -> int:
        """How many guesses can be added to a step now, at little cost and without changing any result."""

    def embed(self, tokens: Integers | Sequence[int]) -> Floats: ...

    def new_state(self, expected_tokens: int) -> S: ...

    def step(self, batch: Sequence[StepInput[S]]) -> list[StepOutput]:
        """This is not thread-safe. If it fails, no state has changed."""
