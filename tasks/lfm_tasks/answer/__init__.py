"""The one door to an engine: it picks a strategy, words the request, validates the answer and retries."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from ..engine import Engine, Scorer, Streams, traits_of
from ..errors import ParseError, RequestError
from ..grammar import Choice, JsonSchema
from ..request import Request
from ..result import Result, Stream
from .single_pass import Check, ask_until_valid, worded

DEFAULT_QUESTION = "Describe the image."


def answer(engine: Engine, request: Request, check: Check | None = None, *, strict: bool = False) -> Result:
    """`check` may raise `ParseError` to reject an answer that fits its schema.

    With `strict`, a grammar that the engine cannot enforce is refused rather than described.
    """
    traits = traits_of(engine)
    request = _settled(engine, request)
    if request.tools and request.grammar is not None:
        if calls := _calls_first(engine, request):
            return calls
        request = _without_tools(request)
    strategy: str = _in_one_pass(traits.strategy, request) if request.wants_logprobs else request.strategy
    if strategy == "auto":  # Short questions were measured on pictures, and do worse on text alone.
        strategy = "whole" if traits.strategy == "fields" and not request.images else traits.strategy
    request = replace(request, strategy="auto")
    if request.raw or strategy == "plain" or not isinstance(request.grammar, JsonSchema | Choice):
        result = ask_until_valid(engine, request, check, strict=strict, described=False)
        return answer(engine, _without_tools(request), check) if _goes_in_circles(request, result) else result
    from .fields import ask_by_fields, is_one_choice

    if strategy == "fields" or (strategy == "auto" and isinstance(engine, Scorer) and is_one_choice(request.grammar)):
        with suppress(ParseError):  # Fields that were fine alone may not fit together.
            if gathered := ask_by_fields(engine, request, strict=strict):
                if check:
                    check(gathered)
                return gathered
    return ask_until_valid(engine, request, check, strict=strict, described=True)


def answer_stream(engine: Engine, request: Request, check: Check | None = None) -> Stream:
    """Free text comes as it is written. A structured answer comes whole, since it may yet be retried or refused."""
    if request.grammar is None and isinstance(engine, Streams):
        if not request.may_call:
            return engine.stream(_settled(engine, request))
        return Stream(_streamed_or_retried(engine, engine.stream(_settled(engine, request)), request))

    def at_once() -> Generator[str, None, Result]:
        result = answer(engine, request, check)
        yield result.text
        return result

    return Stream(at_once())


def answer_partials(engine: Engine, request: Request, check: Check | None = None) -> Stream:
    """Each piece is a structured answer's whole text so far, which may yet be taken back. Only the result is valid."""
    assert hasattr(engine, "drafts")
    if request.strategy == "fields" or request.may_call:
        raise RequestError("Partial answers come from one JSON pass, with no tools. Drop those, or strategy fields.")
    request = _settled(engine, request)
    strategy = _in_one_pass(traits_of(engine).strategy, request)
    asked = replace(request, strategy="auto")
    if request.grammar and strategy != "plain" and not request.raw:
        asked = worded(asked, request.grammar, enforced=True, strict=False)

    def steps() -> Generator[str, None, Result]:
        try:
            with engine.drafts(asked) as drafts:
                yield from drafts
                result: Result = drafts.result
            if check:
                check(result)
            return result
        except ParseError:
            return answer(engine, replace(request, strategy=strategy), check)  # type: ignore[arg-type]

    return Stream(steps())


def _in_one_pass(default: str, request: Request) -> str:
    return "plain" if (default if request.strategy == "auto" else request.strategy) == "plain" else "whole"


def _without_tools(request: Request) -> Request:
    return replace(request, tools=(), tool_choice="auto")


def _goes_in_circles(request: Request, result: Result) -> bool:
    """Small models copy their last call, for ever. One that was just answered is not made again unless it is forced."""
    turns = takewhile(lambda turn: turn.role != "user" or not turn.text.strip(), reversed(request.messages))
    latest = next((turn.tool_calls for turn in turns if turn.tool_calls), ())
    return bool(result.tool_calls) and not request.must_call and all(call in latest for call in result.tool_calls)


def _calls_first(engine: Engine, request: Request) -> Result | None:
    """Let the model call tools before it hears of the schema, whose wording would talk it out of them."""
    free = replace(request, grammar=None, strategy="auto")
    if request.may_call and not request.must_call and isinstance(engine, Streams):
        with suppress(ParseError), engine.stream(free) as stream:
            if next(stream, None) is not None or not stream.result.tool_calls:
                return None
            return None if _goes_in_circles(request, stream.result) else stream.result
    result = ask_until_valid(engine, free, None, strict=False, described=False) if request.may_call else None
    return result if result and result.tool_calls else None


def _streamed_or_retried(engine: Engine, stream: Stream, request: Request) -> Generator[str, None, Result]:
    """A rejected tool call can be tried again, as long as no text has gone out."""
    has_spoken = False
    try:
        with stream:
            for piece in stream:
                has_spoken = True
                yield piece
            if not _goes_in_circles(request, stream.result):
                return stream.result
        if has_spoken:
            return replace(stream.result, tool_calls=(), finish="stop")
        request = _without_tools(request)
    except ParseError:
        if has_spoken:
            raise
    result = answer(engine, request)
    yield result.text
    return result


def _settled(engine: Engine, request: Request) -> Request:
    if request.detail == "auto":
        request = replace(request, detail=traits_of(engine).detail)  # type: ignore[arg-type]
    last = request.messages[-1]
    if request.raw or request.grammar is not None or last.role != "user" or not last.images or last.text.strip():
        return request
    if len(request.messages) > 1 and request.messages[-2].role == "tool":  # Those pictures are the tool's result.
        return request
    return replace(request, messages=[*request.messages[:-1], replace(last, parts=[*last.images, DEFAULT_QUESTION])])
