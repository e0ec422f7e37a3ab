"""Measure folder jobs: their rate compared with run_many, and the main process's time and memory at 100,000 files.

The large folders hold tiny pictures and get an engine that answers at once, so that only the job itself is measured.
"""

import io
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import bench
import PIL.Image

import llm_lfm
from lfm_tasks import Result, TaskWarning, TextTask, run_folder, run_many
from lfm_tasks.engine import Traits
from lfm_tasks.presets import Caption


class Instant:
    traits = Traits(concurrency=16)

    def supports(self, grammar):
        return False

    def generate(self, request):
        return Result(text="A grey cat asleep on a wooden chair beside a window.")


def fill(folder: Path, count: int, picture: bytes) -> None:
    for number in range(count):
        (path := folder / str(number // 1000) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture + str(number).encode())  # Make each file's content unique.


def job(folder: str, out: str) -> None:
    summary = run_folder(TextTask("What is this?"), Instant(), folder, out=out)
    print(f"  {summary.answered:,} answered, peak {bench.memory_mib('VmHWM'):.0f} MiB", end="", flush=True)


def scale(home: Path) -> None:
    PIL.Image.new("RGB", (8, 8)).save(tiny := io.BytesIO(), "JPEG")
    for count, endings in ((10_000, ["jsonl"]), (100_000, sys.argv[2:] or ["jsonl", "csv", "db"])):
        fill(folder := home / str(count), count, tiny.getvalue())
        for ending in endings:
            print(f"{count:,} files to {ending}, then again (whole processes):", flush=True)
            for _ in range(2):
                started = time.perf_counter()
                subprocess.run([sys.executable, __file__, "job", folder, home / f"{count}.{ending}"], check=True)
                print(f", {time.perf_counter() - started:.1f} s", flush=True)


def rate(home: Path) -> None:
    engine, options = llm_lfm.load("smolvlm"), {"max_tokens": 24}
    for number in range(32):
        (home / f"{number}.jpg").write_bytes(bench.photo(1024, 768, number))
    started = time.perf_counter()
    run_many(Caption(), engine, sorted(home.glob("*.jpg")), **options)
    seconds = time.perf_counter() - started
    engine.clear_cache()
    summary = run_folder(Caption(), engine, home, out=home / "out.jsonl", **options)
    print(
        f"smolvlm, 32 captions: run_many {seconds:.1f} s, "
        f"run_folder {summary.seconds:.1f} s ({seconds / summary.seconds:.0%})"
    )


def cluster(home: Path) -> None:
    import psutil
    from distributed import LocalCluster

    picture = bench.photo(4032, 3024).ljust(3 * 10**6, b"\0")  # A phone's photo is about this large.
    fill(home, count := 400, picture)
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", processes=True, **addresses) as local:
        cpu, traffic = time.process_time(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        run_folder(TextTask("What?"), partial(Instant), home, out=home / "out.jsonl", cluster=local.scheduler_address)
        cpu, traffic = time.process_time() - cpu, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - traffic
    print(
        f"for each {len(picture) / 1e6:.1f} MB photo: {1000 * cpu / count:.0f} ms of the main process and scheduler, "
        f"{traffic / count / 1e6:.1f} MB sent"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", TaskWarning)
    if sys.argv[1:2] == ["job"]:
        job(*sys.argv[2:])
    else:
        print(bench.machine(), flush=True)
        for part in [globals()[sys.argv[1]]] if sys.argv[1:] else (rate, scale, cluster):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
