"""X-LoRA against PEFT, and AnyMoE against a few lines of torch, on random weights."""

import copy
import json
import shutil
from contextlib import closing

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import llm_lfm
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.spec import Adapter, AnyMoe, ModelSpec
from support import internals
from support.mixtures import write_gate
from support.random_lfm3 import write_lfm3
from support.random_llama import write_llama
from support.random_models import write_text_lfm

TOKENS = np.random.default_rng(0).integers(501, 800, 40).tolist()
READ = [14, *range(29, 40)]
TOLERANCE = 1e-4  # As a share of the logits' standard deviation.
WRITERS = {"llama": write_llama, "lfm2": write_text_lfm, "lfm3": lambda folder: write_lfm3(folder, has_vision=False)}
LAYERWISE = {"layerwise_scalings": True, "xlora_depth": 3, "xlora_size": 24}
SETTINGS = {
    "defaults": {},
    "layer-wise": LAYERWISE | {"softmax_temperature": 0.4, "global_scaling_weight": 1.7},
    "top-k": LAYERWISE | {"top_k_lora": 2, "xlora_dropout_p": 0},
    "top-k softmax": LAYERWISE | {"top_k_lora": 2, "enable_softmax": False, "enable_softmax_topk": True},
    "first pass with adapters": LAYERWISE | {"scaling_pass_value": 0.5, "global_scaling_weight": 0.8},
    "first pass with top-k": {"scaling_pass_value": 0.7, "top_k_lora": 2, "enable_softmax_topk": True},
}


def reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_cache=False).eval()


def with_adapter(base, folder, targets="all-linear", rank=2):
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=targets, r=rank, lora_alpha=3, init_lora_weights=False
    )
    model = peft.get_peft_model(reference(base), config)
    model.save_pretrained(folder)
    return model


def with_xlora(base, folder, targets=("all-linear",) * 3, **settings):
    torch.manual_seed(0)
    adapters = {str(number): str(folder.with_name(f"adapter{number}")) for number in range(len(targets))}
    for number, (path, own) in enumerate(zip(adapters.values(), targets, strict=True)):
        with_adapter(base, path, own, 2 + number % 3)
    model = reference(base)
    config = peft.XLoraConfig(
        task_type="CAUSAL_LM", hidden_size=model.config.hidden_size, adapters=adapters, **settings
    )
    model = peft.get_peft_model(model, config).eval()
    for parameter in model.base_model.internal_xlora_classifier.parameters():
        parameter.data *= 3  # Each token then gets clearly different scalings.
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def their_logits(model):
    """In fp32, the reference's own rounding would take up more than half of the tolerance."""
    return model.double()(input_ids=torch.tensor([TOKENS])).logits[0, READ].numpy()


def our_logits(base, is_portable=False, **settings):
    """Feed two chunks, of which only the last tokens are read, and then ten tokens one at a time."""
    precision = {"precision": "fp16", "layers": {"decoder": "fp32"}} if is_portable else {"precision": "fp32"}
    decoder = internals(llm_lfm.load(ModelSpec("mixture", str(base), **precision, **settings))).decoder
    pieces = [TOKENS[:15], TOKENS[15:30], *([token] for token in TOKENS[30:])]
    with closing(decoder.new_state(1)) as state:
        steps = (decoder.step([StepInput(state, decoder.embed(piece), [len(piece) - 1])]) for piece in pieces)
        return np.concatenate([output.logits for [output] in steps])


def assert_close(ours, theirs, base):
    np.testing.assert_allclose(ours, theirs, atol=TOLERANCE * theirs.std(), rtol=0)
    assert np.abs(their_logits(reference(base)) - theirs).max() > 0.1 * theirs.std()


@pytest.mark.filterwarnings("ignore:`enable_softmax_topk`")
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_xlora_equals_peft(tmp_path, family, settings):
    base = WRITERS[family](tmp_path / "base")
    model = with_xlora(base, tmp_path / "xlora", **SETTINGS[settings])
    assert_close(our_logits(base, lora=[Adapter(str(tmp_path / "xlora"))]), their_logits(model), base)


@pytest.mark.parametrize("is_portable", [False, True])
def test_xlora_on_lfm3_and_in_the_graph_for_other_devices(tmp_path, is_portable):
    base = WRITERS["lfm3"](tmp_path / "base")
    model = with_xlora(base, tmp_path / "xlora", **SETTINGS["top-k"])
    assert_close(our_logits(base, is_portable, lora=[Adapter(str(tmp_path / "xlora"))]), their_logits(model), base)


