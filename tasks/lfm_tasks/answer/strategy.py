"""The ways to ask for a structured answer, and the choice among them. docs/quality.md describes each."""

from collections.abc import Callable

from ..engine import Capabilities, Engine, capabilities
from ..grammar import Choice, JsonSchema
from ..request import Request
from ..result import Result
from .extraction import extracts
from .extraction_questions import ObjectScorer
from .fields import ask_by_fields, is_one_choice
from .single_pass import Check, ask_plain, ask_whole


def _ask_fields(engine: Engine, request: Request, check: Check | None, strict: bool) -> Result | None:
    can, grammar = capabilities(engine), request.grammar
    assert isinstance(grammar, JsonSchema | Choice)
    if not (extracts(request, can.forms) and is_one_choice(grammar)):
        return ask_by_fields(engine, request, check, strict)
    if request.sampling.temperature or not can.score:
        return None
    return ask_by_fields(engine, request, check, strict, ObjectScorer(engine, request, strict=strict, is_alone=True))


def _ask_grounded(engine: Engine, request: Request, check: Check | None, strict: bool) -> Result:
    from .grounded import ask_grounded  # It takes a while to import, and the other strategies need none of it.

    return ask_grounded(engine, request, check, strict)


# A strategy returns a valid answer, or None to hand the request over to "whole".
STRATEGIES: dict[str, Callable[[Engine, Request, Check | None, bool], Result | None]] = {
    "plain": ask_plain,
    "whole": ask_whole,
    "fields": _ask_fields,
    "grounded": _ask_grounded,
}


def choose_strategy(request: Request, can: Capabilities, *, one_pass: bool = False) -> str:
    """Return a key of `STRATEGIES`. This is a pure function: it never calls the engine."""
    wanted = can.strategy if request.strategy == "auto" else request.strategy
    if request.is_verbatim(can.strategy) or not isinstance(request.grammar, JsonSchema | Choice):
        return "plain"
    if one_pass or request.wants_logprobs:
        return "whole"
    if wanted == "auto":
        return "fields" if can.score and is_one_choice(request.grammar) else "whole"
    if wanted == "grounded" and isinstance(request.grammar, Choice):
        wanted = "fields"  # The roster made it the model's default, and a label is not printed.
    if wanted in ("fields", "grounded") and request.strategy == "auto" and not request.images:
        return "whole"  # One question per field helps with pictures, but did worse on text alone.
    return wanted
