"""Compare LFM3's decoder with transformers, on texts that are much longer than the sliding window."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers

import llm_lfm
from lfm_tasks import Image
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.spec import Adapter, ModelSpec
from support import ask, internals, noise
from support.random_lfm3 import TINY_LFM3, write_lfm3
from support.random_models import edit_json, edit_weights

TOKENS = np.random.default_rng(0).integers(501, 800, 600).tolist()
TOLERANCE = 2e-4  # The logits' standard deviation is about 3.
QUESTION = "What is twelve and seven, and how do you know that it is?"
SCALED = {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.75, "factor": 2.0}
SHAPES = {
    "ends in a window": ({"layers": "cAcs", "window": 5}, {}),
    "the 2B's heads and window": (
        {"layers": "scAc", "heads": 16, "key_value_heads": 4, "head_size": 128, "window": 256},
        {},
    ),
    "only windows": ({"layers": "ss", "window": 2, "heads": 3, "key_value_heads": 1, "head_size": 16}, {}),
    "no window": ({"layers": "Acc", "kernel": 3}, {"sliding_window": None}),
    "other switches": (
        {"layers": "csAsc", "window": 33, "kernel": 2},
        {"use_sandwich_norm": False, "use_attention_gate": False, "conv_bias": True, "tie_word_embeddings": False}
        | {"norm_eps": 0.01, "rope_parameters": {"full_attention": {"rope_theta": 100.0}, "sliding_attention": SCALED}},
    ),
}


def reference(folder, kind=transformers.AutoModelForCausalLM, **settings):
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **settings)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model.eval()


@torch.no_grad()
def their_logits(model, tokens):
    return model(input_ids=torch.tensor([tokens])).logits[0].numpy()


def our_logits(engine, tokens):
    """Feed two chunks, and then the last ten tokens one at a time."""
    decoder = internals(engine).decoder
    pieces = [tokens[:21], tokens[21:-10], *([token] for token in tokens[-10:])]
    with closing(decoder.new_state(1)) as state:
        steps = (decoder.step([StepInput(state, decoder.embed(piece), range(len(piece)))]) for piece in pieces)
        return np.concatenate([output.logits for [output] in steps])


def portable(folder):
    """Only fp16 has the portable graph on the CPU. The rule makes every layer of it fp32."""
    return llm_lfm.load(ModelSpec("portable", str(folder), "fp16", layers={"decoder": "fp32"}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_lfm3(tmp_path_factory.mktemp("lfm3"), has_vision=False)


@pytest.mark.parametrize("name", SHAPES)
def test_logits_at_every_position(tmp_path, name):
    sizes, text = SHAPES[name]
    write_lfm3(tmp_path, replace(TINY_LFM3, **sizes), has_vision=False, text=text)
    tokens = TOKENS if "2B" in name else TOKENS[:100]
    expected = their_logits(reference(tmp_path), tokens)
    for engine in (llm_lfm.load(tmp_path, precision="fp32"), portable(tmp_path)):
        np.testing.assert_allclose(our_logits(engine, tokens), expected, atol=TOLERANCE)


@pytest.mark.parametrize("change", [-1, 1])
def test_the_tolerance_would_show_a_window_that_is_off_by_one(folder, change):
    other = their_logits(reference(folder, sliding_window=TINY_LFM3.window + change), TOKENS[:100])
    errors = np.abs(our_logits(llm_lfm.load(folder, precision="fp32"), TOKENS[:100]) - other).max(axis=1)
    shorter = TINY_LFM3.window + min(change, 0)
    assert errors[:shorter].max() < TOLERANCE < errors[shorter:].min() / 10


def test_liquids_own_spellings_mean_the_same(tmp_path, folder):
    """Liquid's config calls the partial rotation "default". llama.cpp's converter also reads that as partial."""

    def rename(weights):
        weights.update({name.replace("gate_proj", "g_proj"): weights.pop(name) for name in list(weights)})

    edit_weights(write_lfm3(tmp_path, has_vision=False), rename)
    edit_json(
        tmp_path / "config.json", lambda text: text["rope_parameters"]["full_attention"].update(rope_type="default")
    )
    ours = our_logits(llm_lfm.load(tmp_path, precision="fp32"), TOKENS[:100])
    np.testing.assert_allclose(ours, their_logits(reference(folder), TOKENS[:100]), atol=TOLERANCE)


def test_missing_settings_get_the_defaults_of_transformers(tmp_path):
    write_lfm3(tmp_path, replace(TINY_LFM3, layers="ccAcs", head_size=128, window=256), has_vision=False)
    omitted = ("layer_types", "head_dim", "sliding_window", "conv_L_cache", "rope_parameters", "use_sandwich_norm")
    edit_json(tmp_path / "config.json", lambda text: [text.pop(key) for key in omitted])
    ours = our_logits(llm_lfm.load(tmp_path, precision="fp32"), TOKENS[:300])
    np.testing.assert_allclose(ours, their_logits(reference(tmp_path), TOKENS[:300]), atol=TOLERANCE)


@torch.no_grad()
def test_scores_and_embeddings(folder):
    model, exact = reference(folder), llm_lfm.load(folder, precision="fp32")
    prompt = internals(exact).prompt(ask(QUESTION)).tokens.tolist()
    unreasoned = [*prompt, internals(exact).processor.tokenizer.think.closing]  # Scoring skips the reasoning.
    labels = ["cat", "cat and dog", "a label that is far longer than the window of the model", "dog", "7" * 150]
    expected = []
    for label in labels:
        answer = [*exact.tokenize(label), 7]
        rows = torch.tensor(their_logits(model, unreasoned + answer[:-1])[len(prompt) :])
        rows = rows[:, : internals(exact).processor.tokenizer.size].log_softmax(-1)
        expected.append(rows[range(len(answer)), answer].sum().item())
    hidden = model.model(input_ids=torch.tensor([prompt])).last_hidden_state[0].mean(0)
    for engine in (exact, portable(folder)):
        assert engine.score(ask(QUESTION), labels) == pytest.approx(expected, abs=2e-3)
        np.testing.assert_allclose(engine.embed(QUESTION), (hidden / hidden.norm()).numpy(), atol=1e-5)


@torch.no_grad()
def test_an_adapter_on_every_linear_layer_equals_peft(tmp_path):
    base = write_lfm3(tmp_path / "base")
    torch.manual_seed(0)
    config = peft.LoraConfig(
        target_modules="all-linear", r=2, lora_alpha=1, alpha_pattern={"g_proj": 4}, init_lora_weights=False
    )
    model = peft.get_peft_model(reference(base, transformers.AutoModelForImageTextToText), config).eval()
    model.save_pretrained(tmp_path / "adapter")
    picture, processor = noise(256, 256), transformers.AutoProcessor.from_pretrained(base)
    content = [{"type": "image", "image": picture}, {"type": "text", "text": QUESTION}]
    ours = llm_lfm.load(ModelSpec("tuned", str(base), "fp32", lora=[Adapter(str(tmp_path / "adapter"))]))
    request = ask(Image.open(picture), QUESTION)
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    inputs["input_ids"] = torch.tensor(internals(ours).prompt(request).tokens[None])  # With or without reasoning.
    del inputs["attention_mask"]
    inputs.pop("mm_token_type_ids", None)
    tuned = model(**inputs).logits[0, -1].numpy()
    np.testing.assert_allclose(ours.next_token_logits(request), tuned, atol=1e-3)
    with model.disable_adapter():
        assert np.abs(model(**inputs).logits[0, -1].numpy() - tuned).max() > 0.1
