"""The one door to an engine: it words the request, validates the answer and retries."""

from collections.abc import Callable, Generator
from dataclasses import replace

from ..engine import Engine, Streams
from ..request import Request
from ..result import Result, Stream
from .whole import answer_whole

DEFAULT_QUESTION = "Describe the image."


def answer(engine: Engine, request: Request, check: Callable[[Result], object] | None = None) -> Result:
    """`check` may raise `ParseError` to reject an answer that fits its schema."""
    return answer_whole(engine, _with_question(request), check)


def answer_stream(engine: Engine, request: Request, check: Callable[[Result], object] | None = None) -> Stream:
    """Free text comes as it is written. A structured answer comes whole, since it may yet be retried or refused."""
    if request.grammar is None and isinstance(engine, Streams):
        return engine.stream(_with_question(request))

    def at_once() -> Generator[str, None, Result]:
        result = answer(engine, request, check)
        yield result.text
        return result

    return Stream(at_once())


def _with_question(request: Request) -> Request:
    last = request.messages[-1]
    if request.raw or request.grammar is not None or last.role != "user" or not last.images or last.text.strip():
        return request
    return replace(request, messages=[*request.messages[:-1], replace(last, parts=[*last.images, DEFAULT_QUESTION])])
