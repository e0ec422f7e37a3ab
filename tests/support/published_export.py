"""Build graphs with the same inputs and outputs as Liquid's ONNX export.

They use only ordinary operators, and are written independently of llm-lfm's converter.
"""

import json
from dataclasses import dataclass

import numpy as np

from llm_lfm.engine.convert.graph import Graph

from .random_models import TINY, read_weights, write_lfm

BATCH, SEQUENCE, TOTAL = "batch_size", "sequence_length", "total_sequence_length"


@dataclass(frozen=True)
class Layout:
    stems: tuple = ("vision_encoder", "embed_tokens", "decoder_model_merged")
    has_positions: bool = False
    keeps_logits: bool = False
    has_batched_features: bool = False
    has_half_caches: bool = False
    # As in onnxruntime-genai's exports, the convolution state has other names and keeps two inputs instead of three,
    # and the embedding graph inserts the image features itself.
    is_genai: bool = False


LAYOUTS = {
    "A": Layout(),
    "B": Layout(("embed_images", "embed_tokens", "decoder")),
    "early B": Layout(("embed_images", "embed_tokens", "decoder"), has_positions=True, has_batched_features=True),
    "C": Layout(keeps_logits=True, has_half_caches=True),
    "G": Layout(("vision_encoder", "embeddings", "decoder"), is_genai=True),
    "T": Layout((None, None, "model"), has_positions=True, keeps_logits=True),
}


def write_export(folder, sizes=TINY, suffixes=("", "", ""), layout=LAYOUTS["A"]):
    """Export the weights that `write_lfm` writes. `suffixes` names the vision, embedding and decoder variants."""
    weights = {name.removeprefix("model."): tensor for name, tensor in read_weights(write_lfm(folder, sizes)).items()}
    (folder / "model.safetensors").unlink()
    (folder / "onnx").mkdir(exist_ok=True)
    for stem, build, suffix in zip(layout.stems, (_vision, _embedder, _decoder), suffixes, strict=True):
        if stem:
            with Graph(folder / "onnx" / f"{stem}{suffix}.onnx", data_suffix=".onnx_data") as graph:
                build(graph, weights, sizes, layout)
    if not layout.stems[0]:
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text())["text_config"]))
    return folder


def _linear(graph, weights, x, name):
    y = graph.op("MatMul", x, graph.constant(weights[f"{name}.weight"].T))
    return graph.add(y, graph.constant(weights[f"{name}.bias"])) if f"{name}.bias" in weights else y


def _embedder(graph, weights, sizes, layout):
    tokens = graph.input("input_ids", np.int64, BATCH, SEQUENCE)
    rows = graph.rows(graph.constant(weights["language_model.embed_tokens.weight"]), tokens)
    if layout.is_genai:
        features = graph.input("image_features", np.float32, "num_image_tokens", sizes.width)
        places = graph.op("Transpose", graph.op("NonZero", graph.op("Equal", tokens, graph.integers(396))))
        rows = graph.op("ScatterND", rows, places, features)
    graph.output("inputs_embeds", rows, BATCH, SEQUENCE, sizes.width)


def _vision(graph, weights, sizes, layout):
    tower, width = "vision_tower.vision_model", sizes.vision_width
    pixels = graph.input("pixel_values", np.float32, BATCH, "num_patches", 768)
    graph.input("pixel_attention_mask", np.int64, BATCH, "num_patches")
    shapes = graph.input("spatial_shapes", np.int64, BATCH, 2)
    grid = graph.op("ReduceMax", shapes, graph.integers([0]), keepdims=0)  # As published, a whole batch has one size.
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
    if layout.has_batched_features:
        graph.output("image_embeddings", graph.reshape(x, 1, -1, sizes.width), BATCH, "num_image_tokens", sizes.width)
    else:
        graph.output("image_features", x, "num_image_tokens", sizes.width)


