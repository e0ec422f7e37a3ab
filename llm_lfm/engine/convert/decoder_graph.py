"""The decoder graph's inputs, state and outputs. graphs/decoder/indices.py explains the index inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Config
from ..graphs.decoder.files import EMBEDDINGS_FILE, SLIDING_PREFIX, DecoderConfig
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled


@dataclass(frozen=True, slots=True, kw_only=True)
class SlidingWindow:
    """The settings of the attention layers that see only the latest tokens."""

    tokens: int  # How many tokens each one sees, counting itself.
    rope_parameters: Config


class DecoderGraph:
    """Values are [tokens, width]. After the last attention layer, only the tokens listed in "tail" are computed."""

    is_portable = False

    def __init__(
        self, layers: Layers, config: Config, attention_layers: int, default_theta: float, window: SlidingWindow | None
    ) -> None:
        self._layers = layers
        self._graph = graph = layers.graph
        self.width: int = config["hidden_size"]
        self.heads: int = config["num_attention_heads"]
        self.key_value_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or self.width // self.heads
        self._vocabulary: int = config["vocab_size"]
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        self._frequencies = _rotary_frequencies(config, rope, self.head_size, default_theta)
        self._window_tokens = window.tokens if window else 0
        self._sliding_frequencies = (
            _rotary_frequencies(config, window.rope_parameters, self.head_size, default_theta) if window else []
        )
        self._attention_layers = attention_layers * layers.passes
        self._attention_count = 0
        self._sliding_layers: list[int] = []
        self._convolution_memory = 0
        self._next_recurrent: list[Value] = []
        self._taps: dict[Value, Value] = {}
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
        graph.input("last_positions", np.int32, "slots")
        graph.input("total_length", np.int32)
        for name in ("cosines", "sines"):
            graph.input(name, np.float32, "table_length", self.head_size // 2)
        graph.input("positions", np.int64, "slots", "columns")
        graph.input("bias", np.float32, 1, 1, "columns", "total")
        graph.input("query_counts", np.int32, "slots")
        if self._window_tokens:
            # The window is a bias, because the operator's own window counts places in the cache. In a tree, those
            # are not the tokens' positions.
            graph.input(f"{SLIDING_PREFIX}bias", np.float32, "slots", 1, "columns", "total")
            for name in ("cosines", "sines"):
                graph.input(SLIDING_PREFIX + name, np.float32, "table_length", self.head_size // 2)

    def projections(self, prefix: str) -> dict[str, int]:
        counts = {"q": self.heads, "k": self.key_value_heads, "v": self.key_value_heads}
        return {f"{prefix}.{name}_proj": heads * self.head_size for name, heads in counts.items()}

    def attend(self, qkv: Value, projection: str, *, residual: Value) -> Value:
        """Attend with concatenated queries, keys and values, apply the layer `projection`, and add `residual`."""
        attended, residual = self.attention(qkv), self.attended_rows(residual)
        y = self._layers.linear(self._layers.scalable(attended), self.heads * self.head_size, projection, self.width)
        return self._graph.add(residual, y)

    def attention(self, qkv: Value, *, is_sliding: bool = False) -> Value:
        """Return the heads' outputs. Pass any earlier value that is combined with them through `attended_rows`."""
        if is_sliding:
            self._sliding_layers.append(self._attention_count)
        self._attention_count += 1
        numbers = (2 * self._attention_count - 2, 2 * self._attention_count - 1)
        return self._attention(qkv, numbers, SLIDING_PREFIX if is_sliding else "")

    def attended_rows(self, x: Value) -> Value:
        """Keep the tokens that the latest attention layer gave results for. The last one gives only the tail."""
        return self._graph.rows(x, "tail") if self._in_tail else x

    def _attention(self, qkv: Value, numbers: tuple[int, int], prefix: str) -> Value:
        """`numbers` are the N in "past.N" and "present.N" for this layer's keys and for its values.

        `prefix` starts the names of the bias and the rotary tables that this kind of layer uses.
        """
        graph = self._graph
        placement = ["last_positions", "total_length", f"{prefix}cosines", f"{prefix}sines", "positions"]
        unused = [""] * 5  # Optional inputs of the operator.
        shape = ("slots", self.key_value_heads, "capacity", self.head_size)
        pasts = [graph.input(f"past.{number}", np.float32, *shape) for number in numbers]
        attended, *presents = graph.node(
            "com.microsoft:GroupQueryAttention",
            [graph.rows(qkv, "grid"), "", "", *pasts, *placement, f"{prefix}bias", *unused, "query_counts"],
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
        if len(kernel) < 2:
            raise ModelError(f"config.json gives conv_L_cache as {len(kernel)}, but it must be at least 2.")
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
        self._next_recurrent.append(graph.rows(window, f"{prefix}kept"))
        taps = graph.rows(window, self._tap_indices(f"{prefix}earlier", window))  # [kernel size, tokens, width]
        return graph.op("ReduceSum", graph.mul(taps, graph.constant(kernel[:, None])), graph.integers([0]), keepdims=0)

    def _tap_indices(self, earlier: Value, window: Value) -> Value:
        """Add a row to `earlier`, with each token's own place. The tokens are the last rows of `window`."""
        if earlier not in self._taps:
            graph = self._graph
            end, count = (graph.rows(graph.op("Shape", x), graph.integers(n)) for x, n in ((window, 0), (earlier, 1)))
            own = graph.op("Range", graph.op("Sub", end, count), end, graph.integers(1))
            self._taps[earlier] = graph.op("Concat", earlier, graph.reshape(own, 1, -1), axis=0)
        return self._taps[earlier]

    def finish(self, stack: Callable[[], ValueBuilder], embedding: str, tied: bool) -> None:
        """Add the layers and the outputs, and write the files that go beside the graph.

        `stack` adds the layers, from `embeddings` to the last norm.
        """
        graph, checkpoint = self._graph, self._layers.checkpoint
        hidden = graph.rows(unscaled(self._layers.run_passes(stack, self.attended_rows)), "read")
        head = embedding if tied else "lm_head"
        heads = self._layers.linears(self._layers.scalable(hidden), self.width, {head: self._vocabulary}, is_head=True)
        # Only int8 has the second result, "skimmed_logits", which comes from its 4-bit output layer.
        for name, logits in zip(("logits", "skimmed_logits"), heads, strict=False):
            graph.output(name, logits, f"{name}_rows", self._vocabulary)
        graph.output("hidden", hidden, "read_tokens", self.width)
        if self._next_recurrent:
            stacked = graph.op("Concat", *self._next_recurrent, axis=0)
            stacked = graph.reshape(stacked, len(self._next_recurrent), -1, self.width)
            graph.output("next_recurrent", stacked, "convolutions", "kept_tokens", self.width)
        table = checkpoint.take_raw(f"{embedding}.weight", self._vocabulary, self.width)
        with (graph.folder / EMBEDDINGS_FILE).open("wb") as file:
            table = table.view(np.uint16) if table.dtype.name == "bfloat16" else table
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(table))
            file.write(table.data)  # np.save would hide the cause of a failed write.
        DecoderConfig(
            attention_layers=self._attention_layers,
            key_value_heads=self.key_value_heads,
            rotary_frequencies=self._frequencies,
            convolution_layers=len(self._next_recurrent),
            convolution_memory=self._convolution_memory,
            tail_convolutions=self._tail_convolutions,
            cheap_tokens=self._layers.cheap_tokens,
            is_portable=self.is_portable,
            window_tokens=self._window_tokens,
            sliding_layers=self._sliding_layers,
            sliding_frequencies=self._sliding_frequencies,
        ).write(graph.folder)

    @property
    def _in_tail(self) -> bool:
        return self._attention_count == self._attention_layers


def _rotary_frequencies(config: Config, rope: Config, head_size: int, default_theta: float) -> list[float]:
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in ("default", "proportional"):
        raise ModelError(f"config.json asks for {kind!r} rotary scaling, which is not supported.")
    theta = np.float32(rope.get("rope_theta", config.get("rope_theta", default_theta)))
    frequencies = np.asarray(1 / theta ** (np.arange(0, head_size, 2, dtype=np.float32) / head_size), np.float32)
    if kind == "proportional":  # Only a share of each head rotates. Its slowest pairs of channels do not.
        share = rope.get("partial_rotary_factor", config.get("partial_rotary_factor") or 1)
        if not 0 <= share <= 1:
            raise ModelError(f"config.json gives partial_rotary_factor as {share!r}, but it must be from 0 to 1.")
        frequencies[int(share * head_size // 2) :] = 0
        frequencies /= rope.get("factor", 1)
    return [float(frequency) for frequency in frequencies]
