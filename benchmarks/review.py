"""Measure a review of 100,000 rows in each format: opening it, its entries, a search and a save, also during a job.

    python benchmarks/review.py [--rows N] [--keep FOLDER] [--cpu] [jsonl] [csv] [db]

The rows are copies of one receipt's row, with other names, values and confidences. The job is a real process, whose
engine answers about 20 tiny pictures a second.
"""

import argparse
import hashlib
import io
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import bench
import PIL.Image

from lfm_tasks import Result, read_results, run_folder
from lfm_tasks.outputs import rows
from lfm_tasks.outputs.results import output_for
from lfm_tasks.presets import Receipt
from lfm_tasks.review.entries import Change, Query
from lfm_tasks.review.store import Review

REPEATS = 20


class Steady:
    def supports(self, grammar):
        return False

    def generate(self, request):
        time.sleep(0.05)
        return Result(text=json.dumps({"company": "Corner Shop", "date": "2024-03-04", "total": 12.5}))


def pictures(folder: Path, count: int) -> Path:
    folder.mkdir(exist_ok=True)
    PIL.Image.new("RGB", (8, 8)).save(tiny := io.BytesIO(), "JPEG")
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(tiny.getvalue() + str(number).encode())
    return folder


def write_results(out: Path, count: int) -> None:
    run_folder(Receipt(), Steady(), pictures(out.parent / "first", 1), out=out)
    [first], chance = read_results(out), random.Random(0)

    def row(number: int) -> rows.Row:
        value = first["value"] | {"company": f"Shop {number % 977}", "total": f"{chance.uniform(1, 200):.2f}"}
        fields, name = ("company", "date", "total"), f"scans/{number // 1000}/{number}.jpg"
        boxes = {field: [round(chance.random(), 4) for _ in range(4)] for field in fields}
        return rows.changed(
            first, file=name, uri=f"file:///{name}", sha256=hashlib.sha256(name.encode()).hexdigest(), value=value,
            model_value=value, checksum=rows.checksum(value), seconds=round(chance.uniform(1, 3), 3),
            probabilities={field: round(chance.random() ** 0.2, 4) for field in fields},
            evidence={field: {"page": 1, "box": box, "text": value[field]} for field, box in boxes.items()},
        )  # fmt: skip

    with closing(output_for(out)) as output:
        list(output.read())
        output.open()
        for start in range(1, count, 1000):
            output.write([(row(number), None) for number in range(start, min(count, start + 1000))], is_durable=False)


def measure(out: Path, clock: Callable[[], float]) -> None:
    def show(name: str, started: float) -> None:
        print(f"  {name}: {clock() - started:.2f} s", flush=True)

    def repeat(name: str, work: Callable[[], object]) -> None:
        times = []
        for _ in range(REPEATS):
            time.sleep(0.1)
            started = clock()
            work()
            times.append(1000 * (clock() - started))
        print(f"  {name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True)

    def save() -> None:
        entry = waiting.pop(0)
        review.save([Change(id=entry.id, revision=entry.revision, fields={"total": "1.234,56 €"}, accept=True)])

    started = clock()
    with Review(out) as review:
        while not review.entries(Query()):
            time.sleep(0.05)
        show("first entries", started)
        while review.progress().is_loading:
            time.sleep(0.1)
        show("all rows read", started)
        waiting = review.entries(Query(), limit=2 * REPEATS)
        repeat("50 entries", lambda: review.entries(Query()))
        repeat("a search", lambda: review.entries(Query(words="shop 976")))
        repeat("a save", save)
        before = review.progress().rows
        with subprocess.Popen([sys.executable, __file__, "--job", pictures(out.parent / "more", 2000), out]) as job:
            try:
                while review.progress().rows == before:
                    assert job.poll() is None
                    time.sleep(0.1)
                repeat("50 entries during a job", lambda: review.entries(Query()))
                repeat("a save during a job", save)
                assert job.poll() is None
            finally:
                job.kill()
        started = clock()
    show("closing", started)
    print(f"  peak memory: {bench.memory_mib('VmHWM'):.0f} MiB")
    assert sum(row["checked"] for row in read_results(out)) == 2 * REPEATS


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("endings", nargs="*", default=["jsonl", "csv", "db"])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="Keep the results in this folder, for the next measurement.")
    parser.add_argument("--cpu", action="store_true", help="Give this process's CPU time, for a busy machine.")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        run_folder(Receipt(), Steady(), given.job[0], out=given.job[1])
    elif given.measure:
        measure(given.measure, time.process_time if given.cpu else time.perf_counter)
    else:
        for ending in given.endings:
            with tempfile.TemporaryDirectory() as folder:
                if not (kept := (given.keep or Path(folder)) / f"{given.rows}.{ending}").exists():
                    write_results(kept, given.rows)
                out = shutil.copy(kept, Path(folder, f"results.{ending}"))
                print(f"{given.rows:,} rows in {ending}, {kept.stat().st_size / 1e6:.0f} MB", flush=True)
                subprocess.run([sys.executable, __file__, "--measure", out, *["--cpu"] * given.cpu], check=True)


if __name__ == "__main__":
    main()
