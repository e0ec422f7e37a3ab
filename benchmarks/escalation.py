"""Measure accuracy against cost when unsure rows go to a second model. docs/folders.md has the method.

    python benchmarks/escalation.py SET FOLDER ANSWERS.json [--models smolvlm smolvlm-500m]

FOLDER holds the pictures and their labels.jsonl. Each model answers each picture once, on one thread, and the
thresholds are replayed. ANSWERS.json keeps those answers, so a second call needs no model.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean

import PIL.Image
import PIL.ImageOps
from documents import RECEIPT, is_right

import llm_lfm
from lfm_tasks import run_folder
from lfm_tasks.image import forget_words
from lfm_tasks.jobs.doubts import doubt_of_second
from lfm_tasks.presets import Classify
from lfm_tasks.thresholds import usable_confidence

THRESHOLDS = (0.5, 0.8, 0.95)
SETS = {
    "waste": lambda cases: [case for case in cases if case["file"].startswith("test/")][1::2],
    "photographed-receipts": lambda cases: cases[1::2],
}


def answers_of(model, cases, folder):
    """Each picture's row, with the CPU seconds that it took."""
    if "label" in cases[0]:
        task, options = Classify(sorted({case["label"] for case in cases})), {}
    else:
        task, options = RECEIPT, {"strategy": "grounded", "on_length": "close"}
    engine, rows = llm_lfm.load(model, threads=1), []
    with tempfile.TemporaryDirectory() as scratch:  # A spare picture pays for the work that a job does only once.
        PIL.ImageOps.mirror(PIL.Image.open(folder / cases[0]["file"])).save(spare := Path(scratch, "spare.png"))
        run_folder(task, engine, spare, on_row=lambda row: None, **options)
    for case in cases:
        forget_words()
        started = time.process_time()
        run_folder(task, engine, folder / case["file"], on_row=rows.append, **options)
        rows[-1]["cpu_seconds"] = time.process_time() - started
    return rows


def is_right_row(row, case):
    if "label" in case:
        return row["value"] == case["label"]
    labelled = [
        field for field in row["value"] or () if case.get("company" if field == "shop" else field, "") is not None
    ]
    return not row["error"] and all(is_right(field, row["value"][field], case, day_first=False) for field in labelled)


def alone(rows, cases):
    right = sum(map(is_right_row, rows, cases))
    return {"right": right, "CPU seconds": round(fmean(row["cpu_seconds"] for row in rows), 2)}


def escalated(firsts, seconds, cases, threshold):
    """`confirmed` counts the sent rows that need no review, and `confirmed right` those of them that are right."""
    sent = [index for index, row in enumerate(firsts) if (usable_confidence(row) or 0) < threshold]
    answered = [index for index in sent if not seconds[index]["error"]]
    rows = [seconds[index] if index in answered else row for index, row in enumerate(firsts)]
    confirmed = [index for index in answered if not doubt_of_second(seconds[index], firsts[index])]
    cost = sum(row["cpu_seconds"] for row in [*firsts, *(seconds[index] for index in sent)])
    return {
        "right": sum(map(is_right_row, rows, cases)),
        "CPU seconds": round(cost / len(cases), 2),
        "sent": len(sent),
        "confirmed": len(confirmed),
        "confirmed right": sum(is_right_row(rows[index], cases[index]) for index in confirmed),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--models", nargs=2, default=["smolvlm", "smolvlm-500m"])
    given = parser.parse_args()
    lines = (given.folder / "labels.jsonl").read_text(encoding="utf-8").splitlines()
    cases = SETS[given.set](list(map(json.loads, lines)))
    stored = json.loads(given.answers.read_text(encoding="utf-8")) if given.answers.exists() else {}
    rows = stored.setdefault(given.set, {})
    for model in given.models:
        if model not in rows:
            rows[model] = answers_of(model, cases, given.folder)
            given.answers.write_text(json.dumps(stored), encoding="utf-8")
        print(json.dumps({"model": model, "pictures": len(cases), **alone(rows[model], cases)}))
    for threshold in THRESHOLDS:
        print(json.dumps({"threshold": threshold, **escalated(*map(rows.get, given.models), cases, threshold)}))


if __name__ == "__main__":
    main()
