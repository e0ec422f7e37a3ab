"""The decoder graph's inputs, state and outputs. graphs/decoder/indices.py explains the index inputs."""

import json
from dataclasses import asdict

import numpy as np

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Config
from ..graphs.decoder.files import DECODER_CONFIG_FILE, EMBEDDINGS_FILE, DecoderConfig
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled


class DecoderGraph:
    """Values are [tokens, width]. After the last attention layer, only the tokens listed in "tail" are computed."""

    is_portable = False

    def __init__(self, layers: Layers, config: Config, attention_layers: int, default_theta: float) -> None:
        self._layers = layers
        self._graph = graph = layers.graph
        self.width: int = config["hidden_size"]
        self.heads: int = config["num_attention_heads"]
        self.key_value_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or self.width // self.heads
        self._vocabulary: int = config["vocab_size"]
        self._frequencies = _rotary_frequencies(config, self.head_size, default_theta)
        self._attention_layers = attention_layers
        self._attention_count = 0
        self._convolution_memory = 0
        self._next_recurrent: list[Value] = []
        self._tail_convolutions = 0
        if not attention_layers:
            raise ModelError("config.json describes no attention layer. Check layer_types.")
        self.embeddings = graph.input("embeddings", np.float32, "tokens", self.width)
        graph.input("tail", np.int64, "tail_tokens")
        graph.input("read", np.int64, "read_tokens")
        self._declare_attention()

    def _declare_attention(self) -> None:
        graph = self._graph
        graph.input("grid", np.int64, "slots", "columns")
        graph.input("cells", np.int64, "tokens")
        self._attention_inputs = [
            graph.input("last_positions", np.int32, "slots"),
            graph.input("total_length", np.int32),
            graph.input("cosines", np.float32, "table_length", self.head_size // 2),
            graph.input("sines", np.float32, "table_length", self.head_size // 2),
            graph.input("positions", np.int64, "slots", "columns"),
            graph.input("bias", np.float32, 1, 1, "columns", "total"),
            *[""] * 5,  # Optional inputs of the operator that are not used.
            graph.input("query_counts", np.int32, "slots"),
        ]

    def projections(self, prefix: str) -> dict[str, int]:
        counts = {"q": self.heads, "k": self.key_value_heads, "v": self.key_value_heads}
        return {f"{prefix}.{name}_proj": heads * self.head_size for name, heads in counts.items()}

    def attend(self, qkv: Value, projection: str, *, residual: Value) -> Value:
        """Attend with concatenated queries, keys and values, apply the layer `projection`, and add `residual`."""
        self._attention_count += 1
        attended = self._attention(qkv, (2 * self._attention_count - 2, 2 * self._attention_count - 1))
        if self._in_tail:
            residual = self._graph.rows(residual, "tail")
        y = self._layers.linear(self._layers.scalable(attended), self.heads * self.head_size, projection, self.width)
        return self._graph.add(residual, y)

    def _attention(self, qkv: Value, numbers: tuple[int, int]) -> Value:
        """`numbers` are the N in "past.N" and "present.N" for this layer's keys and for its values."""
        graph = self._graph
        shape = ("slots", self.key_value_heads, "capacity", self.head_size)
        pasts = [graph.input(f"past.{number}", np.float32, *shape) for number in numbers]
        attended, *presents = graph.node(
            "com.microsoft:GroupQueryAttention",
            [graph.rows(qkv, "grid"), "", "", *pasts, *self._attention_inputs],
            [None, *(f"present.{number}" for number in numbers)],
            num_heads=self.heads,
            kv_num_heads=self.key_value_heads,
            do_rotary=1,
        )
        for present in presents:
            graph.output(present, present, *shape)
        attended = graph.reshape(attended, -1, self.heads * self.head_size)
        return graph.rows(attended, graph.rows("cells", "tail") if self._in_tail else "cells")

    def convolve(self, x: Value, kernel: Floats) -> Value:
        """Add a causal convolution of each channel. `kernel` is [kernel size, width], oldest position first."""
        graph = self._graph
        if not self._next_recurrent:
            self._convolution_memory = len(kernel) - 1
            graph.input("recurrent", np.float32, "convolutions", "remembered", self.width)
            for prefix in ("", "tail_"):
                graph.input(f"{prefix}earlier", np.int64, self._convolution_memory, f"{prefix}tokens")
                graph.input(f"{prefix}kept", np.int64, "kept_tokens")
        prefix = "tail_" if self._in_tail else ""
        self._tail_convolutions += self._in_tail
        remembered = graph.rows("recurrent", graph.integers(len(self._next_recurrent)))
        window = graph.op("Concat", remembered, x, axis=0)
        self._next_recurrent.append(graph.reshape(graph.rows(window, f"{prefix}kept"), 1, -1, self.width))
        y = graph.mul(x, graph.constant(kernel[-1]))
        for offset in range(self._convolution_memory):
            earlier = graph.rows(window, graph.rows(f"{prefix}earlier", graph.integers(offset)))
            y = graph.add(y, graph.mul(earlier, graph.constant(kernel[offset])))
        return y

    def finish(self, normed: ValueBuilder, embedding: str, tied: bool) -> None:
        """Add the outputs, and write the files that go beside the graph."""
        graph, checkpoint = self._graph, self._layers.checkpoint
        hidden = graph.rows(unscaled(normed), "read")
        head = embedding if tied else "lm_head"
        heads = self._layers.linears(self._layers.scalable(hidden), self.width, {head: self._vocabulary}, is_head=True)
        # Only int8 has the second result, "skimmed_logits", which comes from its 4-bit output layer.
        for name, logits in zip(("logits", "skimmed_logits"), heads, strict=False):
            graph.output(name, logits, f"{name}_rows", self._vocabulary)
        graph.output("hidden", hidden, "read_tokens", self.width)
        if self._next_recurrent:
            stacked = graph.op("Concat", *self._next_recurrent, axis=0)
            graph.output("next_recurrent", stacked, "convolutions", "kept_tokens", self.width)
        table = checkpoint.take_raw(f"{embedding}.weight", self._vocabulary, self.width)
        with (graph.folder / EMBEDDINGS_FILE).open("wb") as file:
            table = table.view(np.uint16) if table.dtype.name == "bfloat16" else table
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(table))
            file.write(table.data)  # np.save would hide the cause of a failed write.
        decoder_config = DecoderConfig(
            attention_layers=self._attention_layers,
            key_value_heads=self.key_value_heads,
            rotary_frequencies=self._frequencies.tolist(),
            convolution_layers=len(self._next_recurrent),
            convolution_memory=self._convolution_memory,
            tail_convolutions=self._tail_convolutions,
            cheap_tokens=self._layers.cheap_tokens,
            is_portable=self.is_portable,
        )
        (graph.folder / DECODER_CONFIG_FILE).write_text(json.dumps(asdict(decoder_config)), encoding="utf-8")

    @property
    def _in_tail(self) -> bool:
        return self._attention_count == self._attention_layers


def _rotary_frequencies(config: Config, head_size: int, default_theta: float) -> Floats:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise ModelError(f"config.json asks for {kind!r} rotary scaling, which is not supported.")
    theta = np.float32(rope.get("rope_theta", config.get("rope_theta", default_theta)))
    return np.asarray(1 / theta ** (np.arange(0, head_size, 2, dtype=np.float32) / head_size), np.float32)
