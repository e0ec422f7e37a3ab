"""Our errors, as subclasses of LangChain's too, so that either can be caught."""

from collections.abc import Iterator
from contextlib import contextmanager

from langchain_core import exceptions

import lfm_tasks


class ContextOverflow(lfm_tasks.ContextOverflow, exceptions.ContextOverflowError):
    pass


class RequestError(lfm_tasks.RequestError, exceptions.ModelInvalidRequestError):
    pass


class ImageError(lfm_tasks.ImageError, exceptions.ModelInvalidRequestError):
    pass


class UnsupportedGrammar(lfm_tasks.UnsupportedGrammar, exceptions.ModelInvalidRequestError):
    pass


class ModelError(lfm_tasks.ModelError, exceptions.ModelError):
    pass


class ModelNotFound(ModelError, exceptions.ModelNotFoundError):
    pass


class ModelTimeout(lfm_tasks.TaskError, exceptions.ModelTimeoutError):
    pass


class ParseError(lfm_tasks.ParseError, exceptions.OutputParserException):
    def __init__(self, message: str, raw: str = "") -> None:
        exceptions.OutputParserException.__init__(self, Exception(message), llm_output=raw)
        self.raw = raw


_TWINS = {
    twin.__bases__[0]: twin for twin in (ContextOverflow, RequestError, ImageError, UnsupportedGrammar, ModelError)
}


@contextmanager
def langchain_errors(*, loading: bool = False) -> Iterator[None]:
    try:
        yield
    except lfm_tasks.TaskError as error:
        if type(error) is lfm_tasks.ParseError:
            raise ParseError(str(error), error.raw) from error
        if loading and type(error) is lfm_tasks.ModelError:
            raise ModelNotFound(str(error)) from error
        if twin := _TWINS.get(type(error)):
            raise twin(str(error)) from error
        raise
