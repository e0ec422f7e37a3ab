"""The engine contract: two required methods, and one record of everything else that an engine can do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from .grammar import Grammar
from .image import Image
from .input_forms import INPUT_FORMS, InputForms
from .request import Request
from .result import PictureFeatures, Result, Stream

BoxFormat = Literal["unit", "permille"]
Score = Callable[[Request, Sequence[str]], Sequence[float]]


class Engine(Protocol):
    def supports(self, grammar: Grammar, /) -> bool:
        """Whether the engine can enforce this grammar."""

    def generate(self, request: Request, /) -> Result:
        """Answer in a single pass, with the prompt exactly as given."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an engine declares in its `traits` attribute. An engine that has none gets these defaults."""

    strategy: str = "auto"  # The default for a request that names no strategy.
    detail: str = "auto"  # The default for a request that names no detail level.
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Options tuned for one task, by its name.
    options: Mapping[str, Any] = field(default_factory=dict)  # Options for every task.
    boxes: BoxFormat | None = None  # How the model was trained to write bounding boxes, if it was.
    input_forms: str = "plain"  # The wordings that the model was trained on, as a key of `INPUT_FORMS`.
    strict: bool = False  # Refuse a grammar that the engine cannot enforce, rather than describe it in the prompt.
    concurrency: int = 1  # How many requests to send at once.
    takes_any_grammar: bool = False  # `generate` either enforces a grammar or raises the reason why it cannot.
    takes_any_option: bool = False  # It understands every option, so the options that a task prefers are applied.
    retries_by_sampling: bool = False  # A rejected answer is sampled again, rather than sent back for correction.
    batches: bool = False  # Concurrent requests share their work, so all tasks for one picture start together.
    sees_pictures: bool = True  # A model that does not can still be given the words of a document.
    may_reason: bool = False  # It has the tokens that mark reasoning, which does not mean that it uses them.
    threads: int | None = None  # How many CPU threads it computes with. OCR uses no more than these.


@dataclass(frozen=True, kw_only=True)
class Capabilities(Traits):
    """An engine's traits, identity and optional methods. A method that the engine lacks is None."""

    name: str
    revision: str
    fingerprint: str | None  # It changes whenever the engine's answers may change, and is part of the job hash.
    stream: Callable[[Request], Stream] | None
    drafts: Callable[[Request], Stream] | None
    score: Score | None
    tokenize: Callable[[str], Sequence[int]] | None
    refuse_unusable: Callable[[Request], None] | None  # Raises if the request would fail with any picture.
    clear_cache: Callable[[], None] | None
    picture_features: Callable[[Image], PictureFeatures] | None  # An engine needs it to learn from examples.
    with_teaching_cache: Callable[[], Engine] | None  # The engine, but keeping features and scores on disk.

    @property
    def forms(self) -> InputForms:
        return INPUT_FORMS[self.input_forms]


def capabilities(engine: Engine) -> Capabilities:
    """Find out what an engine can do. No other code looks for an engine's optional members."""
    traits = getattr(engine, "traits", None)
    optional = ["fingerprint", "stream", "drafts", "score", "tokenize", "refuse_unusable", "clear_cache"]
    optional += ["picture_features", "with_teaching_cache"]
    found: dict[str, Any] = {member: getattr(engine, member, None) for member in optional}
    found |= {name: getattr(traits, name) for name in Traits.__annotations__} if isinstance(traits, Traits) else {}
    return Capabilities(
        name=getattr(engine, "name", type(engine).__name__), revision=getattr(engine, "revision", ""), **found
    )


def is_engine(value: object) -> bool:
    return hasattr(value, "generate") and not isinstance(value, type)
