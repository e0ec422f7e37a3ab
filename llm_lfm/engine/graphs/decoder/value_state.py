"""The state of a graph that takes its past as inputs, and gives a longer one as outputs."""

from collections.abc import Mapping
from typing import Any

from .base import RewindPoint, Span


class ValueState:
    """Its tensors never change, and may live on a device, so a snapshot only refers to them."""

    def __init__(self, tensors: Mapping[str, Any], bytes_per_token: int) -> None:
        self.tensors = tensors
        self.length = 0
        self._bytes_per_token = bytes_per_token

    def mark(self) -> RewindPoint:
        return RewindPoint(self.length, self.tensors)

    def rewind(self, mark: RewindPoint) -> None:
        self.length, self.tensors = mark.length, mark.recurrent

    def save(self, start: int) -> Span:
        return Span(None, self.mark(), self.length * self._bytes_per_token)

    def append(self, span: Span) -> None:
        self.rewind(span.end)

    def close(self) -> None:
        self.tensors = {}
