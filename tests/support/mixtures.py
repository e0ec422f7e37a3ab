"""Write adapters, X-LoRAs and AnyMoE gates with random weights, as PEFT and mistral.rs save them."""

import json
import re

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

DECODER_LINEAR = r"model\.(language_model\.|text_model\.)?layers\.\d+\..*(_proj|\.w\d)"


def linear_shapes(model, pattern=DECODER_LINEAR):
    """The shapes of a checkpoint's linear layers, by name."""
    with safe_open(model / "model.safetensors", "numpy") as file:
        shapes = {name.removesuffix(".weight"): file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    return {name: shape for name, shape in shapes.items() if re.fullmatch(pattern, name)}


def normal(random, spread, *shape):
    return random.normal(0, spread, shape).astype(np.float32)


def write_adapter(folder, shapes, seed, rank=4, size=0.3):
    """`size` is that of the update, relative to a layer that keeps the size of its input."""
    folder.mkdir(parents=True, exist_ok=True)
    random, tensors = np.random.default_rng(seed), {}
    for name, (outputs, inputs) in shapes.items():
        tensors[f"base_model.model.{name}.lora_A.weight"] = normal(random, inputs**-0.5, rank, inputs)
        tensors[f"base_model.model.{name}.lora_B.weight"] = normal(random, size * rank**-0.5, outputs, rank)
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))
    return folder


def write_xlora(folder, shapes, width, *, adapters=3, rank=4, seed=0, **config):
    """A layer-wise X-LoRA, with a classifier of one layer."""
    for number in range(adapters):
        write_adapter(folder / str(number), shapes, [seed, number], rank)
    random, outputs = np.random.default_rng(seed), adapters * len(shapes)
    classifier = {"weight": normal(random, 2 * width**-0.5, outputs, width), "bias": normal(random, 0.5, outputs)}
    prefix = "base_model.internal_xlora_classifier.layers.0"
    save_file({f"{prefix}.{name}": tensor for name, tensor in classifier.items()}, folder / "adapter_model.safetensors")
    usual = {"peft_type": "XLORA", "layerwise_scalings": True, "adapters": dict.fromkeys(map(str, range(adapters)), "")}
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    return folder


def write_gate(path, layers, experts, width, seed=0):
    """`experts` does not count the base model."""
    random, tensors = np.random.default_rng(seed), {}
    for layer in layers:
        tensors[f"moe_gate.{layer}.weight"] = normal(random, width**-0.5, experts + 1, width)
        tensors[f"moe_gate.{layer}.bias"] = normal(random, 0.1, experts + 1)
    save_file(tensors, path)
    return path
