"""The state of a graph that takes its past as inputs, and returns the extended past as outputs."""

from collections.abc import Mapping
from typing import Any

from .base import RewindPoint, Span


class TensorState:
    """The tensors are never changed in place, and may be on a device. So a snapshot refers to them without a copy."""

    def __init__(self, tensors: Mapping[str, Any], bytes_per_token: int) -> None:
        self.tensors = tensors
        self.length = 0
        self._bytes_per_token = bytes_per_token

    def rewind_point(self) -> RewindPoint:
        return RewindPoint(self.length, self.tensors)

    def rewind(self, rewind_point: RewindPoint) -> None:
        self.length, self.tensors = rewind_point.length, rewind_point.recurrent

    def span_bytes(self, start: int) -> int:
        return self.length * self._bytes_per_token

    def save(self, start: int) -> Span:
        return Span((), self.rewind_point(), self.span_bytes(start))

    def append(self, span: Span) -> None:
        self.rewind(span.end)

    def close(self) -> None:
        self.tensors = {}
