"""LFM3-VL against transformers and peft, on random weights. Every prompt is longer than the sliding window."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

import llm_lfm
from lfm_tasks import Image
from llm_lfm.engine.families import family_of
from llm_lfm.spec import Adapter, ModelSpec
from support import ask, noise
from support.random_lfm3 import LFM3_2B, TEMPLATE, TINY_LFM3, write_lfm3
from support.random_models import edit_json, edit_weights

QUESTION = "What is in this picture?"
UNRESIZED = [noise(256, 288), noise(448, 160, seed=1)]  # Both sides get exactly the same pixels from these.
SHAPES = {
    "one key for all heads": replace(TINY_LFM3, vision_layers="AAc", vision_key_value_heads=1, layers="sAc", window=5),
    "a key for each head": replace(TINY_LFM3, vision_width=72, vision_heads=3, vision_key_value_heads=3, projector=50),
    "other patches": replace(TINY_LFM3, patch=8, merge=3, frames=1, vision_kernel=5, layers="Acss", head_size=16),
    "the 2B's layers and heads, at less width": replace(
        LFM3_2B, width=128, inner=128, heads=4, key_value_heads=1, vocabulary=1024, tokenizer_size=0, logit_spread=3,
        vision_width=256, vision_heads=4, vision_key_value_heads=2, vision_inner=128, projector=128,
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_lfm3(tmp_path_factory.mktemp("lfm3"))


@pytest.fixture(scope="module")
def tiny_pair(folder, pair):
    return pair(folder)


def request(*pictures, **options):
    return ask(*map(Image.open, pictures), QUESTION, **options)


@pytest.mark.parametrize("size", [(1, 1), (256, 256), (100, 300), (656, 496), (1080, 720), (3000, 15)], ids=str)
def test_every_stage_matches_at_each_picture_size(tiny_pair, assert_parity, size):
    assert_parity(*tiny_pair, [noise(*size)])


@pytest.mark.parametrize("shape", SHAPES)
def test_several_pictures_match_in_models_of_other_shapes(tmp_path, pair, assert_parity, shape):
    pictures = [noise(256, 256), noise(420, 290, seed=1), noise(50, 170, seed=2)]
    assert_parity(*pair(write_lfm3(tmp_path, SHAPES[shape], seed=1)), pictures)


def test_sizes_are_rounded_as_the_processor_rounds_them(folder):
    family, random = family_of(folder), np.random.default_rng(0)
    sizes = np.exp(random.uniform(np.log(1), np.log(9000), (3000, 2))).astype(int).tolist()
    sizes += (16 * random.integers(1, 300, (1000, 2))).tolist()  # Half of these sides are halfway between two tokens.
    limits = {256: {"detail": "low"}, 1024: {}, 4096: {"detail": "high"}, 16_384: {"max_image_tokens": 10**6}}
    for tokens, options in limits.items():
        asked = ask("Hi", **options)
        for width, height in (size for size in sizes if max(size) <= 200 * min(size)):
            [view] = family.layout((width, height), asked)
            assert view.resizes == (smart_resize(height, width, 32, 2**16, tokens * 32**2)[::-1],)


@pytest.mark.parametrize(
    "processor",
    [
        {"size": {"shortest_edge": 5000, "longest_edge": 70_000}, "resample": 2},
        {"min_pixels": 20_000, "max_pixels": 30_000, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.5, 0.6, 0.7]},
    ],
    ids=["size", "pixels"],
)
def test_processor_settings_are_read_from_the_folder(tmp_path, pair, assert_parity, processor):
    assert_parity(*pair(write_lfm3(tmp_path, processor=processor)), [noise(40, 30), noise(640, 480)])


def test_a_checkpoint_saved_by_transformers_converts(tmp_path, tiny_pair, pair, assert_parity):
    _, reference = tiny_pair
    reference.model.save_pretrained(tmp_path, max_shard_size="500KB")
    reference.processor.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_parity(*pair(tmp_path), [noise(300, 200)])


def test_missing_settings_get_the_defaults_of_transformers(tmp_path, pair, assert_parity):
    sizes = replace(TINY_LFM3, vision_width=256, vision_heads=16, vision_key_value_heads=8, vision_layers="ccAcA")
    kept = ("model_type", "hidden_size", "intermediate_size", "num_hidden_layers")

    def shorten(config):
        config["vision_config"] = {key: config["vision_config"][key] for key in kept}
        config |= {"projector_bias": False, "projector_hidden_act": "gelu_new"}

    def drop_biases(weights):
        for number in (1, 2):
            del weights[f"model.multi_modal_projector.linear_{number}.bias"]

    edit_json(edit_weights(write_lfm3(tmp_path, sizes), drop_biases) / "config.json", shorten)
    assert_parity(*pair(tmp_path), [noise(300, 200)])


@torch.no_grad()
def test_the_engines_logits_and_vectors_match(tiny_pair):
    ours, reference = tiny_pair
    logits = reference.forward(reference.inputs(UNRESIZED, QUESTION))[0][0]
    np.testing.assert_allclose(ours.engine.next_token_logits(request(*UNRESIZED)), logits, atol=1e-4 * logits.std())
    inputs = reference.inputs(UNRESIZED[:1], QUESTION)
    mean = reference.features(inputs).mean(axis=0)
    np.testing.assert_allclose(ours.engine.embed_image(UNRESIZED[0]), mean / np.linalg.norm(mean), atol=1e-5)


@torch.no_grad()
def test_teaching_reads_a_late_layer_with_each_patch_in_its_place(tiny_pair):
    ours, reference = tiny_pair
    inputs, seen = reference.inputs(UNRESIZED[:1], QUESTION), []
    with reference.model.model.vision_tower.layers[3].operator_norm.register_forward_hook(lambda *a: seen.append(a[2])):
        reference.features(inputs)
    _, grid = ours.parts.vision.encode_for_teaching(reference.views(inputs)[0])
    np.testing.assert_allclose(grid, seen[0].reshape(9, 8, 2, 2, -1).transpose(1, 2).reshape(18, 16, -1), atol=1e-4)


def test_an_adapter_on_every_kind_of_vision_layer_equals_peft(tmp_path, folder, tiny_pair):
    torch.manual_seed(0)
    targets = r".*(vision_tower|projector).*\.(patch_embed|\w+_proj|w\d|linear_\d)"
    config = peft.LoraConfig(target_modules=targets, r=4, lora_alpha=2, init_lora_weights=False)
    base = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(tmp_path)
    assert len(model.targeted_module_names) == 27
    plain, reference = tiny_pair
    expected = model(**reference.inputs(UNRESIZED, QUESTION)).logits[0, -1].detach().numpy()
    tuned = llm_lfm.load(ModelSpec("tuned", str(folder), "fp32", lora=[Adapter(str(tmp_path))]))
    np.testing.assert_allclose(tuned.next_token_logits(request(*UNRESIZED)), expected, atol=1e-3)
    assert np.abs(plain.engine.next_token_logits(request(*UNRESIZED)) - expected).max() > 0.1


@pytest.mark.skipif("LLAMA_CPP" not in os.environ, reason="needs LLAMA_CPP to name llama.cpp's source tree")
def test_the_real_template_gives_the_same_tokens(tmp_path, pair):
    template = (Path(os.environ["LLAMA_CPP"]) / "models/templates/LFM3.jinja").read_text(encoding="utf-8")
    ours, reference = pair(write_lfm3(tmp_path, template=template))
    expected = reference.inputs(UNRESIZED, QUESTION)["input_ids"][0].tolist()
    assert ours.prompt(UNRESIZED, QUESTION).tokens.tolist() == expected
    reference.processor.chat_template = TEMPLATE
    assert reference.inputs(UNRESIZED, QUESTION)["input_ids"][0].tolist() == expected
