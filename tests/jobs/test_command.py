import json
import os
import pty
import resource
import signal
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from lfm_tasks import Result, TextTask, read_results, run_folder
from lfm_tasks.engine import Traits
from lfm_tasks.jobs import executors
from support import noise
from support.cli import llm, start
from support.jobs import INLINE, TASK, lines, values

OWN_TASK = """
import os
from lfm_tasks import Regex

class Word:
    prompt, schema = "Say.", Regex("[a-z]{6}")
    def interpret(self, result, images):
        if images[0].size == (50, 50):
            os._exit(1)
        return result.text.upper()
    parse = str
"""
STUCK_TASK = """
class Stuck(Word):
    def interpret(self, result, images):
        import time
        time.sleep(600)
"""


@pytest.fixture
def many(photos):
    for seed in range(6, 150):
        noise(seed=seed).save(f"photos/{seed}.jpg")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def rows_in(path):
    return len(list(read_results(path))) if Path(path).exists() else 0


def test_rows_go_to_stdout_and_a_bad_file_sets_the_exit_status(tiny, photos):
    Path("photos/bad.jpg").write_text("no")
    listed = b"photos/0.jpg\0photos/bad.jpg\0"
    out, err = llm(
        "lfm", "run", "classify,tags", "--labels", "a,b", "-m", tiny, "--files-from", "-", "-0", stdin=listed, code=1
    )
    rows = list(map(json.loads, out.splitlines()))
    assert sorted((row["task"], bool(row["error"])) for row in rows) == [
        (t, e) for t in ("classify", "tags") for e in (0, 1)
    ]
    assert "Errors in the output: 2" in err and "%|" not in err


def test_a_terminal_gets_a_bar_with_rate_and_time_left(tiny, photos):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with start("lfm", "run", *INLINE, "photos", "-m", tiny, "--threads", 1, stderr=theirs) as process:
        assert len(process.communicate()[0].splitlines()) == 6
    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert "6/6 [00:0" in shown and "<00:00" in shown and "file/s" in shown


@pytest.mark.parametrize(
    ("out", "stop"), [("o.jsonl", signal.SIGKILL), ("o.db", signal.SIGKILL), ("o.csv", signal.SIGINT)]
)
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_rows(tiny, engine, many, out, stop):
    with start("lfm", "run", *INLINE, "photos", "-m", tiny, "--out", out) as process:
        wait_for(lambda: rows_in(out))
        process.send_signal(stop)
        err = process.communicate()[1].decode()
    assert stop == signal.SIGKILL or (process.returncode == 130 and "run the same command" in err)
    assert 0 < (kept := rows_in(out)) < 150
    assert run_folder({"prompt": TASK}, engine, "photos", out=out).answered == 150 - kept
    run_folder({"prompt": TASK}, engine, "photos", on_row=(whole := []).append)
    assert values(read_results(out)) == values(whole)


@pytest.mark.parametrize(("out", "room"), [("o.jsonl", 9000), ("o.db", 300_000)])
@pytest.mark.slow
def test_a_full_disk_ends_the_run_with_whole_rows(tiny, engine, many, out, room):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    _, err = llm("lfm", "run", *INLINE, "photos", "-m", tiny, "--out", out, code=1, preexec_fn=fill_up)
    assert "Free some space" in err
    assert 0 < (kept := len(lines(out)) if out == "o.jsonl" else rows_in(out)) < 150
    assert run_folder({"prompt": TASK}, engine, "photos", out=out, limit=40).answered == 40 - kept


@pytest.mark.parametrize("where", ["here", pytest.param("workers", marks=pytest.mark.slow)])
def test_a_stopped_run_keeps_the_answers_of_an_unfinished_batch(tiny, photos, where):
    Path("mine.py").write_text(OWN_TASK + STUCK_TASK)
    more = ("--workers", 1) if where == "workers" else ()
    with start("lfm", "run", "mine.py:Word,mine.py:Stuck", "photos/0.jpg", "-m", tiny, "--out", "o.csv", *more) as run:
        wait_for(lambda: rows_in("o.csv") or run.poll() is not None)
        run.kill()
    assert [(row["task"], row["error"]) for row in read_results("o.csv")] == [("Word", None)]


