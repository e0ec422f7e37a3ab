"""The ways to store and run a linear layer, from the fastest to the most exact."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ..arrays import Floats
from .graph import Graph, Value

# Applies each [outputs, inputs] weight to x [tokens, inputs]. Layers that share an input share its preparation.
Scheme = Callable[[Graph, Value, Sequence[Floats]], list[Value]]

ROTATION_WIDTH = 64
BLOCK_WIDTH = 32
TINY = 1e-30
# Without VNNI, x86 adds two neighbouring products in 16 bits. While each pair of weights adds up to at most 128
# after rounding, activations of up to 255 cannot saturate that sum, and every CPU computes the same result.
MAX_PAIR_SUM = 127
MAX_DIVISOR = 2**16
QUIET_SHARE = 0.5  # Of the median. A channel that was quieter in one short probe may still speak up later.


def full_precision(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    return [graph.op("MatMul", x, graph.constant(weight.T)) for weight in weights]


def rotated_int8(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """One int8 product, with a scale per token and per output.

    Both sides are first rotated in blocks. That leaves the product as it is, but spreads each outlier over its block.
    """
    width = weights[0].shape[1]
    padding = -width % ROTATION_WIDTH
    if padding:
        x = graph.op("Pad", x, graph.integers([0, 0, 0, padding]))
    x = graph.op("MatMul", graph.reshape(x, -1, ROTATION_WIDTH), graph.constant(hadamard()))
    x = graph.reshape(x, -1, width + padding)
    peak = graph.op("ReduceMax", graph.op("Abs", x), graph.integers([1]))
    peak = graph.add(peak, graph.constant(np.array(TINY, np.float32)))
    step, middle = graph.constant(np.array(1 / 127, np.float32)), graph.constant(np.array(128, np.uint8))
    levels = graph.op("QuantizeLinear", graph.op("Div", x, peak), step, middle)
    results = []
    for weight in weights:
        quantised, scales = _rotate_and_round(weight, padding)
        inputs = (levels, graph.constant(quantised), step, graph.constant(scales), middle)
        results.append(graph.mul(graph.op("com.microsoft:MatMulIntegerToFloat", *inputs), peak))
    return results


def blockwise_int8(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """A scale for every 32 weights and activations, so an outlier harms only its own block. Slower on long inputs."""
    results = []
    for weight in weights:
        outputs, width = weight.shape
        blocks = np.pad(weight, ((0, 0), (0, -width % BLOCK_WIDTH))).reshape(outputs, -1, BLOCK_WIDTH)
        scales = np.abs(blocks).max(axis=2) / 127 + np.float32(TINY)
        quantised = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        inputs = (x, graph.constant(quantised), graph.constant(scales))
        sizes = {"K": width, "N": outputs, "bits": 8, "block_size": BLOCK_WIDTH}
        results.append(graph.op("com.microsoft:MatMulNBits", *inputs, accuracy_level=4, **sizes))
    return results


SCHEMES: dict[str, Scheme] = {"int8": rotated_int8, "int8-blocks": blockwise_int8, "fp32": full_precision}


def balancing_divisors(loudness: Floats, weight: Floats) -> Floats:
    """Divide the input's channels by these and multiply the weight's, and neither side has outliers left to round.

    Rounding errors grow with the product of both sides' norms, and these divisors make that product smallest.
    """
    strength = np.sqrt(np.einsum("oi,oi->i", weight, weight))
    loudness = np.maximum(loudness, QUIET_SHARE * np.median(loudness) + TINY)
    divisors = np.sqrt(loudness.astype(np.float64) / (strength + TINY))
    return np.asarray(np.clip(divisors / np.median(divisors), 1 / MAX_DIVISOR, MAX_DIVISOR), np.float32)


@cache
def hadamard() -> Floats:
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < ROTATION_WIDTH:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / np.sqrt(ROTATION_WIDTH), np.float32)


def _rotate_and_round(weight: Floats, padding: int) -> tuple[np.typing.NDArray[np.int8], Floats]:
    outputs, width = weight.shape
    quantised = np.empty((width + padding, outputs), np.int8)
    scales = np.empty(outputs, np.float32)
    for start in range(0, outputs, 256):  # In slices that fit the CPU's cache.
        rows = np.pad(weight[start : start + 256], ((0, 0), (0, padding)))
        rows = (rows.reshape(-1, ROTATION_WIDTH) @ hadamard()).reshape(len(rows), -1)
        pair_peak = np.abs(rows[:, 0::2] + rows[:, 1::2]).max(axis=1)
        scale = np.maximum(np.abs(rows).max(axis=1) / 127, pair_peak / MAX_PAIR_SUM) + np.float32(TINY)
        quantised[:, start : start + 256] = np.rint(rows / scale[:, None]).astype(np.int8).T
        scales[start : start + 256] = scale
    return quantised, scales
