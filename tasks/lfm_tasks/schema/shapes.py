"""A schema reduced to nodes that each offer a choice of shapes, with no references, conditions or intersections.

Shapes follow the schema as closely as they can, but may allow more. So every answer is also validated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .patterns import search


@dataclass(eq=False, slots=True)
class Node:
    """A place in the answer, which takes a value of any of `shapes`. If there are no shapes, no value fits there."""

    path: str
    accepts: Callable[[Any], bool]
    shapes: list[Shape] = field(default_factory=list)
    description: str = ""
    keywords: str = ""  # If no value fits, these are the schema's keywords here, for the error message.


@dataclass(eq=False, slots=True)
class Values:
    """One of a closed list: an enum, a constant, a boolean or null."""

    values: list[Any]


@dataclass(eq=False, slots=True)
class Scalar:
    """A string, number or integer, with its JSON Schema keywords."""

    kind: str
    keywords: dict[str, Any] = field(default_factory=dict)
    patterns: dict[str, str] = field(default_factory=dict)  # Each pattern, with its path in the schema.


@dataclass(eq=False, slots=True)
class Array:
    prefix: list[Node]
    items: Node
    min_items: int
    max_items: int | None
    unique: bool

    def item(self, index: int) -> Node:
        return self.prefix[index] if index < len(self.prefix) else self.items


@dataclass(eq=False, slots=True)
class Object:
    """Named members, in order. It also takes keys that match `patterns`, and any key if `other` is set."""

    properties: dict[str, Node]
    required: set[str]
    patterns: dict[str, Node]
    other: Node | None
    min_members: int = 0
    max_members: int | None = None

    def member(self, key: str) -> Node | None:
        if key in self.properties:
            return self.properties[key]
        return next((node for pattern, node in self.patterns.items() if search(pattern, key)), self.other)


Shape = Values | Scalar | Array | Object


def children(shape: Shape) -> list[Node]:
    if isinstance(shape, Array):
        return [*shape.prefix, shape.items]
    if isinstance(shape, Object):
        return [*shape.properties.values(), *shape.patterns.values(), *filter(None, [shape.other])]
    return []


def reachable(root: Node) -> Iterator[Node]:
    seen, waiting = {root}, [root]
    for node in waiting:
        yield node
        for shape in node.shapes:
            fresh = [child for child in dict.fromkeys(children(shape)) if child not in seen]
            seen.update(fresh)
            waiting.extend(fresh)


def shapes_besides_null(node: Node) -> list[Shape]:
    return [shape for shape in node.shapes if not (isinstance(shape, Values) and shape.values == [None])]


def listed_values(node: Node, most: int = 0) -> list[Any] | None:
    """Return all the node's values, or None if they cannot be listed. `most` is the longest integer range to list."""
    values: list[Any] = []
    for shape in node.shapes:
        if isinstance(shape, Values):
            values += shape.values
            continue
        if not isinstance(shape, Scalar) or shape.kind != "integer":
            return None
        low, high = shape.keywords.get("minimum"), shape.keywords.get("maximum")
        if low is None or high is None or high - low >= most:
            return None
        values += filter(node.accepts, range(low, high + 1))
    return values
