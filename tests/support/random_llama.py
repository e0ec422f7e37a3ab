"""Write a tiny Llama with random weights, as a checkpoint or in llama.cpp's format before GGUF."""

import json
import struct

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

from . import tokenizer
from .mixtures import normal

WIDTH, INNER, HEADS, LAYERS, VOCABULARY = 64, 96, 4, 3, 1024
# The names in Meta's original checkpoints, which GGML files kept.
GGML_NAMES = {
    "model.embed_tokens": "tok_embeddings", "lm_head": "output", "model.norm": "norm", "model.layers": "layers",
    "input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "feed_forward.w1", "mlp.down_proj": "feed_forward.w2", "mlp.up_proj": "feed_forward.w3",
    **{f"self_attn.{letter}_proj": f"attention.w{letter}" for letter in "qkvo"},
}  # fmt: skip


def write_llama(folder, key_value_heads=2, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    random, keys = np.random.default_rng(seed), WIDTH // HEADS * key_value_heads
    linears = {"self_attn.q": (WIDTH, WIDTH), "self_attn.k": (keys, WIDTH), "self_attn.v": (keys, WIDTH)}
    linears |= {"self_attn.o": (WIDTH, WIDTH), "mlp.gate": (INNER, WIDTH), "mlp.up": (INNER, WIDTH)}
    linears |= {"mlp.down": (WIDTH, INNER)}
    weights = {"model.embed_tokens": normal(random, 1, VOCABULARY, WIDTH), "model.norm": 1 + normal(random, 0.1, WIDTH)}
    weights["lm_head"] = normal(random, 3 * WIDTH**-0.5, VOCABULARY, WIDTH)
    for layer in (f"model.layers.{number}" for number in range(LAYERS)):
        weights |= {f"{layer}.{name}_proj": normal(random, shape[1] ** -0.5, *shape) for name, shape in linears.items()}
        weights |= {f"{layer}.{name}_layernorm": 1 + normal(random, 0.1, WIDTH) for name in ("input", "post_attention")}
    save_file(
        {f"{name}.weight": tensor for name, tensor in weights.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    config = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": INNER, "vocab_size": VOCABULARY}
    config |= {"num_attention_heads": HEADS, "num_key_value_heads": key_value_heads, "num_hidden_layers": LAYERS}
    (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 5e-6, "tie_word_embeddings": False}))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer.description(0)))
    (folder / "chat_template.jinja").write_text(tokenizer.TEMPLATE.replace("bos_token", "''"))
    return folder


def write_ggml(path, checkpoint, kind="F32", version=3):
    """Write a checkpoint as GGJT. Its matrices get the type `kind`."""
    kind, head_size = gguf.GGMLQuantizationType[kind], WIDTH // HEADS
    file_type = gguf.LlamaFileType["ALL_F32" if kind.name == "F32" else f"MOSTLY_{kind.name}"]
    with path.open("wb") as file:
        file.write(struct.pack("<4s8I", b"tjgg", version, VOCABULARY, WIDTH, 32, HEADS, LAYERS, head_size, file_type))
        for text in (f" t{number}".encode() for number in range(VOCABULARY)):
            file.write(struct.pack(f"<I{len(text)}sf", len(text), text, 0))
        for name, tensor in load_file(checkpoint / "model.safetensors").items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):  # The two rows of a rotary pair go side by side.
                tensor = tensor.reshape(-1, 2, head_size // 2, WIDTH).swapaxes(1, 2).reshape(tensor.shape)
            for ours, theirs in GGML_NAMES.items():
                name = name.replace(ours, theirs)
            own = kind if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
            file.write(struct.pack(f"<{3 + tensor.ndim}I", tensor.ndim, len(name), own, *tensor.shape[::-1]))
            file.write(name.encode())
            file.write(bytes(-file.tell() % 32) + gguf.quantize(tensor, own).tobytes())
    return path