def test_eleven_adapters_with_different_layers_that_lie_outside_the_folder(tmp_path):
    base, targets = write_llama(tmp_path / "base"), [["v_proj", "down_proj"], ["q_proj", "up_proj"], ["v_proj"]] * 4
    model = with_xlora(base, tmp_path / "xlora", targets[:11], **LAYERWISE)
    for number in range(11):
        shutil.rmtree(tmp_path / "xlora" / str(number))
    model.base_model.set_global_scaling_weight(0.5)
    assert_close(our_logits(base, lora=[Adapter(str(tmp_path / "xlora"), 0.5)]), their_logits(model), base)


@pytest.mark.parametrize("has_relu", [False, True])
def test_xlora_in_the_files_of_mistral_rs(tmp_path, has_relu):
    """The ordering file reverses the layers and the adapters, and the classifier's outputs are reversed to match."""
    base, folder = write_llama(tmp_path / "base"), tmp_path / "theirs"
    model = with_xlora(base, tmp_path / "xlora", **SETTINGS["top-k"])
    modules = model.base_model.lora_model.model.named_modules()
    layers = [name for name, module in modules if isinstance(module, peft.tuners.lora.Linear)]
    for number in range(3):
        shutil.copytree(tmp_path / f"adapter{number}", folder / f"adapter_{number}")
    order = [f"adapter_{number}" for number in (2, 1, 0)]
    (folder / "ordering.json").write_text(
        json.dumps({"order": order, "layers": {n: i for i, n in enumerate(layers[::-1])}})
    )
    config = LAYERWISE | {"adapters": order, "top_k_lora": 2, "enable_relu_and_dropout": has_relu}
    (folder / "xlora_config.json").write_text(json.dumps(config))
    classifier = model.base_model.internal_xlora_classifier
    first, _, second, _, last = classifier.layers
    tensors = {
        f"inner.{n}.{key}": value
        for n, layer in enumerate((first, second))
        for key, value in layer.state_dict().items()
    }
    save_file(
        tensors | {f"last.{key}": value.flip(0) for key, value in last.state_dict().items()},
        folder / "xlora_classifier.safetensors",
    )
    if not has_relu:
        classifier.layers = torch.nn.Sequential(first, second, last)
    assert_close(our_logits(base, lora=[Adapter(str(folder))]), their_logits(model), base)


class MixedLayer(torch.nn.Module):
    def __init__(self, experts, weight, bias):
        super().__init__()
        self.experts, self.weight, self.bias = torch.nn.ModuleList(experts), weight.double(), bias.double()

    def forward(self, x):
        self.chosen = (x[0] @ self.weight.T + self.bias).softmax(-1).argmax(-1).tolist()
        return torch.stack([self.experts[expert](token) for token, expert in zip(x[0], self.chosen, strict=True)])[None]


@pytest.mark.parametrize(
    ("family", "is_portable"), [("llama", False), ("lfm2", False), ("lfm3", False), ("lfm2", True)]
)
def test_anymoe_equals_torch(tmp_path, family, is_portable):
    torch.manual_seed(0)
    base, block = WRITERS[family](tmp_path / "base"), "mlp" if family == "llama" else "feed_forward"
    model = reference(base)
    tuned, layers = copy.deepcopy(model), [0, len(model.model.layers) - 1]
    for parameter in tuned.parameters():
        parameter.data += torch.randn_like(parameter) * parameter.std() / 2
    tuned.save_pretrained(tmp_path / "tuned")
    adapted = with_adapter(base, tmp_path / "adapter").merge_and_unload()
    gates = load_file(write_gate(tmp_path / "gate.safetensors", [*layers, 1], 2, model.config.hidden_size))
    for layer in layers:
        experts = [getattr(source.model.layers[layer], block) for source in (model, tuned, adapted)]
        mixed = MixedLayer(experts, gates[f"moe_gate.{layer}.weight"], gates[f"moe_gate.{layer}.bias"])
        setattr(model.model.layers[layer], block, mixed)
    anymoe = AnyMoe([str(tmp_path / "tuned"), str(tmp_path / "adapter")], str(tmp_path), layers)
    assert_close(our_logits(base, is_portable, anymoe=anymoe), their_logits(model), base)
    assert set(getattr(model.model.layers[0], block).chosen) == {0, 1, 2}
