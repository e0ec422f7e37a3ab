"""Unsure rows go to a second model. The hosted one is OpenAI's real client, with a server on loopback."""

import json
import shutil
import signal
import threading
from functools import partial
from pathlib import Path

import pytest

import llm_lfm
from lfm_tasks import JsonTask, RequestError, TaskWarning, read_results, run, run_folder
from lfm_tasks.jobs import escalator, scanner
from lfm_tasks.jobs.second_model import NamedLoader
from lfm_tasks.outputs.rows import confidence
from lfm_tasks.presets import Classify
from lfm_tasks.thresholds import save_threshold
from llm_lfm import LLMEngine
from support import noise, record
from support.cli import start
from support.jobs import INLINE, SCHEMA, TASK, command, lines, threshold_for
from support.provider import Provider, providing

pytestmark = pytest.mark.filterwarnings("ignore:.*needs review")
SECOND = {"word": "second", "n": 2}


class HookedProvider(Provider):
    def do_POST(self):
        self.server.on_request()
        super().do_POST()


@pytest.fixture
def provider(user_folder, monkeypatch):
    with providing(user_folder, monkeypatch, HookedProvider) as server:
        server.replies, server.on_request = [json.dumps(SECOND)] * 100, lambda: None
        yield server


@pytest.fixture
def escalate(engine, photos, provider):
    """Run the job with the hosted second model. The tiny model's random weights leave every row below 80%."""

    def escalate(tasks=TASK, paths="photos", **keywords):
        return run_folder(tasks, engine, paths, **{"out": "out.jsonl", "escalate": LLMEngine("native")} | keywords)

    return escalate


def by_file(out="out.jsonl"):
    return {row["file"]: row for row in read_results(out)}


