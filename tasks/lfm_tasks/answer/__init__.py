"""The one door to an engine: it picks a strategy, words the request, validates the answer and retries."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace

from ..engine import Engine, Scorer, Streams, traits_of
from ..errors import ParseError
from ..grammar import Choice, JsonSchema
from ..request import Request
from ..result import Result, Stream
from .single_pass import Check, ask_until_valid

DEFAULT_QUESTION = "Describe the image."


def answer(engine: Engine, request: Request, check: Check | None = None, *, strict: bool = False) -> Result:
    """`check` may raise `ParseError` to reject an answer that fits its schema.

    With `strict`, a grammar that the engine cannot enforce is refused rather than described.
    """
    traits = traits_of(engine)
    request = _settled(engine, request)
    strategy: str = request.strategy
    if strategy == "auto":  # Short questions were measured on pictures, and do worse on text alone.
        strategy = "whole" if traits.strategy == "fields" and not request.images else traits.strategy
    request = replace(request, strategy="auto")
    if request.raw or strategy == "plain" or not isinstance(request.grammar, JsonSchema | Choice):
        return ask_until_valid(engine, request, check, strict=strict, described=False)
    from .fields import ask_by_fields, is_one_choice

    if strategy == "fields" or (strategy == "auto" and isinstance(engine, Scorer) and is_one_choice(request.grammar)):
        with suppress(ParseError):  # Fields that were fine alone may not fit together.
            if result := ask_by_fields(engine, request, strict=strict):
                if check:
                    check(result)
                return result
    return ask_until_valid(engine, request, check, strict=strict, described=True)


def answer_stream(engine: Engine, request: Request, check: Check | None = None) -> Stream:
    """Free text comes as it is written. A structured answer comes whole, since it may yet be retried or refused."""
    if request.grammar is None and isinstance(engine, Streams):
        return engine.stream(_settled(engine, request))

    def at_once() -> Generator[str, None, Result]:
        result = answer(engine, request, check)
        yield result.text
        return result

    return Stream(at_once())


def _settled(engine: Engine, request: Request) -> Request:
    if request.detail == "auto":
        request = replace(request, detail=traits_of(engine).detail)  # type: ignore[arg-type]
    last = request.messages[-1]
    if request.raw or request.grammar is not None or last.role != "user" or not last.images or last.text.strip():
        return request
    return replace(request, messages=[*request.messages[:-1], replace(last, parts=[*last.images, DEFAULT_QUESTION])])
