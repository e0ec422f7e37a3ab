"""LFM3-VL's vision encoder, of gated 2D convolutions and attention, and its projector. `ConvertedVision` runs them.

Patches stay in row order until the projector. transformers groups them by token from the start, and has to reorder
them around every convolution.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Config
from ..graphs.vision import PATCH_FEATURES, PATCH_FEATURES_DEPTH
from .graph import Graph, Value
from .layers import Layers, ValueBuilder, unscaled

TOWER, PROJECTOR = "model.vision_tower", "model.multi_modal_projector"
QUERY_CHUNK = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Tower:
    """The sizes and the values that all the layers share."""

    width: int
    head_size: int
    key_value_width: int
    kernel: int
    epsilon: float
    grid_shape: Value  # The four numbers 1, rows, columns and width.
    cosines: Value  # [patches, head_size / 2]
    sines: Value


def build_vision(layers: Layers, config: Config) -> None:
    graph, vision = layers.graph, config["vision_config"]
    tower, attends = _tower(graph, vision), _attention_flags(vision)
    width, epsilon = tower.width, tower.epsilon
    x = unscaled(layers.rms_norm(_embed(layers, vision, width), width, f"{TOWER}.embedding_norm", epsilon))
    teaching_layer = min(round(len(attends) * PATCH_FEATURES_DEPTH), len(attends) - 1)
    for index, is_attention in enumerate(attends):
        layer = f"{TOWER}.layers.{index}"
        normed = layers.rms_norm(x, width, f"{layer}.operator_norm", epsilon)
        if index == teaching_layer:
            graph.output(PATCH_FEATURES, unscaled(normed), "patches", width)
        if is_attention:
            x = graph.add(x, _attention(layers, tower, normed, f"{layer}.self_attn"))
        else:
            x = graph.add(x, _convolution(layers, tower, normed, f"{layer}.conv"))
        normed = layers.rms_norm(x, width, f"{layer}.ffn_norm", epsilon)
        x = graph.add(x, layers.gated_mlp(normed, width, *(f"{layer}.feed_forward.w{n}" for n in (1, 3, 2))))
    _project(layers, config, x, width)


def _attention_flags(vision: Config) -> list[bool]:
    if not (kinds := vision.get("layer_types")):
        return [index >= 2 and index % 2 == 0 for index in range(vision.get("num_hidden_layers", 14))]
    if unknown := set(kinds) - {"conv", "full_attention"}:
        raise ModelError(f"config.json has vision layers of type {min(unknown)!r}, which is not supported.")
    return [kind != "conv" for kind in kinds]


def _tower(graph: Graph, vision: Config) -> Tower:
    width, rope = vision.get("hidden_size", 1024), vision.get("rope_parameters") or {}
    head_size, kernel = width // vision.get("num_attention_heads", 16), vision.get("conv_kernel_size", 3)
    if rope.get("rope_type", "axial") != "axial":
        raise ModelError(f"config.json asks for vision RoPE of type {rope['rope_type']!r}; only 'axial' is supported.")
    if head_size % 4 or kernel % 2 == 0:
        raise ValueError("the vision encoder needs an odd conv_kernel_size, and heads whose size divides by 4")
    # Half of a head's pairs of channels turn with the patch's row, and the other half with its column.
    frequencies = float(rope.get("rope_theta", 1e6)) ** -np.linspace(0, 1, head_size // 4, endpoint=False)
    positions = graph.input("positions", np.float32, "rows", "columns", 2)
    angles = graph.mul(graph.reshape(positions, -1, 1), graph.constant(frequencies.astype(np.float32)))
    angles = graph.reshape(angles, -1, head_size // 2)
    grid = graph.op("Shape", positions, end=2)
    return Tower(
        width=width,
        head_size=head_size,
        key_value_width=head_size * vision.get("num_key_value_heads", 8),
        kernel=kernel,
        epsilon=vision.get("norm_eps", 1e-5),
        grid_shape=graph.op("Concat", graph.integers([1]), grid, graph.integers([width]), axis=0),
        cosines=graph.op("Cos", angles),
        sines=graph.op("Sin", angles),
    )


def _embed(layers: Layers, vision: Config, width: int) -> Value:
    """The model takes a picture as several equal frames of a video, so their weights are added up."""
    graph, patch, frames = layers.graph, vision.get("patch_size", 16), vision.get("temporal_patch_size", 2)
    weight = layers.checkpoint.take(f"{TOWER}.patchifier.weight", width, 3 * frames * patch**2)
    weight = weight.reshape(width, 3, frames, patch**2).sum(axis=2).transpose(2, 1, 0)  # [pixels, channels, width]
    patches = graph.input("patches", np.float32, "patches", 3 * patch**2)
    return graph.op("MatMul", patches, graph.constant(weight.reshape(-1, width)))


def _convolution(layers: Layers, tower: Tower, x: ValueBuilder, prefix: str) -> Value:
    graph, width, side = layers.graph, tower.width, tower.kernel
    gate_in, gate_out, value = graph.split(layers.linear(x, width, f"{prefix}.in_proj", 3 * width), width, width, width)
    kernel = layers.checkpoint.take(f"{prefix}.spatial_conv.weight", width, 1, side, side)

    def gated(divisors: Floats) -> Value:
        grid = graph.op("Reshape", graph.mul(gate_in, value), tower.grid_shape)
        weight = graph.constant(kernel / divisors[:, None, None, None])
        y = graph.op("Conv", graph.op("Transpose", grid, perm=[0, 3, 1, 2]), weight, group=width, pads=[side // 2] * 4)
        return graph.mul(gate_out, graph.reshape(graph.op("Transpose", y, perm=[0, 2, 3, 1]), -1, width))

    return layers.linear(gated, width, f"{prefix}.out_proj", width)


def _attention(layers: Layers, tower: Tower, x: ValueBuilder, prefix: str) -> Value:
    graph, width, shared, size = layers.graph, tower.width, tower.key_value_width, tower.head_size
    heads, group = shared // size, width // shared
    widths = {f"{prefix}.q_proj": width, f"{prefix}.k_proj": shared, f"{prefix}.v_proj": shared}
    query, key, value = layers.linears(x, width, widths)

    def rotated(y: Value, name: str, count: int) -> Value:
        normed = layers.rms_norm(graph.reshape(y, -1, size), size, f"{prefix}.{name}_layernorm", tower.epsilon)
        if layers.options.is_portable:  # OpenVINO refuses the runtime's operator, or computes it wrongly.
            first, second = graph.split(graph.reshape(unscaled(normed), -1, count, size), size // 2, size // 2)
            cosines, sines = (graph.reshape(part, -1, 1, size // 2) for part in (tower.cosines, tower.sines))
            turned_first = graph.op("Sub", graph.mul(first, cosines), graph.mul(second, sines))
            turned_second = graph.add(graph.mul(second, cosines), graph.mul(first, sines))
            return graph.op("Concat", turned_first, turned_second, axis=-1)
        inputs = (graph.reshape(unscaled(normed), 1, -1, count * size), graph.integers([0]), tower.cosines, tower.sines)
        return graph.op("com.microsoft:RotaryEmbedding", *inputs, num_heads=count)

    def transposed(y: Value, *shape: int) -> Value:
        return graph.op("Transpose", graph.reshape(y, *shape), perm=[0, 2, 1, 3])

    # The heads that share a key become separate rows of queries, so that keys and values need not be repeated.
    query = graph.reshape(transposed(rotated(query, "q", heads * group), -1, heads, group, size), -1, shared)
    key = rotated(key, "k", heads)
    if layers.options.is_portable:
        batched = (graph.reshape(rows, 1, -1, shared) for rows in (query, key, value))
        y = graph.op("com.microsoft:MultiHeadAttention", *batched, num_heads=heads)
    else:
        key, value = (transposed(rows, 1, -1, heads, size) for rows in (key, value))
        y = _attend_in_chunks(graph, query, key, value, tower)
    y = graph.reshape(transposed(y, -1, group, heads, size), -1, width)
    return layers.linear(layers.scalable(y), width, f"{prefix}.out_proj", width)


def _attend_in_chunks(graph: Graph, query: Value, key: Value, value: Value, tower: Tower) -> Value:
    """Attend with a few queries at a time. `key` and `value` are [1, heads, patches, head_size].

    On a CPU whose cache size it cannot read, the runtime's kernel holds all its scores at once: 16 GiB at high detail.
    """
    width = tower.key_value_width
    count = graph.op("Shape", query, end=1)
    padding = graph.op("Mod", graph.op("Neg", count), graph.integers([QUERY_CHUNK]))
    padded = graph.op("Pad", query, graph.op("Concat", graph.integers([0, 0]), padding, graph.integers([0]), axis=0))
    chunk, attended = (helper.make_tensor_value_info(f"{query}_{n}", TensorProto.FLOAT, None) for n in ("in", "out"))
    step = helper.make_node(
        "MultiHeadAttention",
        [chunk.name, key, value],
        [attended.name],
        domain="com.microsoft",
        num_heads=width // tower.head_size,
    )
    body = helper.make_graph([step], "attention", [chunk], [attended])
    y = graph.op("Scan", graph.reshape(padded, -1, 1, QUERY_CHUNK, width), body=body, num_scan_inputs=1)
    return graph.op("Slice", graph.reshape(y, -1, width), graph.integers([0]), count)


def _project(layers: Layers, config: Config, x: Value, width: int) -> None:
    graph, bias = layers.graph, config.get("projector_bias", True)
    merged = width * config["vision_config"].get("spatial_merge_size", 2) ** 2
    inner, text_width = layers.output_width(f"{PROJECTOR}.linear_1"), config["text_config"]["hidden_size"]
    x = unscaled(layers.layer_norm(x, width, f"{PROJECTOR}.layer_norm", config.get("projector_layer_norm_eps", 1e-6)))
    x = graph.reshape(graph.rows(x, graph.input("merge_order", np.int64, "patches")), -1, merged)
    x = layers.linear(layers.scalable(x), merged, f"{PROJECTOR}.linear_1", inner, bias=bias)
    x = layers.gelu(x, config.get("projector_hidden_act", "gelu"))
    x = layers.linear(layers.scalable(x), inner, f"{PROJECTOR}.linear_2", text_width, bias=bias)
    graph.output("features", x, "tokens", text_width)
