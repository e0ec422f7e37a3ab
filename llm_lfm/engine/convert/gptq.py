"""GPTQ: round a weight to 4 bits one column at a time, and adjust the remaining columns to cancel each error."""

from collections.abc import Sequence

import numpy as np

from lfm_tasks.background import forks_postponed

from ..arrays import Floats
from .graph import Graph, Value
from .int4 import ZERO_POINT, Int4Weight, block_scales, block_width
from .rotation import rotated, rotated_weight

DAMPING = 0.01
BATCH_COLUMNS = 32


def compensated_int4(graph: Graph, x: Value, weights: Sequence[Floats], covariance: Floats) -> list[Value]:
    """Add 4-bit linear layers on `x`. `covariance` is that of its channels on the calibration data."""
    joined = round_with_compensation(
        rotated_weight(np.concatenate(weights)), rotated_weight(rotated_weight(covariance).T)
    )
    x = rotated(graph, x, weights[0].shape[1])
    cuts = np.cumsum([len(weight) for weight in weights])[:-1]
    pieces = zip(np.split(joined.levels, cuts), np.split(joined.scales, cuts), strict=True)
    return [Int4Weight(levels, scales).product(graph, x) for levels, scales in pieces]


@forks_postponed()
def round_with_compensation(weight: Floats, covariance: Floats) -> Int4Weight:
    outputs, width = weight.shape
    block = block_width(width)
    scales = block_scales(weight.reshape(outputs, -1, block))
    order = np.argsort(-np.diag(covariance))  # The largest inputs go first, when most columns are left to compensate.
    columns = np.ascontiguousarray(weight.T[order])
    steps = np.ascontiguousarray(scales.T)
    feedback = _error_feedback(covariance[np.ix_(order, order)])
    errors, levels = np.empty_like(columns), np.empty((width, outputs), np.uint8)
    for start in range(0, width, BATCH_COLUMNS):
        stop = start + BATCH_COLUMNS
        targets = columns[start:stop] + feedback[start:stop, :start] @ errors[:start]
        for column, target in enumerate(targets, start):
            target += feedback[column, start:column] @ errors[start:column]
            step = steps[order[column] // block]
            rounded = np.clip(np.rint(target / step), -ZERO_POINT, ZERO_POINT - 1)
            errors[column] = columns[column] - rounded * step
            levels[order[column]] = rounded + ZERO_POINT
    return Int4Weight(np.ascontiguousarray(levels.T).reshape(outputs, -1, block), scales)


def _error_feedback(covariance: Floats) -> Floats:
    """Return how far each column moves per unit of each earlier column's error. It needs no matrix inverse."""
    damped = covariance.astype(np.float64)
    damped[np.diag_indices_from(damped)] += DAMPING * np.diag(damped).mean() + 1e-20
    upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / np.diag(upper)).T, np.float32)
