"""The output layer. It is a fifth of the bytes that a step reads, but free text needs only its few best logits."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ..arrays import Floats
from .graph import Graph, Value
from .int4 import rounded_to_nearest
from .int8 import INT8_STEP, Int8Weight, quantize_tokens
from .rotation import rotated, rotated_weight

SHORTLIST = 128


def int8_and_int4_heads(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """Add both output layers. The input "exact" lists the rows for the 8-bit one, and "skimmed" for the 4-bit one."""
    x, int8 = rotated(graph, x, weights[0].shape[1]), Int8Weight.of(weights[0])
    exact, skimmed = (graph.rows(x, graph.input(name, np.int64, f"{name}_rows")) for name in ("exact", "skimmed"))
    return [int8.product(graph, *quantize_tokens(graph, exact)), _rank_and_rescore(graph, skimmed, weights[0], int8)]


def int4_head(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    return [_rank_and_rescore(graph, rotated(graph, x, weights[0].shape[1]), weights[0], Int8Weight.of(weights[0]))]


def _rank_and_rescore(graph: Graph, x: Value, weight: Floats, int8: Int8Weight) -> Value:
    """Compute all logits at 4 bits, then replace the best with the 8-bit layer's values, equal to the last bit."""
    mean = weight.mean(axis=0, keepdims=True)  # The rows have a large part in common, which is kept unrounded.
    slices = (rotated_weight(weight[start : start + 256] - mean) for start in range(0, len(weight), 256))
    shared = graph.op("ReduceSum", graph.mul(x, graph.constant(rotated_weight(mean))), graph.integers([1]))
    rough = graph.add(rounded_to_nearest(slices).product(graph, x), shared)
    _, best = graph.node("TopK", [rough, graph.integers([min(SHORTLIST, len(weight))])], [None, None], sorted=0)
    levels, peak = quantize_tokens(graph, x)
    levels = graph.op("Sub", graph.op("Cast", levels, to=TensorProto.FLOAT), graph.constant(np.array(128, np.float32)))
    rows = graph.op("Cast", graph.rows(graph.constant(int8.levels), best), to=TensorProto.FLOAT)
    last = graph.integers([2])
    # Both operands hold small integers, so this float product is exact.
    sums = graph.op("Squeeze", graph.op("MatMul", rows, graph.op("Unsqueeze", levels, last)), last)
    scales = graph.rows(graph.constant(int8.scales * INT8_STEP), best)
    return graph.op("ScatterElements", rough, best, graph.mul(graph.mul(sums, scales), peak), axis=1)