def _decoder(graph, weights, sizes, layout):
    width, head = sizes.width, sizes.width // sizes.heads
    cache_type, kept_inputs = np.float16 if layout.has_half_caches else np.float32, 2 if layout.is_genai else 3
    if layout.stems[1]:
        x = graph.input("inputs_embeds", np.float32, BATCH, SEQUENCE, width)
    else:
        tokens = graph.input("input_ids", np.int64, BATCH, SEQUENCE)
        x = graph.rows(graph.constant(weights["language_model.embed_tokens.weight"]), tokens)
    mask = graph.input("attention_mask", np.int64, BATCH, TOTAL)
    lengths = graph.op("Cast", graph.op("ReduceSum", mask, graph.integers([1]), keepdims=0), to=6)
    last = graph.op("Sub", lengths, graph.constant(np.array(1, np.int32)))
    total = graph.op("ReduceMax", lengths, keepdims=0)
    angles = np.arange(4096, dtype=np.float32)[:, None] * (1e6 ** (-np.arange(0, head, 2) / head)).astype(np.float32)
    rotary = [graph.constant(np.cos(angles)), graph.constant(np.sin(angles))]
    presents = []
    if layout.has_positions:
        rotary.append(graph.input("position_ids", np.int64, BATCH, SEQUENCE))

    def past(name, *shape):
        return graph.op("Cast", graph.input(name, cache_type, *shape), to=1)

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
        pasts = [past(f"past_key_values.{index}.{kind}", *shape) for kind in kinds]
        names = [f"present.{index}.{kind}" for kind in kinds]
        inputs = [query, key, linear(x, f"{prefix}.v_proj"), *pasts, last, total, *rotary]
        counts = {"num_heads": sizes.heads, "kv_num_heads": sizes.key_value_heads}
        mixed, *longer = graph.node("com.microsoft:GroupQueryAttention", inputs, [None] * 3, do_rotary=1, **counts)
        presents.extend((*pair, BATCH, sizes.key_value_heads, TOTAL, head) for pair in zip(names, longer, strict=True))
        return linear(mixed, f"{prefix}.out_proj")

    def convolution(x, prefix, index):
        gate_in, gate_out, x = graph.split(linear(x, f"{prefix}.in_proj"), width, width, width)
        gated = graph.op("Transpose", graph.mul(gate_in, x), perm=[0, 2, 1])
        name = f".{index}.conv" if layout.is_genai else f"_conv.{index}"
        window = graph.op("Concat", past(f"past{name}", BATCH, width, kept_inputs), gated, axis=2)
        kept, used = (
            graph.op("Slice", window, *(graph.integers([n]) for n in (start, 2**31, 2)))
            for start in (-kept_inputs, kept_inputs - 2)
        )
        presents.append((f"present{name}", kept, BATCH, width, kept_inputs))
        y = graph.op("Conv", used, graph.constant(weights[f"language_model.{prefix}.conv.weight"]), group=width)
        return linear(graph.mul(gate_out, graph.op("Transpose", y, perm=[0, 2, 1])), f"{prefix}.out_proj")

    for index, kind in enumerate(sizes.layers):
        layer = f"layers.{index}"
        mix, name = (attention, "self_attn") if kind == "A" else (convolution, "conv")
        x = graph.add(x, mix(norm(x, f"{layer}.operator_norm"), f"{layer}.{name}", index))
        gate, value = (linear(norm(x, f"{layer}.ffn_norm"), f"{layer}.feed_forward.w{n}") for n in (1, 3))
        x = graph.add(x, linear(graph.mul(graph.silu(gate), value), f"{layer}.feed_forward.w2"))
    if layout.keeps_logits:
        start = graph.reshape(graph.op("Neg", graph.input("num_logits_to_keep", np.int64)), 1)
        x = graph.op("Slice", x, start, graph.integers([2**31]), graph.integers([1]))
    kept_rows = "num_logits_to_keep" if layout.keeps_logits else SEQUENCE
    graph.output("logits", linear(norm(x, "embedding_norm"), "embed_tokens"), BATCH, kept_rows, sizes.vocabulary)
    for name, value, *shape in presents:
        graph.output(name, graph.op("Cast", value, to=10 if layout.has_half_caches else 1), *shape, dtype=cache_type)
