"""Refuse a schema that demands a huge answer, before any time is spent on compiling or answering it."""

import json
import math
from collections.abc import Mapping

from ..errors import UnsupportedGrammar
from .patterns import shortest_match
from .shapes import Array, Node, Scalar, Shape, Values, reachable

MAX_SHORTEST_ANSWER = 100_000  # In characters. That is about as much as the largest context holds.


def shortest_answer(root: Node) -> int:
    """Return a lower bound on an answer's characters. Raises if any part of the schema demands too many."""
    nodes = [node for node in reachable(root) if node.shapes][::-1]
    lengths: dict[Node, float] = {}
    before = None
    while lengths != before:  # A recursive schema needs several rounds.
        before = dict(lengths)
        for node in nodes:
            lengths[node] = min(_shortest(shape, lengths) for shape in node.shapes)
    for node in nodes:
        for shape in node.shapes:
            check_shortest(_shortest(shape, lengths), f"The schema at {node.path}", _keywords(shape))
    return int(lengths[root])


def check_shortest(characters: float, what: str, keywords: str) -> None:
    if characters > MAX_SHORTEST_ANSWER:
        raise UnsupportedGrammar(
            f"{what} demands an answer of at least {characters:,.0f} characters, and the limit is "
            f"{MAX_SHORTEST_ANSWER:,}. Lower its {keywords}."
        )


def _shortest(shape: Shape, lengths: Mapping[Node, float]) -> float:
    def total(count: int, each: float) -> float:
        return min(count, 10**18) * each if count > 0 else 0

    if isinstance(shape, Values):
        return min((len(json.dumps(value, ensure_ascii=False)) for value in shape.values), default=0)
    if isinstance(shape, Scalar):
        characters = max([shape.keywords.get("minLength", 0), *map(shortest_match, shape.patterns)])
        return total(characters, 1) + 2 if shape.kind == "string" else 1
    # Each item or member is followed by a comma and a space, or else accounts for the two brackets.
    if isinstance(shape, Array):
        first = sum(lengths.get(node, math.inf) + 2 for node in shape.prefix[: shape.min_items])
        return max(2, first + total(shape.min_items - len(shape.prefix), lengths.get(shape.items, math.inf) + 2))
    named = sum(len(key) + lengths.get(shape.properties[key], math.inf) + 6 for key in shape.required)
    return max(2, named + total(shape.min_members - len(shape.required), len('"": 0, ')))


def _keywords(shape: Shape) -> str:
    if isinstance(shape, Scalar):
        return "minLength, or the repeat counts in its pattern"
    return "minItems" if isinstance(shape, Array) else "minProperties, or the minimums inside it"
