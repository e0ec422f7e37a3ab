"""The index inputs of our decoder graph, which sees the tokens of all sequences as one list.

- "grid" arranges that list for attention, with a row for each `KvCache` slot. "cells" gives each token's place in it.
- "tail" lists the tokens that are still computed after the last attention layer.
- "read" lists the tokens of the tail whose logits and hidden states are wanted.
- "earlier" lists each token's predecessors in a convolution, and "kept" the inputs to remember for the next step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Integers

MASKED = -1e30


@dataclass(frozen=True, slots=True)
class InputShape:
    """The parts of a `StepInput` that determine the index inputs."""

    grid_row: int
    tokens: int
    read: tuple[int, ...]
    parents: tuple[int, ...] | None
    guesses: int = 0
    top_logits_only: bool = False


@dataclass(frozen=True, slots=True)
class StepIndices:
    inputs: dict[str, Integers]
    queries: Integers  # [grid rows]
    depths: Integers  # [grid rows, columns]: each token's distance from the end of its state


def padded_queries(tokens: int) -> int:
    """Round up to an even number, so that a token's result does not depend on how the text is chunked or batched.

    Attention takes its queries in blocks of an even size. A block of one gets another kernel, which rounds differently.
    """
    return tokens + tokens % 2


def step_indices(rows: Sequence[InputShape], grid_rows: int, history: int, tail_reach: int) -> StepIndices:
    """`history` is how many earlier inputs a convolution sees.

    After the last attention layer, a token depends only on the `tail_reach` tokens before it. So the tail starts that
    many tokens before the first one that is read, or that the state may be rewound to.
    """
    columns = padded_queries(max(row.tokens for row in rows))
    grid, depths = np.zeros((2, grid_rows, columns), np.int64)
    queries = np.zeros(grid_rows, np.int64)
    cells: list[int] = []
    tail: list[int] = []
    read: list[int] = []
    tails = []
    for row in rows:
        first = len(cells)
        grid[row.grid_row] = first
        grid[row.grid_row, : row.tokens] = range(first, first + row.tokens)
        depths[row.grid_row, : row.tokens] = _depths(row.parents) if row.parents else range(row.tokens)
        queries[row.grid_row] = padded_queries(row.tokens)
        cells += range(row.grid_row * columns, row.grid_row * columns + row.tokens)
        skipped = 0 if row.parents else max(0, min([*row.read, row.tokens - 1 - row.guesses]) - tail_reach)
        read += [len(tail) + position - skipped for position in row.read]
        tail += range(first + skipped, first + row.tokens)
        tails.append(InputShape(row.grid_row, row.tokens - skipped, (), row.parents, row.guesses))
    lists = {"cells": cells, "tail": tail, "read": read}
    inputs = {"grid": grid} | {name: np.array(values, np.int64) for name, values in lists.items()}
    if history:
        inputs["earlier"], inputs["kept"] = _convolution(rows, history)
        inputs["tail_earlier"], inputs["tail_kept"] = _convolution(tails, history)
    return StepIndices(inputs, queries, depths)


def tree_bias(parents: Sequence[int], past: int, columns: int) -> Floats:
    """Let each token of a tree attend to the past and to its own ancestors."""
    bias = np.zeros((columns, past + columns), np.float32)
    tree = bias[:, past:]
    tree[:] = MASKED
    for index, parent in enumerate(parents):
        if parent >= 0:
            tree[index] = tree[parent]
        tree[index, index] = 0
    return bias[None, None]


def window_bias(bias: Floats, positions: Integers, window_tokens: int, *, is_tree: bool) -> Floats:
    """Add a sliding window to `bias`, which is [..., columns, keys]. `positions` is [..., columns]."""
    key_positions = np.arange(bias.shape[-1])
    if is_tree:  # The last keys are the tree's own, whose positions are not their places in the cache.
        key_positions[-positions.size :] = positions.ravel()
    return np.where(key_positions <= positions[..., None] - window_tokens, np.float32(MASKED), bias)


def _depths(parents: Sequence[int]) -> list[int]:
    depths: list[int] = []
    for parent in parents:
        depths.append(depths[parent] + 1 if parent >= 0 else 0)
    return depths


def _convolution(rows: Sequence[InputShape], history: int) -> tuple[Integers, Integers]:
    """Return "earlier" and "kept". Both index a list of every row's remembered inputs, followed by all new inputs."""
    earlier: list[list[int]] = []
    kept: list[int] = []
    for number, row in enumerate(rows):
        first = len(rows) * history + len(earlier)
        after = {-1: list(range(number * history, (number + 1) * history))}
        for index, parent in enumerate(row.parents or range(-1, row.tokens - 1)):
            earlier.append(after[parent])
            after[index] = [*after[parent][1:], first + index]
        kept += [*after[row.tokens - 1 - row.guesses], *range(first + row.tokens - row.guesses, first + row.tokens)]
    return np.array(earlier, np.int64).T.copy(), np.array(kept, np.int64)
