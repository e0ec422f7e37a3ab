"""Real processes write to one results file at once, and are killed."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from lfm_tasks import read_results
from support import noise
from support.editing import OUTPUTS, ReceiptReader, job, table

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")]

# It answers every picture again, with one revision after another, until its input is closed.
RUNS = """
import sys, threading
from support.editing import ReceiptReader, job
threading.Thread(target=sys.stdin.read).start()
for revision in range(10**6):
    job(sys.argv[1], ReceiptReader(str(revision)))
    print(revision, flush=True)
    if threading.active_count() == 1:
        break
"""
# It counts up one field of every row, and prints each save once that has returned.
REVIEWS = """
import itertools, json, sys
from lfm_tasks.review import store
from lfm_tasks.review.entries import Change, Conflict, Query
store.IDLE_SECONDS = store.IDLE_SECONDS_PER_ROW = 0
store.POLL_SECONDS = 0.02
with store.Review(sys.argv[1]) as review:
    for number in itertools.count(1):
        entries = review.entries(Query(status="all"))
        if entries:
            entry = entries[number % len(entries)]
            try:
                review.save([Change(id=entry.id, revision=entry.revision, fields={sys.argv[2]: str(number)})])
            except Conflict:
                continue
            print(json.dumps([entry.row["file"], number]), flush=True)
"""
QUICK_SAVES = "from lfm_tasks.outputs import shared_file; shared_file.SAVE_SECONDS = 0\n"


def start(cleanup, script, *arguments):
    command, tests = [sys.executable, "-c", QUICK_SAVES + script, *arguments], str(Path(__file__).parents[1])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = cleanup.enter_context(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": tests}, **pipes))
    cleanup.callback(process.kill)
    return process


@pytest.mark.parametrize("out", OUTPUTS)
def test_runs_and_two_reviews_that_are_killed_lose_no_save(photos, out):
    for seed in range(6, 12):
        noise(seed=seed).save(f"photos/{seed}.png")
    job(out)
    with ExitStack() as cleanup:
        reviews = {field: start(cleanup, REVIEWS, out, field) for field in ("total", "company")}
        lines = {field: [review.stdout.readline()] for field, review in reviews.items()}
        runs = start(cleanup, RUNS, out)  # It starts while the reviews are open.
        assert [runs.stdout.readline() for _ in range(3)] == ["0\n", "1\n", "2\n"]
        for field, review in reviews.items():
            lines[field] += [review.stdout.readline() for _ in range(30)]
            assert review.poll() is None
            review.kill()
            lines[field] += review.stdout.readlines()
        runs.stdin.close()
        last = ["2", *runs.stdout.read().split()][-1]
        assert runs.wait() == 0
    found = {row["file"]: row for row in read_results(out)}
    assert len(found) == 12
    assert {row["model_value"]["company"] for row in found.values()} == {f"Shop {last}"}
    for field, printed in lines.items():
        saves = dict(map(json.loads, printed))
        # A save may have been made just before the kill, and not printed.
        later = [file for file, number in saves.items() if float(found[file]["value"][field]) != number]
        assert len(later) <= 1 and all(float(found[file]["value"][field]) > max(saves.values()) for file in later)
    assert job(out, ReceiptReader(last)).answered == 0 and len(table(out)) == 12
