"""Test GGUF files from llama.cpp's converter. LLAMA_CPP names its source tree, and LLAMA_CPP_BINARIES its build."""

import base64
import io
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import llm_lfm
from lfm_tasks import Image, ModelError
from llm_lfm import roster
from llm_lfm.engine import drawings
from llm_lfm.engine.sampling import log_softmax
from llm_lfm.engine.store import hub
from llm_lfm.spec import ModelSpec
from support import ask, internals, llama_cpp
from support.random_lfm3 import TINY_LFM3, write_lfm3
from support.random_models import Sizes, edit_json, write_lfm

pytestmark = pytest.mark.skipif("LLAMA_CPP" not in os.environ, reason="needs llama.cpp's source tree in LLAMA_CPP")
needs_build = pytest.mark.skipif("LLAMA_CPP_BINARIES" not in os.environ, reason="needs a build in LLAMA_CPP_BINARIES")
TEXT = "It's 2026: café, 日本, 1234.50 and  two\n\nlines? python"
# These settings differ from the defaults, so that the tests notice if the GGUF reader drops one.
LFM3_ROTARY = {
    "full_attention": {"rope_type": "default", "rope_theta": 300.0, "partial_rotary_factor": 0.25},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
LFM3_IMAGES = {"resample": 2, "image_mean": [0.4] * 3, "size": {"shortest_edge": 2**12, "longest_edge": 2**17}}
SAMPLING = {"do_sample": True, "temperature": 0.3, "top_k": 7, "repetition_penalty": 1.15}


@pytest.fixture(scope="module", params=["random LFM", "random LFM3", pytest.param("real SmolVLM", marks=needs_build)])
def converted(request, tmp_path_factory):
    """The checkpoint, and its GGUF files."""
    folder = tmp_path_factory.mktemp("gguf")
    if request.param == "random LFM3":
        template = (Path(os.environ["LLAMA_CPP"]) / "models" / "templates" / "LFM3.jinja").read_text(encoding="utf-8")
        sizes = replace(TINY_LFM3, kernel=5, vision_theta=1e6)  # llama.cpp supports only this theta.
        text = {"rope_parameters": LFM3_ROTARY, "norm_eps": 1e-3}
        source = write_lfm3(folder / "lfm3", sizes, text=text, processor=LFM3_IMAGES, template=template)
        edit_json(source / "generation_config.json", lambda config: config.update(SAMPLING))
    elif request.param == "random LFM":
        source = write_lfm(
            folder / "lfm",
            Sizes(width=128, inner=192, heads=2, key_value_heads=1, vision_width=64, vision_heads=2, vision_layers=3),
        )
        edit_json(source / "config.json", lambda config: config["vision_config"].update(layer_norm_eps=1e-6))
    else:
        source = shutil.copytree(hub.download(roster.BUILT_IN["smolvlm"])[0], folder / "smolvlm")
        edit_json(source / "preprocessor_config.json", lambda found: found.update(size={"longest_edge": 1024}))
    files = [folder / "model.gguf", folder / "mmproj.gguf"]
    kinds = dict.fromkeys(files, "f32" if "LFM" in request.param else "f16")
    llama_cpp.convert(sys.executable, Path(os.environ["LLAMA_CPP"]), source, kinds)
    return source, files


def from_gguf(files, **settings):
    return llm_lfm.load(ModelSpec("gguf", str(files[0]), "fp32", mmproj=str(files[1]), **settings))


def test_they_give_the_checkpoints_tokens_and_logits(converted):
    source, files = converted
    ours, checkpoint = from_gguf(files), llm_lfm.load(source, precision="fp32")
    request = ask(Image.open(drawings.busy_scene().resize((1100, 500))), TEXT, max_tiles=2)
    np.testing.assert_array_equal(internals(ours).prompt(request).tokens, internals(checkpoint).prompt(request).tokens)
    np.testing.assert_allclose(ours.next_token_logits(request), checkpoint.next_token_logits(request), atol=5e-3)
    assert internals(ours).processor.free_text_sampling == internals(checkpoint).processor.free_text_sampling


def test_a_file_alone_reads_text_and_a_wrong_or_cut_one_is_named(converted, tmp_path):
    source, files = converted
    (cut := tmp_path / "cut.gguf").write_bytes(files[1].read_bytes()[:300_000])
    for pair, message in (
        ((files[1], files[1]), "only a vision tower"),
        ((files[0], files[0]), "not the mmproj"),
        ((files[0], cut), "cut.gguf is damaged"),
    ):
        with pytest.raises(ModelError, match=message):
            from_gguf(pair)
    alone, checkpoint = (llm_lfm.load(model, precision="fp32") for model in (files[0], source))
    np.testing.assert_allclose(alone.next_token_logits(ask(TEXT)), checkpoint.next_token_logits(ask(TEXT)), atol=5e-3)


@needs_build
@pytest.mark.parametrize("with_picture", [False, True])
def test_the_top_eight_first_step_logits_equal_llama_cpps(converted, with_picture):
    source, files = converted
    question = " ".join(["What is this?"] * 10)  # It is several times as long as the tiny LFM3's sliding window.
    ours = from_gguf(files)
    drawings.busy_scene().save(file := io.BytesIO(), "PNG")
    request = ask(*[Image.open(file.getvalue())] * with_picture, question, detail="high")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    content = [
        *[{"type": "image_url", "image_url": {"url": url}}] * with_picture,
        {"type": "text", "text": question},
    ]
    with llama_cpp.server(Path(os.environ["LLAMA_CPP_BINARIES"]), files, threads=2, slots=1) as post:
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "temperature": 0}
        reply = post(body | {"logprobs": True, "top_logprobs": 8, "logit_bias": [[" the", 100]]})
    theirs = {top["id"]: top["logprob"] for top in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]}
    logits = log_softmax(ours.next_token_logits(request))
    gap = max(abs(logits[token] - logprob) for token, logprob in theirs.items())
    print(
        json.dumps({"tokens": [ours.count_tokens(request), reply["usage"]["prompt_tokens"]], "largest gap": float(gap)})
    )
    shared = set(np.argsort(-logits)[:8].tolist()) & theirs.keys()
    if ours.count_tokens(request) == reply["usage"]["prompt_tokens"]:
        assert len(shared) == 8 and gap < 0.02
    else:  # Around SmolVLM's tiles, llama.cpp's prompt has one token more than that of transformers and llm-lfm.
        assert source.name == "smolvlm"
        assert with_picture and len(shared) >= 7 and logits.argmax() == max(theirs, key=theirs.get)
