"""Graphs with the signature of Liquid's ONNX export, written apart from our converter and from ordinary operators."""

import numpy as np

from llm_lfm.engine.convert.graph import Graph

from .random_models import TINY, read_weights, write_lfm

BATCH, SEQUENCE, TOTAL = "batch_size", "sequence_length", "total_sequence_length"


def write_export(folder, sizes=TINY, suffixes=("", "", "")):
    """The same weights as `write_lfm` gives. `suffixes` names the vision, embedding and decoder variants."""
    weights = {name.removeprefix("model."): tensor for name, tensor in read_weights(write_lfm(folder, sizes)).items()}
    (folder / "model.safetensors").unlink()
    (folder / "onnx").mkdir(exist_ok=True)
    stems = {"vision_encoder": _vision, "embed_tokens": _embedder, "decoder_model_merged": _decoder}
    for (stem, build), suffix in zip(stems.items(), suffixes, strict=True):
        with Graph(folder / "onnx" / f"{stem}{suffix}.onnx", data_suffix=".onnx_data") as graph:
            build(graph, weights, sizes)
    return folder


def _linear(graph, weights, x, name):
    y = graph.op("MatMul", x, graph.constant(weights[f"{name}.weight"].T))
    return graph.add(y, graph.constant(weights[f"{name}.bias"])) if f"{name}.bias" in weights else y


def _embedder(graph, weights, sizes):
    tokens = graph.input("input_ids", np.int64, BATCH, SEQUENCE)
    rows = graph.rows(graph.constant(weights["language_model.embed_tokens.weight"]), tokens)
    graph.output("inputs_embeds", rows, BATCH, SEQUENCE, sizes.width)