def test_a_slow_engine_gets_small_batches_and_a_quick_one_large_ones(photos, many, monkeypatch):
    class Counting:
        traits, running, most = Traits(concurrency=16, batches=True), 0, 0

        def supports(self, grammar):
            return False

        def generate(self, request):
            with lock:
                self.running += 1
                self.most = max(self.most, self.running)
            time.sleep(0.05)
            with lock:
                self.running -= 1
            return Result(text="A cat.")

    lock, quick, slow = threading.Lock(), Counting(), Counting()
    run_folder(TextTask("Say."), quick, "photos", out="quick.jsonl", limit=40)
    monkeypatch.setattr(executors, "MAX_ANSWER_SECONDS", 0)
    run_folder(TextTask("Say."), slow, "photos", out="slow.jsonl", limit=12)
    assert slow.most <= 2 < quick.most


def test_watching_waits_for_a_half_written_file(tiny, photos):
    whole = Path("photos/0.jpg").read_bytes()
    Path("camera").mkdir()
    Path("camera/a.jpg").write_bytes(whole[: len(whole) // 2])
    noise(seed=1).save("camera/b.png")
    with start("lfm", "run", *INLINE, "camera", "-m", tiny, "--watch") as process:
        first = json.loads(process.stdout.readline())
        Path("camera/a.jpg").write_bytes(whole)
        second = json.loads(process.stdout.readline())
        process.terminate()
        assert (process.communicate()[0], process.returncode) == (b"", 0)
    assert [(row["file"], row["error"]) for row in (first, second)] == [("camera/b.png", None), ("camera/a.jpg", None)]


@pytest.mark.slow
def test_workers_run_a_task_file_and_outlive_a_picture_that_kills_one(tiny, photos):
    Path("mine.py").write_text(OWN_TASK, encoding="utf-16")
    command = ("lfm", "run", "mine.py:Word", "photos", "-m", tiny, "--out")
    llm(*command, "local.jsonl")
    noise(50, 50).save("photos/deadly.png")
    llm(*command, "workers.jsonl", "--workers", 2, code=1)
    [failed] = [row for row in lines("workers.jsonl") if row["error"]]
    assert (failed["file"], failed["error"][:15]) == ("photos/deadly.png", "The worker died")
    assert values(row for row in lines("workers.jsonl") if not row["error"]) == values(lines("local.jsonl"))
    assert {row["job"] for row in lines("workers.jsonl")} == {row["job"] for row in lines("local.jsonl")}


@pytest.mark.slow
def test_workers_end_when_their_main_process_is_killed(tiny, many):
    with start("lfm", "run", *INLINE, "photos", "-m", tiny, "--workers", 1) as process:
        process.stdout.readline()
        children = psutil.Process(process.pid).children()
        process.kill()

    def is_over(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert children
    wait_for(lambda: all(map(is_over, children)))


@pytest.mark.slow
def test_a_cluster_gives_a_local_runs_rows_though_a_worker_is_killed(tiny, engine, many, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    run_folder({"prompt": TASK}, engine, "photos", out="local.jsonl")
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    monkeypatch.chdir(tmp_path / "user")  # Now the workers cannot reach the pictures by their paths.
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", processes=True, **addresses) as cluster,
        Client(cluster) as client,
    ):
        monkeypatch.chdir(tmp_path)
        job = ("photos", "-m", tiny, "--threads", 1, "--out", "cluster.jsonl", "--cluster", cluster.scheduler_address)
        workers = list(client.run(os.getpid).values())
        with start("lfm", "run", *INLINE, *job) as process:
            wait_for(lambda: rows_in("cluster.jsonl") or process.poll() is not None)
            os.kill(workers[0], signal.SIGKILL)
            assert rows_in("cluster.jsonl") < 150
            err = process.communicate()[1].decode()
    assert process.returncode == 0, err
    assert values(lines("cluster.jsonl")) == values(lines("local.jsonl"))
