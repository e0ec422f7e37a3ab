"""The review's queue: its order, filters and paging, and the random audit sample that is mixed into it."""

import random
import threading
from collections import Counter
from pathlib import Path

import pytest

from lfm_tasks import OutputError, RequestError, read_results
from lfm_tasks.outputs.jsonl import JsonlOutput
from lfm_tasks.review import store
from lfm_tasks.review.entries import NoSuchRow, Query
from lfm_tasks.review.store import Review
from support.saving import change, correct, entry_of, photo_row, write_rows

pytestmark = pytest.mark.usefixtures("patient_reviews")
CHECKED = {"corrections": {"": "cat"}, "checked": True}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(review, **query):
    return [entry.row["file"] for entry in review.entries(Query(**query), limit=1000)]


def flagged(out="out.jsonl"):
    return {row["file"] for row in read_results(out) if row["audit"]}


def shuffled_rows(count, seed):
    return [photo_row(f"{n}.jpg", p / count) for n, p in enumerate(random.Random(seed).sample(range(count), count))]


def test_filters_and_counts():
    failed = {"error": "Damaged.", "model_error": "Damaged.", "value": None, "model_value": None, "probabilities": {}}
    doubted = {"doubt": "Unsure.", "problems": ["Unsure."], "needs_review": True}
    found = [
        photo_row("unscored.jpg", 0, probabilities={}),
        photo_row("sure.jpg", 0.99, "dog"),
        photo_row('Café "Ost"-2.jpg', 0.5, **doubted),
        photo_row("checked.jpg", 0.2, **CHECKED),
        photo_row("broken.jpg", 0, **failed),
        photo_row("sure.jpg", 0.7, "A dog in snow", task="caption", distributions={}),
    ]
    with Review(write_rows(found)) as review:
        cafe = found[2]["file"]
        assert files(review, status="all") == [
            "broken.jpg",
            "checked.jpg",
            cafe,
            "sure.jpg",
            "sure.jpg",
            "unscored.jpg",
        ]
        assert sorted(files(review, task="classify")) == [cafe, "broken.jpg", "sure.jpg", "unscored.jpg"]
        for query, expected in [
            ({"status": "failed"}, ["broken.jpg"]),
            ({"status": "checked"}, ["checked.jpg"]),
            ({"status": "needs review"}, [cafe]),
            ({"label": "dog"}, ["sure.jpg"]),
            ({"words": '"ost"-2 CAFE'}, [cafe]),
            ({"words": "snow sure"}, ["sure.jpg"]),
            ({"words": "snow", "task": "classify"}, []),
        ]:
            assert files(review, **query) == expected
        correct(review, cafe, value="dog")
        progress = review.progress()
        assert (progress.rows, progress.to_check, progress.checked) == (6, 4, 2)
        assert (progress.failed, progress.needs_review, progress.tasks) == (1, 0, {"classify": 5, "caption": 1})
        assert progress.labels == {"classify": {"cat": 2, "dog": 2}}
        assert files(review, words="dog cafe", status="all") == [cafe]
        for wrong in (
            {"query": Query(status="done")},
            {"query": Query(), "after": "x"},
            {"query": Query(), "limit": 0},
        ):
            with pytest.raises(RequestError):
                review.entries(**wrong)
        with pytest.raises(NoSuchRow):
            review.entry("../out.jsonl")


@pytest.mark.parametrize("limit", [1, 3, 4, 7])
def test_each_row_comes_once_while_some_are_checked_and_some_skipped(limit):
    chance, seen, cursor = random.Random(limit), [], ""
    with Review(write_rows(shuffled_rows(40, limit))) as review:
        while page := review.entries(Query(), after=cursor, limit=limit):
            review.save([change(entry, accept=True) for entry in page if chance.random() < 0.7])
            seen, cursor = seen + page, page[-1].cursor
    assert len({entry.id for entry in seen}) == len(seen) == 40
    confidences = [entry.row["probabilities"]["category"] for entry in seen if not entry.is_audit]
    assert confidences == sorted(confidences) and 30 <= len(confidences) < 40
    with Review("out.jsonl") as review:
        assert review.entry(seen[0].id).row["file"] == seen[0].row["file"]


def test_a_skipped_row_stays_in_the_sample_and_is_asked_again():
    with Review(write_rows(shuffled_rows(500, 1))) as review:
        page = review.entries(Query(), limit=16)
        assert [entry.is_audit for entry in page] == [False, False, False, True] * 4
        review.save([change(page[0], accept=True)])
        assert flagged() == set()
        [saved] = review.save([change(page[11], accept=True)])
        assert flagged() == {entry.row["file"] for entry in page[3:12:4]}
        review.save([change(page[7], accept=True)])  # Being flagged has not changed its revision.
        review.undo([saved.token])
        assert (review.progress().audit_drawn, review.progress().audit_checked) == (3, 1)
    with Review("out.jsonl") as review:
        assert files(review, status="audit")[:3] == [page[place].row["file"] for place in (3, 11, 15)]


