"""LFM2 and LFM2.5: a decoder of short convolutions and attention. VL models add SigLIP and a two-layer projector."""

from collections.abc import Callable, Sequence

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Config
from . import siglip
from .decoder_graph import DecoderGraph
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled
from .portable_graph import decoder_graph

TEXT, TOWER, PROJECTOR = "model.language_model", "model.vision_tower", "model.multi_modal_projector"


def build_vision(layers: Layers, config: Config) -> None:
    tower, merge = config["vision_config"], config.get("downsample_factor", 2)
    stored = tower.get("num_hidden_layers", 12)
    last = config.get("vision_feature_layer", -1)  # Early checkpoints do not use SigLIP's last layer.
    depth = stored + 1 + last if last < 0 else last
    for unused in range(depth, stored):
        layers.checkpoint.skip(f"{TOWER}.encoder.layers.{unused}.")
    x = siglip.tower(layers, tower, TOWER, depth, merge)
    merged, width = tower.get("hidden_size", 768) * merge**2, config["text_config"]["hidden_size"]
    has_norm = config.get("projector_use_layernorm", True)
    normed = layers.layer_norm(x, merged, f"{PROJECTOR}.layer_norm", 1e-5) if has_norm else layers.scalable(x)
    layers.checkpoint.skip(f"{PROJECTOR}.layer_norm.")  # Some checkpoints have these tensors but do not use the norm.
    inner, bias = layers.output_width(f"{PROJECTOR}.linear_1"), config.get("projector_bias", True)
    x = layers.linear(normed, merged, f"{PROJECTOR}.linear_1", inner, bias=bias)
    x = layers.gelu(x, config.get("projector_hidden_act", "gelu"))
    x = layers.linear(layers.scalable(x), inner, f"{PROJECTOR}.linear_2", width, bias=bias)
    layers.graph.output("features", x, "tokens", width)


def build_decoder(layers: Layers, config: Config) -> None:
    graph, text = layers.graph, config.get("text_config", config)
    prefix = TEXT if "text_config" in config else "model"
    attends = _attention_flags(text)
    decoder = decoder_graph(layers, text, sum(attends), default_theta=1e6)
    width, epsilon = decoder.width, text.get("norm_eps", 1e-5)

    def stack() -> ValueBuilder:
        x = decoder.embeddings
        for index, is_attention in enumerate(attends):
            layer = f"{prefix}.layers.{index}"
            normed = layers.rms_norm(x, width, f"{layer}.operator_norm", epsilon)
            if is_attention:
                projected = layers.joined_linears(normed, width, decoder.projections(f"{layer}.self_attn"))
                norms = (f"{layer}.self_attn.q_layernorm", f"{layer}.self_attn.k_layernorm")
                qkv = normed_qkv(layers, decoder, projected, norms, epsilon)
                x = decoder.attend(qkv, f"{layer}.self_attn.out_proj", residual=x)
            else:
                x = graph.add(x, short_convolution(layers, decoder, normed, f"{layer}.conv", text))
            x = graph.add(x, feed_forward(layers, x, width, layer, epsilon))
        return layers.rms_norm(x, width, f"{prefix}.embedding_norm", epsilon)

    finish(layers, decoder, stack, prefix, config)


def feed_forward(layers: Layers, x: Value, width: int, layer: str, epsilon: float) -> Value:
    normed = layers.rms_norm(x, width, f"{layer}.ffn_norm", epsilon)
    return layers.gated_mlp(normed, width, *(f"{layer}.feed_forward.w{n}" for n in (1, 3, 2)))


def finish(
    layers: Layers, decoder: DecoderGraph, stack: Callable[[], ValueBuilder], prefix: str, config: Config
) -> None:
    scopes = (config, config.get("text_config", config))
    flags = [scope[key] for scope in scopes for key in ("tie_word_embeddings", "tie_embedding") if key in scope]
    tied = all(flags) and "lm_head.weight" not in layers.checkpoint
    decoder.finish(stack, f"{prefix}.embed_tokens", tied)


def _attention_flags(text: Config) -> list[bool]:
    """Say for each layer whether it is attention rather than a convolution."""
    if kinds := text.get("layer_types"):
        return [kind == "full_attention" for kind in checked_kinds(kinds, {"conv", "full_attention"})]
    listed = text.get("full_attn_idxs")
    return [listed is None or index in listed for index in range(text["num_hidden_layers"])]


def checked_kinds(kinds: list[str], supported: set[str]) -> list[str]:
    if unknown := set(kinds) - supported:
        raise ModelError(f"config.json has layers of type {min(unknown)!r}, which is not supported.")
    return kinds


def normed_qkv(
    layers: Layers, decoder: DecoderGraph, projected: Sequence[Value], norms: tuple[str, str], epsilon: float
) -> Value:
    """Concatenate queries, keys and values. `norms` names the norms for each head of the queries and of the keys."""
    graph, size = layers.graph, decoder.head_size
    query, key, value = projected

    def per_head_norm(y: Value, name: str, heads: int) -> Value:
        normed = layers.rms_norm(graph.reshape(y, -1, size), size, name, epsilon)
        return graph.reshape(unscaled(normed), -1, heads * size)

    query, key = per_head_norm(query, norms[0], decoder.heads), per_head_norm(key, norms[1], decoder.key_value_heads)
    return graph.op("Concat", query, key, value, axis=1)


def short_convolution(layers: Layers, decoder: DecoderGraph, x: ValueBuilder, prefix: str, text: Config) -> Value:
    graph, width, bias = layers.graph, decoder.width, text.get("conv_bias", False)
    projected = layers.linear(x, width, f"{prefix}.in_proj", 3 * width, bias=bias)
    gate_in, gate_out, value = graph.split(projected, width, width, width)
    kernel = layers.checkpoint.take(f"{prefix}.conv.weight", width, 1, text.get("conv_L_cache", 3))

    def gated(divisors: Floats) -> Value:
        y = decoder.convolve(graph.mul(gate_in, value), kernel[:, 0].T / divisors)
        if bias:
            y = graph.add(y, graph.constant(layers.checkpoint.take(f"{prefix}.conv.bias", width) / divisors))
        return graph.mul(gate_out, y)

    return layers.linear(gated, width, f"{prefix}.out_proj", width, bias=bias)
