"""Linear layers with one 8-bit product, which has a scale for each token and one for each output.

Input and weight are first rotated in blocks. That does not change the product, but spreads outliers over a block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfm_tasks.background import forks_postponed

from ..arrays import Floats
from .graph import Graph, Value
from .quantize import TINY
from .rotation import ROTATION_WIDTH, rotated, rotated_weight

INT8_STEP = np.float32(1 / 127)
# Without VNNI, x86 adds two neighbouring products in 16 bits. If each pair of rounded weights adds up to at most 128,
# activations of up to 255 cannot saturate that sum, so every CPU computes the same result.
MAX_PAIR_SUM = 128
QUICK_ROTATION_WIDTH = 32  # Half the usual width takes half the time.
SLICE_ROWS = 256  # This many rows of a weight fit the CPU's cache.
BATCH_COLUMNS = 32
DAMPING = 0.5  # The weight of the rounding errors on inputs that are unlike the samples.


def rotated_int8(graph: Graph, x: Value, weights: Sequence[Floats], samples: Floats | None = None) -> list[Value]:
    """If `samples` has typical rows of `x`, the weights are rounded so that their errors cancel out on such rows."""
    levels, peak = quantize_tokens(graph, rotated(graph, x, weights[0].shape[1]))
    feedback = None if samples is None else ErrorFeedback(rotated_weight(samples))
    return [Int8Weight.of(weight, feedback=feedback).product(graph, levels, peak) for weight in weights]


def quick_int8(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """Rotate narrower blocks, and go over `x` fewer times. That takes more nodes, so it suits only long inputs."""
    width = weights[0].shape[1]
    x, axis = rotated(graph, x, width, QUICK_ROTATION_WIDTH), graph.integers([1])
    peak = graph.op("Max", graph.op("ReduceMax", x, axis), graph.op("Neg", graph.op("ReduceMin", x, axis)))
    step, zero_point = _step_and_zero_point(graph)
    steps, zero_points = graph.mul(peak, step), graph.op("Expand", zero_point, graph.op("Shape", peak))
    # Each token is given as one block. With a scale per row instead, the runtime would use only one thread.
    levels = graph.op("QuantizeLinear", x, steps, zero_points, axis=1, block_size=width + QUICK_ROTATION_WIDTH)
    return [Int8Weight.of(weight, QUICK_ROTATION_WIDTH).product(graph, levels, peak) for weight in weights]


def quantize_tokens(graph: Graph, x: Value) -> tuple[Value, Value]:
    """Return each token's 8-bit levels and its largest magnitude. A token of zeros gets arbitrary levels, and 0."""
    peak = graph.op("ReduceMax", graph.op("Abs", x), graph.integers([1]))
    return graph.op("QuantizeLinear", graph.op("Div", x, peak), *_step_and_zero_point(graph)), peak


def _step_and_zero_point(graph: Graph) -> tuple[Value, Value]:
    return graph.constant(np.array(INT8_STEP)), graph.constant(np.array(128, np.uint8))


class ErrorFeedback:
    """Rounds a few columns of a weight at a time, after shifting them to cancel the errors of the earlier columns.

    This is GPTQ, worked out in the space of the samples. With a few hundred samples, that is many times quicker than
    `gptq.py`, which needs the covariance of thousands of channels.
    """

    @forks_postponed()
    def __init__(self, samples: Floats) -> None:
        self._samples = samples / (np.linalg.norm(samples, axis=1, keepdims=True) + np.float32(TINY))
        count, width = samples.shape
        # Going backwards, this is the inverse of the damped Gram matrix of the columns that are still to be rounded.
        inverse = np.eye(count) * (width / (DAMPING * count))
        self._gains: dict[int, Floats] = {}
        for start in reversed(range(0, width, BATCH_COLUMNS)):
            columns = self._samples[:, start : start + BATCH_COLUMNS].astype(np.float64)
            solved = inverse @ columns
            gain = solved @ np.linalg.inv(np.eye(BATCH_COLUMNS) + columns.T @ solved)
            inverse -= gain @ solved.T
            self._gains[start] = gain.astype(np.float32)

    @forks_postponed()
    def round(self, rows: Floats) -> Floats:
        levels = np.empty_like(rows)
        errors = np.zeros((len(rows), len(self._samples)), np.float32)  # Each output's error so far, on each sample.
        for start, gain in reversed(self._gains.items()):
            batch = slice(start, start + BATCH_COLUMNS)
            levels[:, batch] = rounded = _bounded(np.rint(rows[:, batch] - errors @ gain))
            errors += (rounded - rows[:, batch]) @ self._samples[:, batch].T
        return levels


def _bounded(levels: Floats) -> Floats:
    levels = np.clip(levels, -127, 127)
    sums = levels[:, 0::2] + levels[:, 1::2]
    levels[:, 0::2] -= sums - np.clip(sums, -MAX_PAIR_SUM, MAX_PAIR_SUM)
    return levels


@dataclass(frozen=True, slots=True)
class Int8Weight:
    levels: NDArray[np.int8]  # [outputs, rotated inputs], stored by columns
    scales: Floats

    @classmethod
    def of(cls, weight: Floats, block: int = ROTATION_WIDTH, feedback: ErrorFeedback | None = None) -> "Int8Weight":
        outputs, width = weight.shape
        levels = np.empty((outputs, width + -width % block), np.int8, order="F")
        scales = np.empty(outputs, np.float32)
        for start in range(0, outputs, SLICE_ROWS):
            rows = rotated_weight(weight[start : start + SLICE_ROWS], block)
            pair_peak = np.abs(rows[:, 0::2] + rows[:, 1::2]).max(axis=1)  # Rounding can add 1 to a pair's sum.
            scale = np.maximum(np.abs(rows).max(axis=1) / 127, pair_peak / (MAX_PAIR_SUM - 1)) + np.float32(TINY)
            rounded = (feedback.round if feedback else np.rint)(rows / scale[:, None])
            levels[start : start + SLICE_ROWS] = rounded.astype(np.int8)
            scales[start : start + SLICE_ROWS] = scale
        return cls(levels, scales)

    def product(self, graph: Graph, levels: Value, peak: Value) -> Value:
        step, zero_point = _step_and_zero_point(graph)
        inputs = (levels, graph.constant(self.levels.T), step, graph.constant(self.scales), zero_point)
        return graph.mul(graph.op("com.microsoft:MatMulIntegerToFloat", *inputs), peak)
