"""Attention from ordinary operators, for one sequence, which every provider can run. `PortableDecoder` feeds it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .decoder_graph import DecoderGraph
from .graph import Value
from .layers import Layers


class PortableGraph(DecoderGraph):
    is_portable = True

    def _declare_attention(self) -> None:
        self._graph.input("bias", np.float32, "tokens", "total")
        for name in ("cosines", "sines"):
            self._graph.input(name, np.float32, "tokens", self.head_size)

    def _mix(self, packed: Value, numbers: tuple[int, int]) -> Value:
        graph, shared, size = self._graph, self.key_value_heads, self.head_size
        heads = graph.op("Transpose", graph.reshape(packed, -1, self.heads + 2 * shared, size), perm=[1, 0, 2])
        turned, values = graph.split(heads, self.heads + shared, shared, axis=0)  # [heads, tokens, head size]
        partners = graph.op("Gather", turned, graph.integers(np.roll(np.arange(size), size // 2).tolist()), axis=2)
        turned = graph.add(graph.mul(turned, "cosines"), graph.mul(partners, "sines"))
        queries, keys = graph.split(turned, self.heads, shared, axis=0)
        presents = []
        for number, fresh in zip(numbers, (keys, values), strict=True):
            past = graph.input(f"past.{number}", np.float32, shared, "past", size)
            presents += graph.node("Concat", [past, fresh], [f"present.{number}"], axis=1)
            graph.output(presents[-1], presents[-1], shared, "total", size)
        keys, values = (graph.op("Unsqueeze", present, graph.integers([1])) for present in presents)
        queries = graph.mul(queries, graph.constant(np.array(size**-0.5, np.float32)))
        queries = graph.reshape(queries, shared, self.heads // shared, -1, size)
        scores = graph.add(graph.op("MatMul", queries, graph.op("Transpose", keys, perm=[0, 1, 3, 2])), "bias")
        mixed = graph.op("MatMul", graph.op("Softmax", scores, axis=-1), values)
        mixed = graph.reshape(graph.op("Transpose", mixed, perm=[2, 0, 1, 3]), -1, self.heads * size)
        return graph.rows(mixed, "tail") if self._in_tail else mixed


def decoder_graph(
    layers: Layers, config: Mapping[str, Any], attention_layers: int, default_theta: float
) -> DecoderGraph:
    """Start the kind of decoder graph that the options ask for."""
    return (PortableGraph if layers.options.is_portable else DecoderGraph)(
        layers, config, attention_layers, default_theta
    )
