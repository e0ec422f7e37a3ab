"""Linear layers in 16 or 32 bits or in 8-bit blocks, and the balancing of a layer's input channels."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from ..arrays import Floats
from .graph import Graph, Value

# Applies each [outputs, inputs] weight to x [tokens, inputs]. It takes several, so that x is quantised only once.
Linear = Callable[[Graph, Value, Sequence[Floats]], list[Value]]

BLOCK_WIDTH = 32
FP32_ACTIVATIONS, INT8_ACTIVATIONS = 1, 4  # MatMulNBits calls these its accuracy levels.
TINY = 1e-30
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
