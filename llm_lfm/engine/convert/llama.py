"""SmolLM2 and SmolVLM: a Llama decoder. SmolVLM adds a SigLIP vision encoder and a one-layer projector."""

from lfm_tasks import ModelError

from ..families.base import Config
from . import siglip
from .layers import Layers, ValueBuilder
from .portable_graph import decoder_graph

TEXT = "model.text_model"
# transformers uses these values where a SmolVLM config has none.
TOWER_DEFAULTS = {"hidden_size": 1152, "num_hidden_layers": 12, "num_attention_heads": 16}


def build_vision(layers: Layers, config: Config) -> None:
    tower, merge = TOWER_DEFAULTS | config["vision_config"], config.get("scale_factor", 2)
    x = siglip.tower(layers, tower, "model.vision_model", tower["num_hidden_layers"], merge)
    width = config["text_config"]["hidden_size"]
    merged = tower["hidden_size"] * merge**2
    x = layers.linear(layers.scalable(x), merged, "model.connector.modality_projection.proj", width)
    layers.graph.output("features", x, "tokens", width)


def build_decoder(layers: Layers, config: Config) -> None:
    graph = layers.graph
    text = {"num_attention_heads": 32, "num_hidden_layers": 32} | dict(config.get("text_config", config))
    prefix = TEXT if "text_config" in config else "model"
    for key, supported in (("model_type", "llama"), ("hidden_act", "silu")):
        if text.get(key, supported) != supported:
            raise ModelError(f"config.json gives the decoder's {key} as {text[key]!r}; only {supported} is supported.")
    decoder = decoder_graph(layers, text, text["num_hidden_layers"], default_theta=1e4)
    width, epsilon = decoder.width, text.get("rms_norm_eps", 1e-6)

    def stack() -> ValueBuilder:
        x = decoder.embeddings
        for index in range(text["num_hidden_layers"]):
            layer = f"{prefix}.layers.{index}"
            normed = layers.rms_norm(x, width, f"{layer}.input_layernorm", epsilon)
            [qkv] = layers.linears(normed, width, decoder.projections(f"{layer}.self_attn"), fused=True)
            x = decoder.attend(qkv, f"{layer}.self_attn.o_proj", residual=x)
            normed = layers.rms_norm(x, width, f"{layer}.post_attention_layernorm", epsilon)
            x = graph.add(
                x, layers.gated_mlp(normed, width, *(f"{layer}.mlp.{n}_proj" for n in ("gate", "up", "down")))
            )
        return layers.rms_norm(x, width, f"{prefix}.norm", epsilon)

    tied = config.get("tie_word_embeddings", False) and "lm_head.weight" not in layers.checkpoint
    decoder.finish(stack, f"{prefix}.embed_tokens", tied)
