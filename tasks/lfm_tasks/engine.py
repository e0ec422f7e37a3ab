"""What a task needs from whatever runs it."""

from typing import Protocol, runtime_checkable

from .grammar import Grammar
from .request import Request
from .result import Result, Stream


class Engine(Protocol):
    def supports(self, grammar: Grammar, /) -> bool:
        """Whether the engine can hold an answer to this grammar."""

    def generate(self, request: Request, /) -> Result:
        """Answer in a single pass, with the prompt exactly as given."""


@runtime_checkable
class Streams(Protocol):
    def stream(self, request: Request, /) -> Stream: ...