def check_row(file):
    rows = [row | {"checked": row["checked"] or row["file"] == file} for row in lines("out.jsonl")]
    Path("out.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def pictures_in(body):
    return json.dumps(body).count("data:image/")


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv", "out.db"])
def test_only_unsure_rows_are_sent_and_only_once(engine, escalate, provider, counted, out):
    run_folder(TASK, engine, "photos", out=out)
    ranked = sorted(read_results(out), key=confidence)
    save_threshold(threshold_for(ranked[2]))
    counted.clear()
    summary = escalate(out=out)
    assert (summary.unsure, summary.escalated, summary.accepted, summary.needs_review) == (2, 2, 4, 2)
    after = by_file(out)
    for first in ranked[:2]:
        row = after[first["file"]]
        assert (row["model"], row["value"], row["job"]) == ("native", SECOND, first["job"])
        assert row["escalation"]["first"]["value"] == first["value"] and "different answers" in row["doubt"]
        assert row["escalation"]["first_confidence"] == confidence(first)
    assert [after[row["file"]] for row in ranked[2:]] == ranked[2:]
    escalate(out=out)
    escalate(out=out, escalate=None)
    assert by_file(out) == after and len(provider.bodies) == 2 and not counted


def test_a_second_model_that_agrees_ends_the_doubt(engine, escalate, provider):
    run_folder(TASK, engine, "photos/0.jpg", out="out.jsonl")
    provider.replies[:] = [json.dumps(lines("out.jsonl")[0]["value"])]
    summary = escalate(paths="photos/0.jpg")
    assert (summary.confirmed, summary.needs_review, lines("out.jsonl")[0]["model"]) == (1, 0, "native")


def test_checked_rows_unreadable_files_and_other_files_are_never_sent(engine, escalate, provider):
    Path("photos/broken.jpg").write_bytes(b"no picture")
    run_folder(TASK, engine, "photos", out="out.jsonl")
    check_row("photos/0.jpg")
    escalate(recursive=False)
    assert {file for file, row in by_file().items() if row["escalation"]} == {
        "photos/1.png",
        "photos/2.jpg",
        "photos/3.png",
    }
    assert len(provider.bodies) == 3


def test_a_copy_of_a_failed_row_that_a_person_filled_in_is_not_sent(escalate, provider):
    escalate(escalate=None, paths="photos/0.jpg", max_tokens=2)
    Path("out.jsonl").write_text(json.dumps(lines("out.jsonl")[0] | {"value": SECOND}) + "\n")
    shutil.copy("photos/0.jpg", "copy.jpg")
    escalate(paths=["photos/0.jpg", "copy.jpg"], max_tokens=2)
    assert by_file()["copy.jpg"]["checked"] and not provider.bodies


def test_a_row_that_is_checked_while_it_waits_keeps_its_answer(engine, escalate, provider):
    run_folder(TASK, engine, "photos", out="out.jsonl")
    first, *_, last = lines("out.jsonl")
    provider.on_request = lambda: provider.bodies or [check_row(row["file"]) for row in (first, last)]
    assert escalate(concurrency=1).escalated == 4
    assert [by_file()[row["file"]]["value"] for row in (first, last)] == [first["value"], last["value"]]
    assert len(provider.bodies) == 5  # The first was on its way.


def test_copies_and_similar_frames_share_one_request(escalate, provider):
    Path("frames").mkdir()
    frame = noise(seed=1)
    for number in range(3):
        frame.putpixel((0, 0), (number, 0, 0))
        frame.save(f"frames/{number}.png")
    shutil.copy("frames/0.png", "frames/copy.png")
    assert escalate(paths="frames", skip_similar=True).escalated == 4
    shutil.copy("frames/0.png", "frames/later.png")
    escalate(paths="frames", skip_similar=True)
    assert [row["value"] for row in lines("out.jsonl")] == [SECOND] * 5 and len(provider.bodies) == 1
    assert sum(row["usage"].get("completion_tokens", 0) for row in lines("out.jsonl")) == 5


@pytest.mark.filterwarnings("ignore:.*(closed early|only local models)")
@pytest.mark.parametrize("on_length", ["error", "close"])
def test_failed_and_cut_answers_are_sent(engine, escalate, on_length):
    unbounded = record(word={"type": "string"}, n={"type": "integer"})
    for prompt in ("Look.", "Look again."):  # The second time, the row has an older job's answer.
        needed = run(task := JsonTask(prompt, unbounded), engine, "photos/0.jpg").result.usage.completion_tokens
        summary = escalate(task, "photos/0.jpg", max_tokens=needed - 4, on_length=on_length)
        [row] = lines("out.jsonl")
        assert (summary.escalated, summary.errors, summary.failed, row["value"]) == (1, 0, 0, SECOND)
        assert bool(row["escalation"]["first"]["error"]) == (on_length == "error") and "Only native" in row["doubt"]


def test_a_failing_second_model_is_given_up_and_tried_again_later(engine, escalate, provider):
    for seed in range(6, 12):
        noise(seed=seed).save(f"photos/{seed}.png")
    replies, provider.replies = provider.replies, []
    with pytest.warns(TaskWarning) as warned:
        summary = escalate(concurrency=1)
    assert "no credit" in str(warned[0].message) and "5 times in a row" in str(warned[1].message)
    assert (summary.errors, summary.escalation_failures, summary.needs_review) == (0, 12, 12)
    assert len(provider.bodies) <= escalator.MAX_FAILURES + 1
    assert all(row["model"] == engine.name and "no answer from native" in row["doubt"] for row in lines("out.jsonl"))
    provider.replies = replies
    assert escalate().escalated == 12


def test_each_row_is_reported_once_even_after_ctrl_c(engine, escalate):
    def interrupt(summary):
        if summary.escalated == 2:
            raise KeyboardInterrupt

    escalate(out=None, on_row=(rows := []).append)
    assert [row["model"] for row in rows] == ["native"] * 6
    assert escalate(out=None, on_row=(rows := []).append, on_progress=interrupt, concurrency=1).interrupted
    assert len({row["file"] for row in rows}) == len(rows) == 6
    assert [row["model"] for row in rows].count(engine.name) in (3, 4)


def test_several_tasks_go_by_page_and_by_document(escalate, provider):
    noise().save("three.tif", save_all=True, append_images=[noise(seed=1), noise(seed=2)])
    whole = type(
        "Whole", (), {"per": "document", "prompt": "All.", "schema": SCHEMA, "parse": staticmethod(json.loads)}
    )
    escalate({"each": TASK, "whole": whole()}, "three.tif", pages={1, 3})
    rows = {(row["task"], row["page"]): row["model"] for row in lines("out.jsonl")}
    assert rows == dict.fromkeys([("each", 1), ("each", 3), ("whole", None)], "native")
    assert sorted(map(pictures_in, provider.bodies)) == [1, 1, 2]


@pytest.mark.filterwarnings("ignore:native gave no answer")
def test_a_watching_job_escalates_new_files_and_tries_failures_again(escalate, provider, monkeypatch):
    monkeypatch.setattr(scanner, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(scanner, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(escalator, "FIRST_PAUSE_SECONDS", 0)
    Path("inbox").mkdir()
    shutil.copy("photos/0.jpg", "inbox")
    replies, provider.replies, seen = provider.replies, [], []

    def on_row(row):
        seen.append((row["file"], row["model"] == "native"))
        provider.replies = replies
        if len(seen) == 2:
            shutil.copy("photos/1.png", "inbox")

    escalate(paths="inbox", watch=True, limit=2, on_row=on_row)
    assert seen == [("inbox/0.jpg", False), ("inbox/0.jpg", True), ("inbox/1.png", True)]


def test_a_hosted_model_gets_no_local_options_and_no_examples(escalate, provider):
    provider.replies[:] = ['{"category": "dog"}']
    task = Classify(examples={"cat": ["photos/1.png"], "dog": ["photos/2.jpg"]})
    escalate(task, "photos/0.jpg", escalate=None, detail="low", temperature=0, max_reasoning_tokens=0)
    save_threshold(threshold_for(lines("out.jsonl")[0] | {"probabilities": {"category": 1.0}}))
    with pytest.warns(TaskWarning) as warned:
        escalate(task, "photos/0.jpg", detail="low", temperature=0, max_reasoning_tokens=0)
    assert "local models have: detail, max_reasoning_tokens" in str(warned[0].message)
    assert "labels' names" in str(warned[1].message)
    [body] = provider.bodies
    assert (pictures_in(body), body["temperature"], lines("out.jsonl")[0]["value"]) == (1, 0, "dog")
    assert "cat" in json.dumps(body["response_format"])


def test_a_local_second_model_loads_only_when_a_row_needs_it(engine, escalate, tiny_folder):
    loads = []
    second = NamedLoader("exact", lambda: loads.append(1) or llm_lfm.load(tiny_folder, precision="fp32"))
    escalate(escalate=None)
    ranked = sorted(lines("out.jsonl"), key=confidence)
    for lowest_accepted, expected in ((0, (0, 0)), (1, (1, 1)), (1, (0, 1))):
        save_threshold(threshold_for(ranked[lowest_accepted]))
        assert (escalate(escalate=second).escalated, len(loads)) == expected
    assert by_file()[ranked[0]["file"]]["needs_review"]  # It is no surer than the first.
    assert escalate().escalated == 1  # Another second model is asked anew, and the first answer is still kept.
    assert by_file()[ranked[0]["file"]]["escalation"]["first"]["probabilities"] == ranked[0]["probabilities"]


def test_a_second_model_that_cannot_load_leaves_the_first_answers(escalate):
    with pytest.warns(TaskWarning, match="could not be loaded"):
        summary = escalate(escalate=partial(llm_lfm.load, "./missing"))
    assert (summary.answered, summary.needs_review, summary.errors) == (6, 6, 0)


def test_a_first_model_without_probabilities_says_so(photos, provider):
    with pytest.warns(TaskWarning, match="loose gives answers .* no probability"):
        summary = run_folder(TASK, LLMEngine("loose"), "photos", out="out.jsonl", escalate=LLMEngine("native"))
    assert (summary.unsure, len(provider.bodies)) == (0, 6)


def test_mistakes_are_refused_before_any_work(engine, tiny, tiny_folder, escalate, counted, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for first, second, message in (
        (tiny, "nonesuch", "Unknown model 'nonesuch'"),
        (tiny, "gpt-4o-mini", "llm keys set openai"),
        (tiny, tiny, "same as the first"),
        (tiny, str(tiny_folder), "same as the first"),
        ("native", "native", "same as the first"),
    ):
        assert message in command("run", *INLINE, "photos", "-m", first, "--escalate", second, code=1)
    for second, message in ((engine, "same as"), (LLMEngine(tiny), "same as"), ("native", "takes an engine")):
        with pytest.raises(RequestError, match=message):
            escalate(escalate=second)
    with pytest.raises(RequestError, match=r"second model cannot do this job\. threshold needs"):
        escalate(Classify(["cat", "dog"], threshold=0.5))
    assert not counted


def test_the_command_says_which_bar_it_used(tiny, photos, provider):
    said = command("run", *INLINE, "photos", "-m", tiny, "--escalate", "native", "--threads", "1", "--out", "out.csv")
    assert "Unsure rows for native: 6 (below 80% for prompt, which has no saved threshold). Answered: 6." in said


@pytest.mark.slow
def test_a_kill_loses_no_answer_of_either_model(tiny, photos, provider):
    arguments = ("run", *INLINE, "photos", "-m", tiny, "--escalate", "native", "--concurrency", "1", "--out", "out.csv")
    third_arrived, is_killed = threading.Event(), threading.Event()
    provider.on_request = lambda: len(provider.bodies) == 2 and (third_arrived.set(), is_killed.wait(60))
    with start("lfm", *arguments) as process:
        assert third_arrived.wait(120)
        process.send_signal(signal.SIGKILL)
    is_killed.set()
    assert sorted(row["model"] for row in read_results("out.csv")) == ["native"] * 2 + [tiny] * 4
    said = command(*arguments)
    assert "Rows: 0 answered" in said and "Answered: 4." in said


@pytest.mark.slow
def test_workers_run_a_local_second_model_and_leave_a_hosted_one_to_the_main_process(photos, provider, tiny_folder):
    first, second = (partial(llm_lfm.load, tiny_folder, precision=precision) for precision in ("int8", "fp32"))
    for out, engine in (("local.jsonl", second), ("hosted.jsonl", LLMEngine("native"))):
        assert run_folder(TASK, first, "photos", out=out, escalate=engine, workers=1).escalated == 6
    assert all(row["probabilities"] != row["escalation"]["first"]["probabilities"] for row in lines("local.jsonl"))
    assert len(provider.bodies) == 6
