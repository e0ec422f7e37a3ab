"""Rotate blocks of channels with a Hadamard matrix: an input's at run time, and a weight's at conversion."""

from functools import cache

import numpy as np

from lfm_tasks.background import forks_postponed

from ..arrays import Floats
from .graph import Graph, Value

ROTATION_WIDTH = 64


def rotated(graph: Graph, x: Value, width: int, block: int = ROTATION_WIDTH) -> Value:
    """The channels are first padded to a whole number of blocks."""
    if padding := -width % block:
        x = graph.op("Pad", x, graph.integers([0, 0, 0, padding]))
    x = graph.op("MatMul", graph.reshape(x, -1, block), graph.constant(hadamard(block)))
    return graph.reshape(x, -1, width + padding)


@forks_postponed()
def rotated_weight(weight: Floats, block: int = ROTATION_WIDTH) -> Floats:
    rows = np.pad(weight, ((0, 0), (0, -weight.shape[1] % block)))
    return (rows.reshape(-1, block) @ hadamard(block)).reshape(len(rows), -1)


@cache
def hadamard(size: int) -> Floats:
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / np.sqrt(size), np.float32)
