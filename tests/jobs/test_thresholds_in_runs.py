"""A run applies the threshold that was saved for its job."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from lfm_tasks import JsonTask, TaskWarning, TextTask, read_results, run_folder
from lfm_tasks.outputs.rows import confidence
from lfm_tasks.thresholds import save_threshold, thresholds_path
from support.jobs import INLINE, SCHEMA, TASK, command, lines, threshold_for

pytestmark = pytest.mark.filterwarnings("ignore:.*needs review")


def doubted(rows):
    return {row["file"] for row in rows if row["needs_review"]}


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv", "out.db"])
def test_stored_rows_follow_the_threshold_without_the_model(engine, photos, counted, out):
    run_folder(TASK, engine, "photos", out=out)
    ranked = sorted(read_results(out), key=confidence)
    counted.clear()
    for count in (4, 2):  # The second threshold is lower, and clears two doubts.
        save_threshold(threshold_for(ranked[count]))
        summary = run_folder(TASK, engine, "photos", out=out)
        assert doubted(read_results(out)) == {row["file"] for row in ranked[:count]}
        assert (summary.accepted, summary.needs_review, summary.first_problems) == (6 - count, count, [])
    thresholds_path().unlink()
    assert run_folder(TASK, engine, "photos", out=out).needs_review == 0
    assert [row["doubt"] for row in read_results(out)] == [None] * 6
    assert not counted


def test_the_command_flags_new_and_copied_rows_and_says_how_to_review_them(tiny, photos):
    arguments = ("run", *INLINE, "photos", "-m", tiny)
    command(*arguments, "--out", "first.jsonl")
    ranked = sorted(lines("first.jsonl"), key=confidence)
    save_threshold(threshold_for(ranked[2]))
    shutil.copy(ranked[0]["file"], "photos/copy.png")
    expected = {ranked[0]["file"], ranked[1]["file"], "photos/copy.png"}
    printed = [json.loads(line) for line in command(*arguments).splitlines() if line.startswith("{")]
    assert doubted(printed) == expected
    said = command(*arguments, "--out", "my rows.jsonl")
    assert doubted(lines("my rows.jsonl")) == expected
    assert "for prompt: 4." in said and "Rows to review: 3." in said and "llm lfm review 'my rows.jsonl'" in said
    assert "Its confidence" not in said


def test_checking_a_row_ends_its_doubt(engine, photos):
    run_folder(TASK, engine, "photos", out="out.jsonl")
    save_threshold(replace(threshold_for(lines("out.jsonl")[0]), confidence=1.0))
    assert run_folder(TASK, engine, "photos", out="out.jsonl").needs_review == 6
    first, *others = lines("out.jsonl")
    (photos.parent / "out.jsonl").write_text(
        "".join(f"{json.dumps(r)}\n" for r in [first | {"checked": True}, *others])
    )
    summary = run_folder(TASK, engine, "photos", out="out.jsonl")
    assert (summary.checked, summary.needs_review, summary.accepted) == (1, 5, 0)


def test_a_row_without_a_probability_is_never_accepted(engine, photos):
    task, rows = TextTask("Look."), []
    run_folder(task, engine, "photos/0.jpg", on_row=rows.append, max_tokens=2)
    save_threshold(replace(threshold_for(rows[0] | {"probabilities": {"value": 0.0}}), confidence=0.0))
    assert run_folder(task, engine, "photos/0.jpg", on_row=rows.append, max_tokens=2).accepted == 0
    assert [row["needs_review"] for row in rows] == [False, True]


def test_a_change_of_model_task_or_options_voids_the_threshold(engine, photos):
    run_folder(TASK, engine, "photos/0.jpg", out="out.jsonl")
    save_threshold(threshold := replace(threshold_for(lines("out.jsonl")[0]), confidence=1.0))
    for task, options in ((JsonTask("Look closely.", SCHEMA), {}), (TASK, {"detail": "low"})):
        assert run_folder(TASK, engine, "photos/0.jpg", out="out.jsonl").needs_review == 1
        with pytest.warns(TaskWarning, match="does not apply, because the task.*eval --max-error 0.05 --save"):
            summary = run_folder(task, engine, "photos/0.jpg", out="out.jsonl", **options)
        assert (summary.needs_review, summary.thresholds) == (0, {})
    thresholds_path().unlink()
    save_threshold(replace(threshold, model="another", job="0" * 16))
    with pytest.warns(TaskWarning, match="does not apply, because it was measured with another"):
        run_folder(TASK, engine, "photos/0.jpg", out="out.jsonl")


def test_an_answer_of_format_1_is_never_accepted_even_after_it_is_copied(engine, photos, counted):
    run_folder(TASK, engine, "photos/0.jpg", out="out.jsonl")
    [row], keys = lines("out.jsonl"), lines(Path(__file__).parents[1] / "released/ad0b764/results.jsonl")[0]
    Path("out.jsonl").write_text(json.dumps({key: row[key] for key in keys} | {"format": 1}) + "\n")
    shutil.copy("photos/0.jpg", "copy.jpg")
    counted.clear()
    run_folder(TASK, engine, "copy.jpg", out="out.jsonl")
    assert not counted
    save_threshold(replace(threshold_for(row), confidence=0.0))
    with pytest.warns(TaskWarning, match="from an older llm-lfm or were edited: 2"):
        summary = run_folder(TASK, engine, "photos", out="out.jsonl")
    assert summary.accepted == 5 and doubted(read_results("out.jsonl")) == {"photos/0.jpg", "copy.jpg"}
