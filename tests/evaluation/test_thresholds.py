"""The file of saved thresholds, which people may edit."""

from dataclasses import replace

import pytest

from lfm_tasks import RequestError
from lfm_tasks.outputs.rows import failure
from lfm_tasks.thresholds import Threshold, save_threshold, saved_thresholds, thresholds_path

SAVED = Threshold(task="receipt", model="tiny", job="ab12", confidence=0.8312, max_error=0.05, note='a "b"\nc')


def test_a_job_keeps_its_latest_threshold_and_other_jobs_keep_theirs():
    assert saved_thresholds("receipt") == []
    others = [replace(SAVED, job="cd34"), replace(SAVED, task="tags", job="ef56")]
    for threshold in [SAVED, *others, later := replace(SAVED, confidence=0.5)]:
        save_threshold(threshold)
    assert saved_thresholds("receipt") == [others[0], later]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_file_may_be_saved_by_any_editor_and_keeps_its_comments(encoding):
    save_threshold(SAVED)
    thresholds_path().write_text("# Für März\n" + thresholds_path().read_text().strip(), encoding, newline="\r\n")
    save_threshold(other := replace(SAVED, job="cd34"))
    assert saved_thresholds("receipt") == [SAVED, other]
    assert "# Für März" in thresholds_path().read_text("utf-8")


@pytest.mark.parametrize("left", ["", "# Nothing yet", "threshold = []"])
def test_a_file_whose_thresholds_were_removed_takes_new_ones(left):
    save_threshold(SAVED)
    thresholds_path().write_text(left)
    assert saved_thresholds("receipt") == []
    save_threshold(SAVED)
    assert saved_thresholds("receipt") == [SAVED]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8312", "0,8312", "not valid TOML.*line"),
        ("0.8312", "83", "In threshold 1: confidence must be a number from 0 to 1; got 83"),
        ("0.8312", "nan", "confidence must be a number"),
        ("confidence", "confidense", "Did you mean confidence"),
        ('job = "ab12"', "", "job is missing"),
        ("\n[[threshold]]", "\n", "unexpected 'task'"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(old, new, message):
    save_threshold(SAVED)
    thresholds_path().write_text(damaged := thresholds_path().read_text().replace(old, new))
    for use in (lambda: saved_thresholds("tags"), lambda: save_threshold(SAVED)):
        with pytest.raises(RequestError, match=f"thresholds.toml.*{message}.*delete it"):
            use()
    assert thresholds_path().read_text() == damaged


def test_a_threshold_accepts_only_whole_answers_whose_every_field_is_sure_enough():
    sure = failure("", "tiny", "") | {"error": None, "probabilities": {"a": 0.8312, "b": 1}}
    assert SAVED.accepts(sure)
    for change in ({"probabilities": {"a": 0.8311, "b": 1}}, {"probabilities": {}}, {"closed": True}, {"error": "No."}):
        assert not SAVED.accepts(sure | change)
