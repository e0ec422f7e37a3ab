"""LFM3's decoder. To LFM2's it adds sliding-window attention, a gate on each head, and a norm after each block."""

from lfm_tasks import ModelError

from ..families.base import Config
from . import lfm2
from .decoder_graph import DecoderGraph, SlidingWindow
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled
from .portable_graph import decoder_graph

CONV, FULL, SLIDING = "conv", "full_attention", "sliding_attention"
# transformers uses these values where a config has none.
DEFAULTS = {
    "vocab_size": 128_000,
    "hidden_size": 2048,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "norm_eps": 1e-5,
    "conv_L_cache": 7,
    "sliding_window": 256,
    "use_sandwich_norm": True,
    "use_attention_gate": True,
}
DEFAULT_ROTARY = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
}
# Any other value of these settings asks for something that the graph does not compute.
ONLY_SUPPORTED = {"model_type": "lfm3", "attention_bias": False, "is_causal": True, "d1_attention": None}


def build_decoder(layers: Layers, config: Config) -> None:
    graph, text = layers.graph, DEFAULTS | dict(config.get("text_config", config))
    prefix = lfm2.TEXT if "text_config" in config else "model"
    text["norm_eps"] = text.get("rms_norm_eps", text["norm_eps"])  # transformers accepts either name.
    _refuse_unsupported(text | {"d1_attention": config.get("d1_attention")})
    kinds = _layer_kinds(text)
    window = _window(text) if SLIDING in kinds else None
    full = text | {"rope_parameters": _rotary(text, FULL) if FULL in kinds else None, "rope_scaling": None}
    decoder = decoder_graph(layers, full, len(kinds) - kinds.count(CONV), default_theta=1e6, window=window)
    width, epsilon = decoder.width, text["norm_eps"]

    def add(residual: Value, y: Value, norm: str) -> Value:
        if text["use_sandwich_norm"]:
            y = unscaled(layers.rms_norm(y, width, norm, epsilon))
        return graph.add(residual, y)

    def stack() -> ValueBuilder:
        x = decoder.embeddings
        for index, kind in enumerate(kinds):
            layer = f"{prefix}.layers.{index}"
            normed = layers.rms_norm(x, width, f"{layer}.operator_norm", epsilon)
            if kind == CONV:
                y = lfm2.short_convolution(layers, decoder, normed, f"{layer}.conv", text)
            else:
                y = _attention(layers, decoder, normed, f"{layer}.self_attn", text, is_sliding=kind == SLIDING)
                x = decoder.attended_rows(x)
            x = add(x, y, f"{layer}.post_operator_norm")
            x = add(x, lfm2.feed_forward(layers, x, width, layer, epsilon), f"{layer}.post_ffn_norm")
        return layers.rms_norm(x, width, f"{prefix}.embedding_norm", epsilon)

    lfm2.finish(layers, decoder, stack, prefix, config)


def _attention(
    layers: Layers, decoder: DecoderGraph, x: ValueBuilder, prefix: str, text: Config, *, is_sliding: bool
) -> Value:
    graph, heads, size = layers.graph, decoder.heads, decoder.head_size
    # Published checkpoints call it gate_proj, and transformers' modules call it g_proj.
    name = f"{prefix}.g_proj" if f"{prefix}.g_proj.weight" in layers.checkpoint else f"{prefix}.gate_proj"
    gate = {name: heads} if text["use_attention_gate"] else {}
    query, key, value, *gates = layers.joined_linears(x, decoder.width, decoder.projections(prefix) | gate)
    norms = (f"{prefix}.q_norm", f"{prefix}.k_norm")
    qkv = lfm2.normed_qkv(layers, decoder, (query, key, value), norms, text["norm_eps"])
    y = decoder.attention(qkv, is_sliding=is_sliding)
    if gates:
        shares = graph.reshape(graph.op("Sigmoid", decoder.attended_rows(gates[0])), -1, heads, 1)
        y = graph.reshape(graph.mul(graph.reshape(y, -1, heads, size), shares), -1, heads * size)
    return layers.linear(layers.scalable(y), heads * size, f"{prefix}.o_proj", decoder.width)


def _refuse_unsupported(text: Config) -> None:
    for key, supported in ONLY_SUPPORTED.items():
        if text.get(key) not in (supported, None):
            raise ModelError(f"config.json gives the decoder's {key} as {text[key]!r}, which is not supported.")


def _layer_kinds(text: Config) -> list[str]:
    count = text["num_hidden_layers"]
    usual = [FULL if n % 4 == 2 else SLIDING if n and n % 4 == 0 else CONV for n in range(count)]
    return lfm2.checked_kinds(text.get("layer_types") or usual, {CONV, FULL, SLIDING})


def _window(text: Config) -> SlidingWindow:
    if type(tokens := text["sliding_window"]) is not int or tokens < 1:
        raise ModelError(f"config.json has {SLIDING} layers, so sliding_window must be at least 1, not {tokens!r}.")
    return SlidingWindow(tokens=tokens, rope_parameters=_rotary(text, SLIDING))


def _rotary(text: Config, kind: str) -> Config:
    """Each kind of attention has its own rotary embedding."""
    by_kind: Config = text.get("rope_scaling") or text.get("rope_parameters") or DEFAULT_ROTARY
    if not by_kind.get(kind):
        raise ModelError(f"config.json has {kind} layers, but its rope_parameters have no entry for them.")
    rope = dict(by_kind[kind])
    # Liquid's configs say "default" beside a partial_rotary_factor, and mean what transformers calls "proportional".
    is_default = rope.get("rope_type", rope.get("type", "default")) == "default"
    return rope | {"rope_type": "proportional", "factor": 1} if is_default else rope
