"""The streaming forms of `answer`."""

from collections.abc import Generator
from dataclasses import replace

from ..engine import Engine, capabilities
from ..errors import ParseError, RequestError
from ..request import Request
from ..result import Reasoning, Result, Stream
from .pipeline import answer, with_defaults
from .single_pass import Check, with_grammar_described
from .tool_turn import tool_turn


def answer_stream(engine: Engine, request: Request, check: Check | None = None) -> Stream:
    """Stream free text as it is written. A structured answer comes in one piece, because it may still be rejected."""

    def pieces(request: Request) -> Generator[str, None, Result]:
        if result := (yield from tool_turn(engine, request)):
            return result
        request = replace(request, tools=(), tool_choice="auto")
        if request.grammar is None and not request.locale and (open_stream := capabilities(engine).stream):
            with open_stream(request) as stream:
                yield from stream.with_reasoning()
                return stream.result
        result = answer(engine, request, check)
        if result.reasoning:
            yield Reasoning(result.reasoning)
        yield result.text
        return result

    return Stream(pieces(with_defaults(engine, request)))


def answer_partials(engine: Engine, request: Request, check: Check | None = None) -> Stream:
    """Stream a JSON answer. Each piece is the whole text so far, which may still change. Only the result is valid."""
    from .strategy import choose_strategy
    from .wording import with_locale_stated

    if request.strategy in ("fields", "grounded") or request.may_call:
        raise RequestError(
            "Partial answers come from one JSON pass, with no tools. Drop those, or strategy fields or grounded."
        )
    can, request = capabilities(engine), with_defaults(engine, request)
    strategy = choose_strategy(request, can, one_pass=True)
    asked = with_locale_stated(replace(request, strategy="auto"))
    if strategy == "whole":
        asked = with_grammar_described(asked, enforced=True, strict=False, forms=can.forms)

    def pieces() -> Generator[str, None, Result]:
        assert can.drafts
        try:
            with can.drafts(asked) as stream:
                yield from stream.with_reasoning()
            if check:
                check(stream.result)
            return stream.result
        except ParseError:
            result = answer(engine, replace(request, strategy=strategy), check)  # type: ignore[arg-type]
        if result.reasoning:
            yield Reasoning(result.reasoning)
        return result

    return Stream(pieces())
