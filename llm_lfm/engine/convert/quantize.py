"""Linear layers in 8, 16 or 32 bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from lfm_tasks.background import forks_postponed

from ..arrays import Floats
from .graph import Graph, Value

# Applies each [outputs, inputs] weight to x [tokens, inputs]. It takes several, so that x is quantised only once.
Linear = Callable[[Graph, Value, Sequence[Floats]], list[Value]]

ROTATION_WIDTH = 64
BLOCK_WIDTH = 32
FP32_ACTIVATIONS, INT8_ACTIVATIONS = 1, 4  # MatMulNBits calls these its accuracy levels.
TINY = 1e-30
INT8_STEP = np.float32(1 / 127)
# Without VNNI, x86 adds two neighbouring products in 16 bits. If each pair of rounded weights adds up to at most 128,
# activations of up to 255 cannot saturate that sum, so every CPU computes the same result.
MAX_PAIR_SUM = 127  # This applies before rounding, which can add 1.
MAX_DIVISOR = 2**16
MIN_RMS_SHARE = 0.5  # No RMS counts as less than this share of the median, since other inputs differ from the probe.


def full_precision(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    return [graph.op("MatMul", x, graph.constant(weight.T)) for weight in weights]


@np.errstate(over="ignore")  # The drift check reports a weight that is too large.
def half_precision(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """Only the products use 16 bits. Sums and norms stay in 32, because these models' outliers could overflow 16."""
    x = graph.op("Cast", x, to=TensorProto.FLOAT16)
    products = (graph.op("MatMul", x, graph.constant(weight.T.astype(np.float16))) for weight in weights)
    return [graph.op("Cast", product, to=TensorProto.FLOAT) for product in products]


def rotated_int8(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """Multiply in int8, with one scale per token and one per output.

    Input and weight are first rotated in blocks. That does not change the product, but spreads outliers over a block.
    """
    levels, peak = quantize_tokens(graph, rotated(graph, x, weights[0].shape[1]))
    return [Int8Weight.of(weight).product(graph, levels, peak) for weight in weights]


def rotated(graph: Graph, x: Value, width: int) -> Value:
    """Multiply each block of channels by a Hadamard matrix, after padding to a whole number of blocks."""
    if padding := -width % ROTATION_WIDTH:
        x = graph.op("Pad", x, graph.integers([0, 0, 0, padding]))
    x = graph.op("MatMul", graph.reshape(x, -1, ROTATION_WIDTH), graph.constant(hadamard()))
    return graph.reshape(x, -1, width + padding)


@forks_postponed()
def rotated_weight(weight: Floats) -> Floats:
    rows = np.pad(weight, ((0, 0), (0, -weight.shape[1] % ROTATION_WIDTH)))
    return (rows.reshape(-1, ROTATION_WIDTH) @ hadamard()).reshape(len(rows), -1)


def quantize_tokens(graph: Graph, x: Value) -> tuple[Value, Value]:
    """Return each token's 8-bit levels and its largest magnitude. A token of zeros gets arbitrary levels, and 0."""
    peak = graph.op("ReduceMax", graph.op("Abs", x), graph.integers([1]))
    return graph.op("QuantizeLinear", graph.op("Div", x, peak), *_scale_and_zero_point(graph)), peak


def _scale_and_zero_point(graph: Graph) -> tuple[Value, Value]:
    return graph.constant(np.array(INT8_STEP)), graph.constant(np.array(128, np.uint8))


def blockwise_int8(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """Use a scale for every 32 values, so that an outlier harms only its own block. This is slower on long inputs."""
    return _blockwise_products(graph, x, weights, INT8_ACTIVATIONS)


def weights_only_int8(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """Store the weights as `blockwise_int8` does, but multiply in fp32, so that the input is never rounded."""
    return _blockwise_products(graph, x, weights, FP32_ACTIVATIONS)


def _blockwise_products(graph: Graph, x: Value, weights: Sequence[Floats], accuracy_level: int) -> list[Value]:
    results = []
    for weight in weights:
        outputs, width = weight.shape
        blocks = np.pad(weight, ((0, 0), (0, -width % BLOCK_WIDTH))).reshape(outputs, -1, BLOCK_WIDTH)
        scales = np.abs(blocks).max(axis=2) / 127 + np.float32(TINY)
        quantised = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        inputs = (x, graph.constant(quantised), graph.constant(scales))
        sizes = {"K": width, "N": outputs, "bits": 8, "block_size": BLOCK_WIDTH}
        results.append(graph.op("com.microsoft:MatMulNBits", *inputs, accuracy_level=accuracy_level, **sizes))
    return results


def balancing_divisors(channel_rms: Floats, weight: Floats) -> Floats:
    """Return factors that divide the input's channels and multiply the weight's, so that neither keeps its outliers.

    Rounding errors grow with the product of the two norms, and these factors minimise that product.
    """
    weight_norms = np.sqrt(np.einsum("oi,oi->i", weight, weight))
    channel_rms = np.maximum(channel_rms, MIN_RMS_SHARE * np.median(channel_rms) + TINY)
    divisors = np.sqrt(channel_rms.astype(np.float64) / (weight_norms + TINY))
    return np.asarray(np.clip(divisors / np.median(divisors), 1 / MAX_DIVISOR, MAX_DIVISOR), np.float32)


@cache
def hadamard() -> Floats:
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < ROTATION_WIDTH:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / np.sqrt(ROTATION_WIDTH), np.float32)


@dataclass(frozen=True, slots=True)
class Int8Weight:
    levels: NDArray[np.int8]  # [outputs, rotated inputs], stored by columns
    scales: Floats

    @classmethod
    def of(cls, weight: Floats) -> "Int8Weight":
        outputs, width = weight.shape
        levels = np.empty((outputs, width + -width % ROTATION_WIDTH), np.int8, order="F")
        scales = np.empty(outputs, np.float32)
        for start in range(0, outputs, 256):  # Slices of this size fit the CPU's cache.
            rows = rotated_weight(weight[start : start + 256])
            pair_peak = np.abs(rows[:, 0::2] + rows[:, 1::2]).max(axis=1)
            scale = np.maximum(np.abs(rows).max(axis=1) / 127, pair_peak / MAX_PAIR_SUM) + np.float32(TINY)
            levels[start : start + 256] = np.rint(rows / scale[:, None]).astype(np.int8)
            scales[start : start + 256] = scale
        return cls(levels, scales)

    def product(self, graph: Graph, levels: Value, peak: Value) -> Value:
        scale, zero_point = _scale_and_zero_point(graph)
        inputs = (levels, graph.constant(self.levels.T), scale, graph.constant(self.scales), zero_point)
        return graph.mul(graph.op("com.microsoft:MatMulIntegerToFloat", *inputs), peak)
