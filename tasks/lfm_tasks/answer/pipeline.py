"""The steps of every answer: apply the defaults, let the model call tools, choose a strategy, and run it."""

from dataclasses import replace

from ..engine import Engine, capabilities
from ..errors import warn
from ..request import Request
from ..result import Result, final_value
from .picture_labels import with_picture_labels
from .single_pass import Check, ask_plain
from .tool_turn import tool_turn

DEFAULT_QUESTION = "Describe the image."


def answer(engine: Engine, request: Request, check: Check | None = None, *, strict: bool = False) -> Result:
    """Return a valid answer. `check` may raise `ParseError` to reject one, and the model is then asked again.

    With `strict`, a grammar that the engine cannot enforce is refused rather than described in the prompt.
    """
    request = with_defaults(engine, request)
    result = final_value(tool_turn(engine, request)) or run_strategy(engine, request, check, strict)
    can = capabilities(engine)
    if result.model in ("", can.name):  # Any other name is that of a model that the request was passed on to.
        return replace(result, model=can.name, revision=result.revision or can.revision)
    return result


def run_strategy(engine: Engine, request: Request, check: Check | None, strict: bool) -> Result:
    """Answer without tools, by the strategy that suits the request and the engine."""
    bare = replace(request, strategy="auto", tools=(), tool_choice="auto")
    if request.grammar is None:
        return ask_plain(engine, bare, check, strict)
    from .strategy import STRATEGIES, choose_strategy  # These import jsonschema, which free text does not need.

    name = choose_strategy(request, capabilities(engine))
    result = STRATEGIES[name](engine, bare, check, strict) or STRATEGIES["whole"](engine, bare, check, strict)
    assert result is not None
    result = replace(result, strategy=result.strategy or name)
    if request.sampling.max_reasoning_tokens and result.strategy in ("fields", "grounded") and not result.reasoning:
        warn(
            f"strategy {result.strategy} scores labels and asks short questions without reasoning, so "
            "max_reasoning_tokens had no effect. To let the model reason, set strategy to whole."
        )
    return result


def with_defaults(engine: Engine, request: Request) -> Request:
    """Fill in the engine's detail level, a question for pictures that came with no words, and labels for several."""
    can = capabilities(engine)
    if request.detail == "auto":
        request = replace(request, detail=can.detail)  # type: ignore[arg-type]
    request = _with_default_question(request)
    return request if request.is_verbatim(can.strategy) else with_picture_labels(request, can.forms.picture_label)


def _with_default_question(request: Request) -> Request:
    last = request.messages[-1]
    if request.raw or request.grammar is not None or last.role != "user" or not last.images or last.text.strip():
        return request
    if len(request.messages) > 1 and request.messages[-2].role == "tool":  # The pictures are that tool's result.
        return request
    return replace(request, messages=[*request.messages[:-1], replace(last, parts=[*last.images, DEFAULT_QUESTION])])