def _vision(graph, weights, sizes):
    tower, width = "vision_tower.vision_model", sizes.vision_width
    pixels = graph.input("pixel_values", np.float32, BATCH, "num_patches", 768)
    graph.input("pixel_attention_mask", np.int64, BATCH, "num_patches")
    shapes = graph.input("spatial_shapes", np.int64, BATCH, 2)
    grid = graph.op("ReduceMax", shapes, graph.integers([0]), keepdims=0)  # One size for the batch, as published.
    table = weights[f"{tower}.embeddings.position_embedding.weight"].T.reshape(1, width, 16, 16)
    size = graph.op("Concat", graph.integers([1, width]), grid, axis=0)
    resized = graph.op("Resize", graph.constant(table), "", "", size, mode="linear")
    positions = graph.op("Transpose", graph.reshape(resized, 1, width, -1), perm=[0, 2, 1])
    x = graph.add(_linear(graph, weights, pixels, f"{tower}.embeddings.patch_embedding"), positions)

    def norm(x, name):
        return graph.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-6)

    for layer in (f"{tower}.encoder.layers.{index}" for index in range(sizes.vision_layers)):
        normed = norm(x, f"{layer}.layer_norm1")
        projected = [_linear(graph, weights, normed, f"{layer}.self_attn.{name}_proj") for name in "qkv"]
        mixed = graph.op("com.microsoft:MultiHeadAttention", *projected, num_heads=sizes.vision_heads)
        x = graph.add(x, _linear(graph, weights, mixed, f"{layer}.self_attn.out_proj"))
        inner = _linear(graph, weights, norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
        x = graph.add(x, _linear(graph, weights, graph.op("Gelu", inner, approximate="tanh"), f"{layer}.mlp.fc2"))
    half_rows = graph.op("Div", graph.rows(grid, graph.integers([0])), graph.integers([2]))
    blocks = graph.op("Concat", half_rows, graph.integers([2, -1, 2 * width]), axis=0)
    x = graph.op("Transpose", graph.op("Reshape", norm(x, f"{tower}.post_layernorm"), blocks), perm=[0, 2, 1, 3])
    x = graph.op("Gelu", _linear(graph, weights, graph.reshape(x, -1, 4 * width), "multi_modal_projector.linear_1"))
    x = _linear(graph, weights, x, "multi_modal_projector.linear_2")
    graph.output("image_features", x, "num_image_tokens", sizes.width)


def _decoder(graph, weights, sizes):
    width, head = sizes.width, sizes.width // sizes.heads
    x = graph.input("inputs_embeds", np.float32, BATCH, SEQUENCE, width)
    mask = graph.input("attention_mask", np.int64, BATCH, TOTAL)
    lengths = graph.op("Cast", graph.op("ReduceSum", mask, graph.integers([1]), keepdims=0), to=6)
    last = graph.op("Sub", lengths, graph.constant(np.array(1, np.int32)))
    total = graph.op("ReduceMax", lengths, keepdims=0)
    angles = np.arange(4096, dtype=np.float32)[:, None] * (1e6 ** (-np.arange(0, head, 2) / head)).astype(np.float32)
    rotary = [graph.constant(np.cos(angles)), graph.constant(np.sin(angles))]
    presents = []

    def linear(x, name):
        return _linear(graph, weights, x, f"language_model.{name}")

    def norm(x, name):
        return graph.rms_norm(x, weights[f"language_model.{name}.weight"], 1e-5)

    def attention(x, prefix, index):
        query, key = (
            graph.reshape(
                norm(graph.reshape(linear(x, f"{prefix}.{n}_proj"), 0, 0, -1, head), f"{prefix}.{n}_layernorm"),
                0,
                0,
                -1,
            )
            for n in "qk"
        )
        kinds, shape = ("key", "value"), (BATCH, sizes.key_value_heads, "past_sequence_length", head)
        pasts = [graph.input(f"past_key_values.{index}.{kind}", np.float32, *shape) for kind in kinds]
        names = [f"present.{index}.{kind}" for kind in kinds]
        inputs = [query, key, linear(x, f"{prefix}.v_proj"), *pasts, last, total, *rotary]
        counts = {"num_heads": sizes.heads, "kv_num_heads": sizes.key_value_heads}
        mixed, *_ = graph.node("com.microsoft:GroupQueryAttention", inputs, [None, *names], do_rotary=1, **counts)
        presents.extend((name, name, BATCH, sizes.key_value_heads, TOTAL, head) for name in names)
        return linear(mixed, f"{prefix}.out_proj")

    def convolution(x, prefix, index):
        gate_in, gate_out, x = graph.split(linear(x, f"{prefix}.in_proj"), width, width, width)
        gated = graph.op("Transpose", graph.mul(gate_in, x), perm=[0, 2, 1])
        window = graph.op("Concat", graph.input(f"past_conv.{index}", np.float32, BATCH, width, 3), gated, axis=2)
        kept, used = (graph.op("Slice", window, *(graph.integers([n]) for n in (start, 2**31, 2))) for start in (-3, 1))
        presents.append((f"present_conv.{index}", kept, BATCH, width, 3))
        y = graph.op("Conv", used, graph.constant(weights[f"language_model.{prefix}.conv.weight"]), group=width)
        return linear(graph.mul(gate_out, graph.op("Transpose", y, perm=[0, 2, 1])), f"{prefix}.out_proj")

    for index, kind in enumerate(sizes.layers):
        layer = f"layers.{index}"
        mix, name = (attention, "self_attn") if kind == "A" else (convolution, "conv")
        x = graph.add(x, mix(norm(x, f"{layer}.operator_norm"), f"{layer}.{name}", index))
        gate, value = (linear(norm(x, f"{layer}.ffn_norm"), f"{layer}.feed_forward.w{n}") for n in (1, 3))
        x = graph.add(x, linear(graph.mul(graph.silu(gate), value), f"{layer}.feed_forward.w2"))
    graph.output("logits", linear(norm(x, "embedding_norm"), "embed_tokens"), BATCH, SEQUENCE, sizes.vocabulary)
    for present in presents:
        graph.output(*present)
