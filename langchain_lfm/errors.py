"""Errors that derive from both ours and LangChain's, so that callers can catch either."""

from collections.abc import Iterator
from contextlib import contextmanager

from langchain_core import exceptions

import lfm_tasks


class ContextOverflow(lfm_tasks.ContextOverflow, exceptions.ContextOverflowError): ...


class RequestError(lfm_tasks.RequestError, exceptions.ModelInvalidRequestError): ...


class ImageError(lfm_tasks.ImageError, exceptions.ModelInvalidRequestError): ...


class UnsupportedGrammar(lfm_tasks.UnsupportedGrammar, exceptions.ModelInvalidRequestError): ...


class ModelError(lfm_tasks.ModelError, exceptions.ModelError): ...


class ModelNotFound(ModelError, exceptions.ModelNotFoundError): ...


class ModelTimeout(lfm_tasks.TaskError, exceptions.ModelTimeoutError): ...


class ParseError(lfm_tasks.ParseError, exceptions.OutputParserException):
    def __init__(self, message: str, raw: str = "") -> None:
        exceptions.OutputParserException.__init__(self, Exception(message), llm_output=raw)
        self.raw = raw


@contextmanager
def langchain_errors(*, loading: bool = False) -> Iterator[None]:
    """Raise our errors again as the classes above. With `loading`, a `ModelError` becomes `ModelNotFound`."""
    try:
        yield
    except lfm_tasks.TaskError as error:
        if type(error) is lfm_tasks.ParseError:
            raise ParseError(str(error), error.raw) from error
        if loading and type(error) is lfm_tasks.ModelError:
            raise ModelNotFound(str(error)) from error
        for subclass in (ContextOverflow, RequestError, ImageError, UnsupportedGrammar, ModelError):
            if type(error) is subclass.__bases__[0]:
                raise subclass(str(error)) from error
        raise
