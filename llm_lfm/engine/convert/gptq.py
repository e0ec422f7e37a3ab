"""Round to 4 bits one column at a time, and let the columns still to come make up for each error (GPTQ)."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from .graph import Graph, Value
from .int4 import MIDDLE, Int4Weight, block_width, scales_of
from .quantize import rotated, rotated_weight

DAMPING = 0.01
BATCH_COLUMNS = 32


def compensated_int4(graph: Graph, x: Value, weights: Sequence[Floats], covariance: Floats) -> list[Value]:
    """`covariance` is that of the input's channels on the calibration data."""
    whole = _rounded(rotated_weight(np.concatenate(weights)), rotated_weight(rotated_weight(covariance).T))
    x, cuts = rotated(graph, x, weights[0].shape[1]), np.cumsum([len(weight) for weight in weights])[:-1]
    pieces = zip(np.split(whole.levels, cuts), np.split(whole.scales, cuts), strict=True)
    return [Int4Weight(levels, scales).product(graph, x) for levels, scales in pieces]


def _rounded(weight: Floats, covariance: Floats) -> Int4Weight:
    outputs, width = weight.shape
    block = block_width(width)
    scales = scales_of(weight.reshape(outputs, -1, block))
    order = np.argsort(-np.diag(covariance))  # The loudest inputs go first, while most others can still help.
    columns, steps = np.ascontiguousarray(weight.T[order]), np.ascontiguousarray(scales.T)
    pull = _pull(covariance[np.ix_(order, order)])
    errors, levels = np.empty_like(columns), np.empty((width, outputs), np.uint8)
    for start in range(0, width, BATCH_COLUMNS):
        stop = start + BATCH_COLUMNS
        targets = columns[start:stop] + pull[start:stop, :start] @ errors[:start]
        for column, target in enumerate(targets, start):
            target += pull[column, start:column] @ errors[start:column]
            step = steps[order[column] // block]
            rounded = np.clip(np.rint(target / step), -MIDDLE, MIDDLE - 1)
            errors[column] = columns[column] - rounded * step
            levels[order[column]] = rounded + MIDDLE
    return Int4Weight(np.ascontiguousarray(levels.T).reshape(outputs, -1, block), scales)


def _pull(covariance: Floats) -> Floats:
    """How far each column should move for each earlier column's error. It needs a factoring, but no inverse."""
    damped = covariance.astype(np.float64)
    damped[np.diag_indices_from(damped)] += DAMPING * np.diag(damped).mean() + 1e-20
    upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / np.diag(upper)).T, np.float32)
