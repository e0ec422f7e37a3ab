"""The SigLIP vision encoder (its "tower") that both families use. `ConvertedVision` runs it."""

import math

import numpy as np

from ..arrays import Floats
from ..families.base import Config
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled


def tower(layers: Layers, config: Config, prefix: str, depth: int, merge: int) -> Value:
    """Return [tokens, merge * merge * width]. Each token concatenates a square of neighbouring patches."""
    graph = layers.graph
    width, epsilon = config.get("hidden_size", 768), config.get("layer_norm_eps", 1e-6)
    x = _embed(layers, f"{prefix}.embeddings", width, config.get("patch_size", 16))  # [patches, width]
    for index in range(depth):
        layer = f"{prefix}.encoder.layers.{index}"
        normed = layers.layer_norm(x, width, f"{layer}.layer_norm1", epsilon)
        x = graph.add(x, _attention(layers, normed, f"{layer}.self_attn", width, config.get("num_attention_heads", 12)))
        normed = layers.layer_norm(x, width, f"{layer}.layer_norm2", epsilon)
        x = graph.add(x, _mlp(layers, normed, f"{layer}.mlp", width, config.get("hidden_act", "gelu_pytorch_tanh")))
    x = unscaled(layers.layer_norm(x, width, f"{prefix}.post_layernorm", epsilon))
    layers.checkpoint.skip(f"{prefix}.head.")  # The pooling head is only used to train SigLIP.
    return graph.reshape(graph.rows(x, graph.input("merge_order", np.int64, "patches")), -1, merge * merge * width)


def _embed(layers: Layers, prefix: str, width: int, patch: int) -> Value:
    graph, checkpoint = layers.graph, layers.checkpoint
    name, values = f"{prefix}.patch_embedding.weight", 3 * patch * patch
    if len(checkpoint.shape(name)) == 4:  # A convolution, with channels first.
        weight = checkpoint.take(name, width, 3, patch, patch).transpose(0, 2, 3, 1).reshape(width, values)
    else:
        weight = checkpoint.take(name, width, values)
    x = graph.op("MatMul", graph.input("patches", np.float32, "patches", values), graph.constant(weight.T))

    side = math.isqrt(layers.output_width(f"{prefix}.position_embedding"))
    table = checkpoint.take(f"{prefix}.position_embedding.weight", side * side, width)
    table = table + checkpoint.take(f"{prefix}.patch_embedding.bias", width)  # Resizing leaves this bias unchanged.
    rows = graph.input("row_weights", np.float32, "rows", side)
    columns = graph.input("column_weights", np.float32, "columns", side)
    positions = graph.reshape(graph.op("MatMul", rows, graph.constant(table.reshape(side, -1))), -1, side, width)
    return graph.add(x, graph.reshape(graph.op("MatMul", columns, positions), -1, width))


def _attention(layers: Layers, x: ValueBuilder, prefix: str, width: int, heads: int) -> Value:
    graph = layers.graph

    def attended(divisors: Floats) -> Value:
        names = {f"{prefix}.{name}_proj": width for name in "qkv"}
        projected = layers.linears(x, width, names, bias=True, divisors=divisors)
        batched = [graph.reshape(y, 1, -1, width) for y in projected]
        return graph.reshape(graph.op("com.microsoft:MultiHeadAttention", *batched, num_heads=heads), -1, width)

    return layers.linear(attended, width, f"{prefix}.out_proj", width, bias=True)


def _mlp(layers: Layers, x: ValueBuilder, prefix: str, width: int, activation: str) -> Value:
    inner = layers.output_width(f"{prefix}.fc1")
    activated = layers.gelu(layers.linear(x, width, f"{prefix}.fc1", inner, bias=True), activation)
    return layers.linear(activated, inner, f"{prefix}.fc2", width, bias=True)