def test_copies_are_drawn_once_and_each_task_has_its_own_sample():
    found = [photo_row(f"{n}.jpg", 0.5, content=str(n // 3), task=task) for n in range(30) for task in ("a", "b")]
    with Review(write_rows(found)) as review:
        drawn = review.entries(Query(status="audit"))
        assert len({(entry.row["task"], entry.row["sha256"]) for entry in drawn}) == len(drawn) == 20
        review.save([change(drawn[-1], accept=True)])
    assert Counter(row["task"] for row in read_results("out.jsonl") if row["audit"]) == {drawn[-1].row["task"]: 10}


def test_rows_that_a_run_adds_are_not_flagged_unseen():
    found = shuffled_rows(200, 0)
    with Review(write_rows(found[:10])) as review:
        last = review.entries(Query(status="audit"))[-1]
        write_rows(found[10:])
        assert review.progress().rows == 200
        review.save([change(last, accept=True)])
    assert flagged() == {row["file"] for row in found[:10]}


def test_the_sample_is_uniform_whatever_the_confidences_and_whatever_was_checked():
    count, samples = 2000, []
    for seed, checked_below in ((1, 0), (2, 0.4)):
        found = shuffled_rows(count, seed)
        confidences = {row["file"]: row["probabilities"]["category"] for row in found}
        found = [row | CHECKED if confidences[row["file"]] < checked_below else row for row in found]
        with Review(out := write_rows(found, f"{seed}.jsonl")) as review:
            for _ in range(4):  # Each listing is a reload.
                review.save([change(entry, accept=True) for entry in review.entries(Query(), limit=220)])
        samples.append(sample := flagged(out))
        tenths = Counter(int(10 * confidences[file]) for file in sample)
        expected = len(sample) / 10
        assert len(sample) > 200
        # A chi-squared statistic with 9 degrees of freedom exceeds this once in a thousand times.
        assert sum((tenths[tenth] - expected) ** 2 / expected for tenth in range(10)) < 27.9
    smaller, larger = sorted(samples, key=len)
    assert smaller <= larger  # Both are the start of one order, which depends only on the pictures.


def test_the_first_rows_are_shown_while_the_rest_are_read(monkeypatch):
    read, is_halfway, may_go_on = JsonlOutput.read, threading.Event(), threading.Event()

    def slowly(output):
        for record in read(output):
            if record.number == 21:
                is_halfway.set()
                may_go_on.wait()
            yield record

    monkeypatch.setattr(JsonlOutput, "read", slowly)
    monkeypatch.setattr(store, "PATIENCE_SECONDS", 0)
    with Review(write_rows(shuffled_rows(40, 0))) as review:
        is_halfway.wait()
        progress, page = review.progress(), review.entries(Query())
        may_go_on.set()
        assert (progress.is_loading, progress.rows, len(page)) == (True, 20, 20)
        assert not any(entry.is_audit for entry in page)
        review.save([change(page[0], value="dog")])
        assert (review.progress().is_loading, review.progress().rows) == (False, 40)
        assert entry_of(review, page[0].row["file"]).row["value"] == "dog"


def test_a_file_that_breaks_is_reported_until_it_is_mended():
    with Review(write_rows(shuffled_rows(3, 0))) as review:
        whole, entry = Path("out.jsonl").read_bytes(), entry_of(review, "0.jpg")
        write_rows([photo_row("odd.jpg", "high")])
        assert "'odd.jpg' has damaged" in review.progress().error and len(files(review)) == 3
        with pytest.raises(OutputError):
            review.save([change(entry, accept=True)])
        Path("out.jsonl").write_bytes(whole)
        review.save([change(entry, accept=True)])
        assert (review.progress().error, review.progress().checked) == (None, 1)


@pytest.mark.parametrize("name", ["mine.jsonl", "mine.csv", "mine.db", "mine.txt"])
def test_a_missing_or_foreign_file_is_refused_and_left_alone(name):
    with pytest.raises(OutputError, match=r"does not exist|none of those"):
        Review(name)
    Path(name).write_text("My own notes,\nand more of them\n" * 20)
    with pytest.raises(OutputError, match=r"not a results file|none of those"):
        Review(name)
    assert [path.name for path in Path().iterdir()] == [name]
