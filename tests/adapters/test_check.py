"""`llm lfm check` compares strategies and wordings on drawings, and prints a block for a bug report."""

import random
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import llm_lfm
from lfm_tasks import JsonTask
from lfm_tasks.input_forms import INPUT_FORMS
from lfm_tasks.media import ocr
from lfm_tasks.presets import Box
from llm_lfm import OnnxEngine, roster
from llm_lfm.engine import drawings
from llm_lfm.engine.graphs.loader import LazyVision
from llm_lfm.plugin.checking.bug_report import describe_cpu
from llm_lfm.plugin.checking.cases import drawn_sets
from llm_lfm.plugin.checking.trials import Attempt, Trial, measure, plan
from llm_lfm.plugin.checking.verdict import command_for, fp32_command, judge
from llm_lfm.plugin.commands import lfm
from llm_lfm.spec import ModelSpec
from support import internals, record
from support.random_models import write_text_lfm

DOCUMENTS, PICTURES, QUESTIONS = drawn_sets(INPUT_FORMS["lfm2.5-vl"], finds_boxes=True)


def invoke(*arguments):
    result = CliRunner().invoke(lfm, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def scored(strategy, right, drawn=PICTURES, seconds=1.0, **more):
    """`right` has a digit for each drawing."""
    return Trial(drawn, strategy, attempts=[Attempt(int(digit), seconds) for digit in right], **more)


def tried(engine, strategy, drawn=PICTURES, chosen=slice(2), **more):
    return measure(engine, Trial(replace(drawn, drawings=drawn.drawings[chosen]), strategy, **more), lambda: None)


@pytest.fixture
def without_ocr(monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)


@pytest.fixture
def generated(monkeypatch):
    """Record the text of each turn that the real engine is sent."""
    calls, generate = [], OnnxEngine.generate

    def noting(self, request):
        calls.append([turn.text for turn in request.messages])
        return generate(self, request)

    monkeypatch.setattr(OnnxEngine, "generate", noting)
    return calls


@pytest.mark.slow
def test_a_random_model_gets_no_winner_and_its_report_names_nothing_of_the_user(tiny_folder, without_ocr, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_alicesecret")
    template = str(tiny_folder / "chat_template.jinja")
    sampling = {"stop": ["alice"], "top_k": 7}
    roster.save(ModelSpec("alices-model", str(tiny_folder), chat_template=template, sampling=sampling))
    result = invoke("check", "alices-model")
    assert result.stdout.count("No winner") == 3 and "llm lfm add" not in result.stdout
    assert re.search(r"grounded +skipped +it needs OCR: pip install", result.stdout)
    assert "Trying fields ........\n" in result.stderr and "Trying" not in result.stdout
    block = result.stdout.split("```")[1]
    assert not re.search(rf"alice|{tiny_folder.name}|{re.escape(str(tiny_folder.parent))}", block)
    for expected in (
        r"versions .*llm-lfm \d.*onnxruntime \d",
        r"system .*Python 3",
        r"cpu .*logical cores",
        r"device +cpu",
        r"model +a local folder, revision local-\w+, int8",
        r"settings +input_forms lfm2.5-vl, top_k 7, own chat_template",
        r"drift +vision \(int8-quick\): error 0\.\d+",
        r"speed +first token in",
        r"documents +whole: 0/18 \(0 0 0 0 0 0\), [\d.]+ s each, default",
        r"questions +plain wording: \d/16",
    ):
        assert re.search(f"^{expected}", block, re.M), expected


def test_the_quick_check_compares_nothing_but_still_prints_the_report(tiny):
    result = invoke("check", tiny, "--quick")
    assert "of 4 answers are as expected" in result.stdout and "versions" in result.stdout.split("```")[1]
    assert "Strategies" not in result.stdout and "Trying" not in result.stderr


def test_a_text_model_can_try_only_grounded(tmp_path):
    engine = llm_lfm.load(write_text_lfm(tmp_path))
    reasons = {trial.strategy: trial.skip_reason for trial in plan(engine, DOCUMENTS)}
    assert reasons == dict.fromkeys(("plain", "whole", "fields"), "this model reads only text") | {"grounded": ""}
    assert judge(plan(engine, PICTURES)).text == "Nothing could answer these."


def test_an_answer_from_a_fallback_is_not_credited_to_the_strategy_that_was_asked_for(engine):
    task = JsonTask("Name it.", record(shape={"type": "string", "pattern": "^circle$"}))  # No question suits a pattern.
    drawn = replace(PICTURES, drawings=[replace(PICTURES.drawings[0], task=task)])
    whole, fields = (tried(engine, strategy, drawn) for strategy in ("whole", "fields"))
    assert (whole.accuracy.right, whole.remarks) == (1, "")
    assert (fields.accuracy.right, fields.answered, fields.remarks) == (0, [], "1 of 1 fell back to whole")


def test_a_drawing_that_fails_does_not_end_its_trial(engine):
    first, second = PICTURES.drawings[:2]
    trial = tried(engine, "whole", replace(PICTURES, drawings=[replace(first, pictures=[b"no picture"]), second]))
    assert (len(trial.answered), trial.accuracy.count, trial.remarks) == (1, 6, "1 of 2 failed with ImageError")


def test_each_trial_encodes_its_picture_once_whatever_the_engine_has_cached(engine, uncached, monkeypatch):
    encoded, encode = [], LazyVision.encode
    monkeypatch.setattr(LazyVision, "encode", lambda self, patches: encoded.append(1) or encode(self, patches))
    for count, (given, strategy) in enumerate([(engine, "whole"), (engine, "whole"), (uncached, "fields")], 1):
        tried(given, strategy, chosen=slice(1))
        assert len(encoded) == count


def test_an_extraction_model_is_asked_in_its_trained_form_and_in_plain_words(tiny_folder, generated):
    engine = llm_lfm.load(ModelSpec("extract", str(tiny_folder), input_forms="lfm2.5-vl-extract"))
    assert [trial.title for trial in plan(engine, PICTURES)][1:3] == ["whole", "whole with plain wording"]
    for is_reworded in (False, True):
        tried(engine, "whole", chosen=slice(1), is_reworded=is_reworded)
    trained, plain = generated
    assert trained[0].startswith("Extract the following from the image:") and trained[1:] == [""]
    assert len(plain) == 1 and "Answer in JSON" in plain[0]


def test_every_question_about_wording_is_really_worded_in_two_ways(engine, generated):
    for drawing in QUESTIONS.drawings[::4]:
        said = []
        for trial in plan(engine, replace(QUESTIONS, drawings=[drawing])):
            measure(engine, trial, lambda: None)
            said.append(generated[-1])
        assert said[0] != said[1]
    assert [drawn.name for drawn in drawn_sets(INPUT_FORMS["plain"], finds_boxes=True)] == ["documents", "pictures"]


@pytest.mark.parametrize(
    ("fields", "whole", "expected", "best"),
    [
        ("33333333", "11211211", "Best: fields.", "fields"),
        ("33333333", "33333311", "Highest score: fields. The lead over whole may be luck.", "fields"),
        ("33333332", "23333333", "A tie: whole and fields share the highest score. The default is already", "whole"),
        ("11111111", "33333333", "Best: whole. The default is already whole.", "whole"),
        ("11121121", "00000000", "No winner", None),
    ],
)
def test_the_verdict_claims_no_more_than_the_scores_show(fields, whole, expected, best):
    verdict = judge([scored("whole", whole, is_default=True), scored("fields", fields, seconds=0.1)])
    assert verdict.text.startswith(expected) and (verdict.best and verdict.best.strategy) == best


def test_strategies_that_only_guess_are_hardly_ever_called_best():
    chance = random.Random(0)

    def guesses():
        return [sum(chance.random() < 0.25 for _ in range(3)) for _ in PICTURES.drawings]

    verdicts = [judge([scored(name, guesses()) for name in ("plain", "whole", "fields")]) for _ in range(1000)]
    assert sum(verdict.text.startswith("Best") for verdict in verdicts) <= 10
    assert sum(verdict.best is not None for verdict in verdicts) <= 100


def test_only_a_clear_lead_is_a_reason_to_leave_the_trained_wording():
    trained, fields = scored("whole", "22222222", is_default=True), scored("fields", "11111111")
    doubtful = judge([trained, scored("whole", "33222222", is_reworded=True), fields])
    assert doubtful.best == trained and "keep the trained wording" in doubtful.text
    assert judge([trained, scored("whole", "33333332", is_reworded=True), fields]).best.is_reworded


def test_the_printed_command_changes_the_defaults_and_nothing_else(tiny_folder, without_ocr):
    roster.save(ModelSpec("mine", str(tiny_folder), max_tiles=2))
    documents = Trial(DOCUMENTS, "whole", is_default=True)
    assert command_for("mine", [documents], is_in_roster=True) is None
    winners = [documents, Trial(PICTURES, "fields"), Trial(QUESTIONS, "", is_reworded=True)]
    for model, name in (("mine", "mine"), (str(tiny_folder), "my-model")):
        invoke(*shlex.split(command_for(model, winners, is_in_roster=model == name))[2:])
        engine = llm_lfm.load(name)
        trials = [*plan(engine, DOCUMENTS), *plan(engine, PICTURES)]
        assert [trial.strategy for trial in trials if trial.is_default] == ["whole", "fields"]
        assert engine.traits.input_forms == "plain"
    assert internals(llm_lfm.load("mine")).spec.max_tiles == 2


def test_the_command_for_an_fp32_copy_works_for_a_name_and_for_a_folder(tmp_path):
    folder = str(write_text_lfm(tmp_path / "my files"))
    for model, name in (("smolvlm", "smolvlm-fp32"), (folder, "my-model-fp32")):
        invoke(*shlex.split(fp32_command(model, is_in_roster=model != folder))[2:])
        assert (roster.resolve(name).source, roster.resolve(name).precision) == (roster.resolve(model).source, "fp32")


def test_the_pictures_show_what_their_labels_say():
    assert PICTURES.share_by_guessing == 1 / 4
    for drawing in PICTURES.drawings:
        kind, colour, count = drawing.labels.values()
        inked = (np.asarray(drawing.pictures[0]) == drawings.COLOURS[colour]).all(axis=2).sum()
        area = {"circle": np.pi * 85**2, "square": 150**2, "triangle": 180 * 160 / 2, "star": 10_600}[kind]
        assert inked == pytest.approx(count * area, rel=0.04)


def test_boxes_are_right_only_if_each_circle_has_exactly_one_that_fits():
    two_circles = QUESTIONS.drawings[5]
    first, second = Box("circle", (60, 50, 230, 220)), Box("circle", (280, 290, 460, 450))
    assert two_circles.count_right([second, first]) == 1
    for wrong in ([first], [first, first], [first, second, second], [first, Box("circle", (0, 0, 512, 512))]):
        assert two_circles.count_right(wrong) == 0


@pytest.mark.slow
def test_ocr_finds_every_label_on_the_documents_and_gets_the_credit(engine):
    trial = tried(engine, "grounded", DOCUMENTS, slice(None))
    assert trial.accuracy.share == 1 and "says little about the model" in judge([trial]).text


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ("model name\t: Some Chip\nflags\t\t: fpu avx2 avx512_vnni avx512ifma\n", r"Some Chip, .* avx2 avx512_vnni"),
        ("Features\t: fp asimd asimddp i8mm\nSerial\t\t: 1234\n", r".* cores, asimd asimddp i8mm"),
        (None, r".* cores, \w.*"),
    ],
)
def test_the_cpu_is_described_with_the_features_that_choose_kernels(tmp_path, listing, expected):
    if listing:
        (tmp_path / "cpuinfo").write_text(listing)
    assert re.fullmatch(expected, describe_cpu(tmp_path / "cpuinfo"))
