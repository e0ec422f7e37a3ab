"""Let the model call tools."""

from collections.abc import Generator
from dataclasses import replace
from itertools import takewhile

from ..engine import Engine, capabilities
from ..errors import ParseError
from ..request import Request
from ..result import Reasoning, Result
from .single_pass import ask_plain


def tool_turn(engine: Engine, request: Request) -> Generator[str, None, Result | None]:
    """Yield any reasoning and free text, and return the result. None asks for an answer without tools."""
    if not request.may_call:
        return None
    # The schema is left out for now, because a model that is told to write JSON stops calling tools.
    unconstrained = replace(request, grammar=None, strategy="auto")
    result, has_streamed = None, False
    if open_stream := capabilities(engine).stream:
        try:
            with open_stream(unconstrained) as stream:
                for piece in stream.with_reasoning():
                    if isinstance(piece, Reasoning):
                        if request.grammar is None:  # With a schema, this attempt may yet be dropped.
                            yield piece
                        continue
                    if request.grammar is not None:  # The model has begun to answer, so it needs the schema after all.
                        return None
                    has_streamed = True
                    yield piece
                result = stream.result
        except ParseError:
            if has_streamed:  # An invalid call can be retried only while the caller has seen no text.
                raise
    has_streamed_reasoning = result is not None and request.grammar is None
    result = result or ask_plain(engine, unconstrained, None, False)
    if _repeats_last_calls(request, result):
        return replace(result, tool_calls=(), finish="stop") if has_streamed else None
    if request.grammar is not None and not result.tool_calls:
        return None
    if result.reasoning and not has_streamed_reasoning:
        yield Reasoning(result.reasoning)
    if request.grammar is None and not has_streamed:
        yield result.text
    return result


def _repeats_last_calls(request: Request, result: Result) -> bool:
    """Whether the model only repeats calls that were just answered, which small models would do for ever."""
    turns = takewhile(lambda turn: turn.role != "user" or not turn.text.strip(), reversed(request.messages))
    latest = next((turn.tool_calls for turn in turns if turn.tool_calls), ())
    return bool(result.tool_calls) and not request.must_call and all(call in latest for call in result.tool_calls)
