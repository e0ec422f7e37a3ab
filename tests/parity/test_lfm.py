import json
import shutil

import numpy as np
import pytest
import torch

from lfm_tasks import Image, Message, Request
from support import SHARED_CASES, ask, needs_shared, noise
from support.random_models import LFM_450M, edit_json, write_lfm

SIZES = [
    *[(1, 1), (64, 64), (224, 224), (256, 256), (100, 300), (336, 336), (400, 400), (512, 512), (720, 720)],
    *[(640, 480), (800, 600), (737, 720), (1024, 512), (736, 736), (1024, 1024), (1024, 977), (1024, 768)],
    *[(4032, 3024), (1280, 720), (1920, 1080), (1080, 1920), (2480, 3508), (3000, 100), (5000, 200), (512, 64)],
]
GENERATIONS = {"LFM2.5-VL": {}, "LFM2-VL": {"first_generation": True, "published_names": False}}


@pytest.fixture(scope="module", params=GENERATIONS)
def tiny_pair(request, tmp_path_factory, pair):
    return pair(write_lfm(tmp_path_factory.mktemp("lfm"), **GENERATIONS[request.param]))


@pytest.mark.parametrize("size", [*SIZES, (9000, 32), (10000, 10)], ids=str)
def test_every_stage_matches_at_each_picture_size(tiny_pair, assert_parity, size):
    assert_parity(*tiny_pair, [noise(*size)])


def test_several_pictures_of_mixed_shapes_match(tiny_pair, assert_parity):
    assert_parity(*tiny_pair, [noise(256, 256), noise(1024, 1024, seed=1), noise(300, 100, seed=2)], "Which is python?")


@pytest.mark.parametrize(
    ("processor", "size"),
    [
        ({"do_image_splitting": False}, (1920, 1080)),
        ({"min_image_tokens": 32, "max_image_tokens": 64}, (640, 480)),
        ({"use_thumbnail": False}, (1280, 720)),
        ({"min_tiles": 1}, (724, 740)),
    ],
    ids=str,
)
def test_processor_settings_are_read_from_the_folder(tmp_path, pair, processor, size):
    ours, reference = pair(write_lfm(tmp_path, processor=processor))
    inputs, prompt = reference.inputs([noise(*size)], "Hi"), ours.prompt([noise(*size)], "Hi")
    assert [view.shape for view in ours.views(prompt)] == [view.shape for view in reference.views(inputs)]
    assert prompt.tokens.tolist() == inputs["input_ids"][0].tolist()


def test_plans_match_on_random_sizes(tiny_pair):
    ours, reference = tiny_pair
    random = np.random.default_rng(0)
    for width, height in np.exp(random.uniform(np.log(20), np.log(2600), (120, 2))).astype(int).tolist():
        picture = noise(width, height)
        assert (
            ours.prompt([picture], "Hi").tokens.tolist() == reference.inputs([picture], "Hi")["input_ids"][0].tolist()
        )


def test_greedy_answers_and_scores_match(tiny_pair):
    ours, reference = tiny_pair
    picture, question = noise(512, 512), "What is this?"  # Not resized, so both sides get the same pixels.
    inputs = reference.inputs([picture], question)
    request = ask(Image.open(picture), question, temperature=0, repetition_penalty=1.3, max_tokens=12)
    tail = list(range(ours.parts.processor.tokenizer.size, 1024))
    tokens = reference.model.generate(**inputs, max_new_tokens=12, repetition_penalty=1.3, suppress_tokens=tail)
    spelled = b"".join(
        map(ours.parts.processor.tokenizer.token_bytes, tokens[0, inputs["input_ids"].shape[1] :].tolist())
    )
    assert ours.engine.generate(request).text == spelled.decode(errors="replace")
    np.testing.assert_allclose(ours.engine.next_token_logits(request), reference.forward(inputs)[0][0], atol=1e-3)
    candidates = ["cat", "cat and dog", "cat and the dog", "red", "the picture is blue " * 50]
    for candidate, score in zip(candidates, ours.engine.score(request, candidates), strict=True):
        following = reference.processor.tokenizer.encode(candidate, add_special_tokens=False)
        logits = torch.tensor(reference.forward(inputs, following)[0][:, : tail[0]]).log_softmax(-1)
        assert score == pytest.approx(logits[range(len(following) + 1), [*following, 7]].sum().item(), rel=1e-4)


@needs_shared
def test_the_real_template_gives_the_same_tokens(tmp_path, pair):
    folder = write_lfm(tmp_path)
    template = json.loads((SHARED_CASES / "lfm2.5-vl-450m/tokenizer_config.json").read_text())["chat_template"]
    (folder / "chat_template.jinja").write_text(template)
    ours, reference = pair(folder)
    picture = noise()
    turns = [
        ("system", ["Be brief."]),
        ("user", [picture, "What is this?"]),
        ("assistant", ["A cat."]),
        ("user", ["Sure?"]),
    ]
    theirs = [
        {
            "role": role,
            "content": [
                {"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "image": p} for p in parts
            ],
        }
        for role, parts in turns
    ]
    mine = Request(
        [Message(role, [p if isinstance(p, str) else Image.open(p) for p in parts]) for role, parts in turns]
    )
    assert (
        ours.parts.processor.prompts.build(mine).tokens.tolist()
        == reference.conversation(theirs)["input_ids"][0].tolist()
    )


def test_a_checkpoint_saved_by_transformers_converts(tmp_path, pair, assert_parity):
    source = write_lfm(tmp_path / "source")
    _, reference = pair(source)
    reference.model.save_pretrained(tmp_path / "saved", max_shard_size="300KB")
    reference.processor.save_pretrained(tmp_path / "saved")
    assert (tmp_path / "saved/model.safetensors.index.json").exists()
    assert_parity(*pair(tmp_path / "saved"), [noise(300, 200)])


def test_the_full_size_450m_matches(tmp_path, pair, assert_parity):
    folder = write_lfm(tmp_path, LFM_450M)
    edit_json(
        folder / "config.json", lambda config: config["text_config"].update(block_ff_dim=6656, block_multiple_of=256)
    )
    for name in ("config.json", "preprocessor_config.json", "processor_config.json") if SHARED_CASES.is_dir() else ():
        shutil.copyfile(SHARED_CASES / "lfm2.5-vl-450m" / name, folder / name)
    ours, reference = pair(folder)
    assert sum(weights.numel() for weights in reference.model.parameters()) == 448_718_848
    assert_parity(ours, reference, [noise(640, 480)])
