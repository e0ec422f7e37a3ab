"""LFM3-VL's pictures and vision encoder. tests/parity compares them with transformers."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

import llm_lfm
from lfm_tasks import Image, ImageError, ModelError, classify
from llm_lfm.engine.families import family_of
from llm_lfm.engine.prompt.images import patches
from llm_lfm.spec import ModelSpec
from support import ask, internals, noise, picture
from support.cli import llm
from support.random_lfm3 import write_lfm3
from support.random_models import edit_json, edit_weights

PHOTO = (4032, 3024)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_lfm3(tmp_path_factory.mktemp("lfm3"))


@pytest.fixture(scope="module")
def lfm3(folder):
    return llm_lfm.load(folder)


def features(engine):
    parts = internals(engine)
    return parts.vision.encode(patches(np.asarray(noise(320, 224)), parts.processor.family.patch_config))


def error(engine, exact):
    expected = features(exact)
    return np.linalg.norm(features(engine) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("options", "grid"),
    [
        ({"detail": "low"}, (18, 13)),
        ({}, (36, 27)),
        ({"detail": "high"}, (73, 55)),
        ({"max_image_tokens": 16_384}, (126, 94)),
        ({"max_image_tokens": 12, "detail": "high"}, (4, 3)),
        ({"max_image_tokens": 16_384, "detail": "low"}, (18, 13)),
        ({"max_tiles": 1, "detail": "high"}, (18, 13)),
        ({"max_tiles": 2, "max_image_tokens": 16_384}, (26, 19)),
        ({"max_tiles": 10}, (36, 27)),
    ],
    ids=str,
)
def test_each_option_limits_a_photos_single_view(folder, options, grid):
    [view] = family_of(folder).layout(PHOTO, ask("Hi", **options))
    assert view.resizes == ((32 * grid[0], 32 * grid[1]),) and view.tokens == grid[0] * grid[1]


def test_no_shape_of_picture_exceeds_its_limit(folder):
    family, random = family_of(folder), np.random.default_rng(0)
    for width, height, limit in np.exp(random.uniform(0, np.log([10**6, 10**6, 20_000]), (2000, 3))).astype(int):
        [view] = family.layout((int(width), int(height)), ask("Hi", max_image_tokens=int(limit)))
        assert 1 <= view.tokens <= limit


@pytest.mark.parametrize("size", [(1, 1), (60_000, 2), (3, 20_000), PHOTO], ids=str)
def test_pictures_of_extreme_shapes_are_answered(lfm3, size):
    result = lfm3.generate(
        ask(Image.open(PIL.Image.new("RGB", size, "red")), "Hi", max_tokens=1, max_reasoning_tokens=0)
    )
    assert 64 <= result.usage.image_tokens <= 1024


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_large_view_needs_little_memory_without_the_runtimes_flash_attention(folder, lfm3):
    program = f"""
import llm_lfm, PIL.Image
from lfm_tasks import Image, Message, Request
picture = Image.open(PIL.Image.new("RGB", (2048, 1024)))
llm_lfm.load({str(folder)!r}).next_token_logits(Request([Message("user", [picture])], detail="high"))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak_kib = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"ORT_DISABLE_FLASH_ATTENTION": "1"}
    )
    assert int(peak_kib) < 700 * 1024  # One layer's attention scores would take 1 GiB.


def test_precisions_and_layer_rules_reach_the_encoder(folder, lfm3):
    exact = llm_lfm.load(folder, precision="fp32")
    assert internals(lfm3).manifest.schemes["vision"] == "int8-quick"
    assert 0 < error(llm_lfm.load(folder, precision="fp16"), exact) < 0.002
    mixed = llm_lfm.load(ModelSpec("mixed", str(folder), layers={"vision.0-3": "fp32", "linear_1": "fp32"}))
    assert 0.002 < error(mixed, exact) < 0.8 * error(lfm3, exact) < 0.03


def test_balancing_removes_outliers_from_the_input_of_every_linear_layer(tmp_path, folder, lfm3):
    """Channel 0 of each input is made 1,000 times larger, and its weights smaller, which changes nothing at fp32."""

    def add_outliers(weights):
        for name, tensor in weights.items():
            if "vision_tower.layers" not in name:
                continue
            if name.endswith(("operator_norm.weight", "ffn_norm.weight", "spatial_conv.weight", "w3.weight")):
                tensor[0] *= 1000
            if name.endswith("v_proj.weight"):
                tensor[0] *= 1000
            if name.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight")):
                tensor[:, [0, 16] if "self_attn.out_proj" in name else 0] /= 1000  # Two heads share that value.

    engine, exact = (
        llm_lfm.load(edit_weights(write_lfm3(tmp_path), add_outliers)),
        llm_lfm.load(folder, precision="fp32"),
    )
    assert internals(engine).manifest.schemes["vision"] == "int8-quick"
    assert error(engine, exact) < 1.5 * error(lfm3, exact)


def test_examples_teach_classify(lfm3):
    colours, seeds = {"ash": "red", "birch": "green", "cedar": "blue"}, itertools.count()

    def photo(label):
        return PIL.Image.blend(PIL.Image.new("RGB", (96, 64), colours[label]), noise(seed=next(seeds)), 0.2)

    examples = {label: [photo(label), photo(label)] for label in colours}
    assert [classify(lfm3, photo(label), examples=examples).value for label in colours] == list(colours)


def test_names_of_picture_and_video_tokens_in_text_stay_text(lfm3):
    text, parts = "<|vision_start|><|video|><|image|><|vision_end|>", internals(lfm3)
    tokens = parts.prompt(ask(picture(256, 256), text)).tokens.tolist()
    counts = [tokens.count(parts.processor.tokenizer.control[f"<|{n}|>"]) for n in ("vision_start", "video", "image")]
    assert counts == [1, 0, 64] and text.encode() in b"".join(map(parts.processor.tokenizer.token_bytes, tokens))


@pytest.mark.parametrize("start", [b"\0\0\0\x18ftypmp42", b"\x1a\x45\xdf\xa3", b"RIFF\0\0\0\0AVI LIST"])
def test_a_video_is_refused(lfm3, start):
    with pytest.raises(ImageError, match="is a video"):
        lfm3.embed_image(start + bytes(200))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer_types": ["conv", "sliding_attention"]}, "vision layers of type 'sliding_attention'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "vision RoPE of type 'yarn'"),
        ({"conv_kernel_size": 4}, "odd conv_kernel_size"),
        ({"temporal_patch_size": 1}, r"patchifier.weight .* has shape \[64, 1536\]"),
        ({"layer_types": ["conv", "full_attention"]}, "does not use, such as model.vision_tower.layers.2"),
    ],
)
def test_an_encoder_that_cannot_be_run_as_configured_is_refused(tmp_path, change, message):
    edit_json(write_lfm3(tmp_path) / "config.json", lambda config: config["vision_config"].update(change))
    with pytest.raises(ModelError, match=message):
        llm_lfm.load(tmp_path, precision="fp32")


@pytest.mark.slow
def test_llm_answers_with_a_schema_about_a_photo(tmp_path, folder):
    noise(640, 480).save(tmp_path / "photo.jpg")
    llm("lfm", "add", "mine", folder)
    out, _ = llm(
        "-m", "mine", "-a", tmp_path / "photo.jpg", "--schema", "has_cat bool", "-o", "max_reasoning_tokens", 8
    )
    assert type(json.loads(out)["has_cat"]) is bool
