"""A decoder graph for one sequence, with attention that every device can run. `PortableDecoder` runs it."""

import numpy as np

from ..families.base import Config
from ..graphs.decoder.files import SLIDING_PREFIX
from .decoder_graph import DecoderGraph, SlidingWindow
from .graph import Value
from .layers import Layers


class PortableGraph(DecoderGraph):
    is_portable = True

    def _declare_attention(self) -> None:
        for prefix in ("", SLIDING_PREFIX) if self._window_tokens else ("",):
            self._graph.input(f"{prefix}bias", np.float32, "tokens", "total")
            for name in ("cosines", "sines"):
                self._graph.input(prefix + name, np.float32, "tokens", self.head_size)

    def _attention(self, qkv: Value, numbers: tuple[int, int], prefix: str) -> Value:
        graph, kv_heads, size = self._graph, self.key_value_heads, self.head_size
        heads = graph.op("Transpose", graph.reshape(qkv, -1, self.heads + 2 * kv_heads, size), perm=[1, 0, 2])
        qk, values = graph.split(heads, self.heads + kv_heads, kv_heads, axis=0)  # [heads, tokens, head size]
        swapped = graph.op("Gather", qk, graph.integers(np.roll(np.arange(size), size // 2).tolist()), axis=2)
        qk = graph.add(graph.mul(qk, f"{prefix}cosines"), graph.mul(swapped, f"{prefix}sines"))  # The rotary embedding.
        queries, keys = graph.split(qk, self.heads, kv_heads, axis=0)
        presents = []
        for number, new in zip(numbers, (keys, values), strict=True):
            past = graph.input(f"past.{number}", np.float32, kv_heads, "past", size)
            presents += graph.node("Concat", [past, new], [f"present.{number}"], axis=1)
            graph.output(presents[-1], presents[-1], kv_heads, "total", size)
        keys, values = (graph.op("Unsqueeze", present, graph.integers([1])) for present in presents)
        queries = graph.mul(queries, graph.constant(np.array(size**-0.5, np.float32)))
        queries = graph.reshape(queries, kv_heads, self.heads // kv_heads, -1, size)
        scores = graph.op("MatMul", queries, graph.op("Transpose", keys, perm=[0, 1, 3, 2]))
        attended = graph.op("MatMul", graph.op("Softmax", graph.add(scores, f"{prefix}bias"), axis=-1), values)
        attended = graph.reshape(graph.op("Transpose", attended, perm=[2, 0, 1, 3]), -1, self.heads * size)
        return self.attended_rows(attended)


def decoder_graph(
    layers: Layers, config: Config, attention_layers: int, default_theta: float, window: SlidingWindow | None = None
) -> DecoderGraph:
    """Start the kind of decoder graph that the options ask for."""
    kind = PortableGraph if layers.options.is_portable else DecoderGraph
    return kind(layers, config, attention_layers, default_theta, window)
