import numpy as np
import pytest
from huggingface_hub import snapshot_download

from lfm_tasks import Image
from llm_lfm.engine import drawings
from support import ask, noise


@pytest.fixture(scope="module")
def real_pair(pair):
    folder = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    return pair(folder, "smolvlm")


def test_every_stage_matches_on_real_weights(real_pair, assert_parity):
    assert_parity(*real_pair, [drawings.busy_scene().crop((0, 300, 512, 420))], "What does it say?")


@pytest.mark.parametrize(
    "size", [(1, 1), (512, 512), (640, 480), (333, 1000), (3000, 2000), (2049, 513), (4000, 30)], ids=str
)
def test_tiling_matches(real_pair, size):
    ours, reference = real_pair
    inputs, prompt = reference.inputs([noise(*size)], "Hi"), ours.prompt([noise(*size)], "Hi")
    assert prompt.tokens.tolist() == inputs["input_ids"][0].tolist()
    for mine, theirs in zip(ours.views(prompt), reference.views(inputs), strict=True):
        levels = np.abs(mine - theirs) * 127.5
        assert levels.max() <= 3.01 and levels.mean() < 0.25


def test_one_view_gives_the_same_answer(real_pair, monkeypatch):
    ours, reference = real_pair
    monkeypatch.setattr(reference.processor.image_processor, "do_image_splitting", False)
    monkeypatch.setattr(reference.processor.image_processor, "do_resize", False)
    picture, question = drawings.shape("circle", "red"), "Describe the image."
    inputs = reference.inputs([picture], question)
    tokens = reference.model.generate(**inputs, max_new_tokens=16, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    answer = ours.engine.generate(ask(Image.open(picture), question, detail="low", max_tokens=16))
    assert answer.text == reference.processor.decode(tokens, skip_special_tokens=True).removeprefix(" ")
