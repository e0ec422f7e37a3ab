"""The output layer. It is a fifth of the bytes that a step reads, yet only its few best rows matter to free text."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ..arrays import Floats
from .graph import Graph, Value
from .int4 import rounded_to_nearest
from .quantize import INT8_STEP, Int8Weight, int8_product, levels_of, rotated, rotated_weight

SHORTLIST = 128


def exact_and_skimmed(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    """The int8 head for the rows that `exact` lists, and the quick one for those that `skimmed` lists."""
    x, weight = rotated(graph, x, weights[0].shape[1]), Int8Weight.of(weights[0])
    exact, skimmed = (graph.rows(x, graph.input(name, np.int64, f"{name}_rows")) for name in ("exact", "skimmed"))
    return [int8_product(graph, *levels_of(graph, exact), weight), _top_logits_only(graph, skimmed, weights[0], weight)]


def skimmed_only(graph: Graph, x: Value, weights: Sequence[Floats]) -> list[Value]:
    return [_top_logits_only(graph, rotated(graph, x, weights[0].shape[1]), weights[0], Int8Weight.of(weights[0]))]


def _top_logits_only(graph: Graph, x: Value, original: Floats, weight: Int8Weight) -> Value:
    """Rank all tokens at 4 bits, then give the best of them the int8 head's own values, to the last bit."""
    mean = original.mean(axis=0, keepdims=True)  # Rows have much in common, which need not be rounded.
    slices = (rotated_weight(original[start : start + 256] - mean) for start in range(0, len(original), 256))
    shared = graph.op("ReduceSum", graph.mul(x, graph.constant(rotated_weight(mean))), graph.integers([1]))
    rough = graph.add(rounded_to_nearest(slices).product(graph, x), shared)
    _, best = graph.node("TopK", [rough, graph.integers([min(SHORTLIST, len(original))])], [None, None], sorted=0)
    levels, peak = levels_of(graph, x)
    levels = graph.op("Sub", graph.op("Cast", levels, to=TensorProto.FLOAT), graph.constant(np.array(128, np.float32)))
    rows = graph.op("Cast", graph.rows(graph.constant(weight.levels), best), to=TensorProto.FLOAT)
    last = graph.integers([2])
    sums = graph.op("Squeeze", graph.op("MatMul", rows, graph.op("Unsqueeze", levels, last)), last)  # Whole, so exact.
    scales = graph.rows(graph.constant(weight.scales * INT8_STEP), best)
    return graph.op("ScatterElements", rough, best, graph.mul(graph.mul(sums, scales), peak), axis=1)
