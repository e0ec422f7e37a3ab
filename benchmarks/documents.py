"""Measure how well, and how fast, labelled documents are read. docs/documents.md describes the sets and the method.

    python benchmarks/documents.py SET FOLDER [--half test] [--strategy grounded] [--model smolvlm]

FOLDER holds the documents and their labels.jsonl. The labels' even lines are the half "tune", and the odd ones "test".
"""

import argparse
import datetime
import json
import resource
import statistics
import time
import unicodedata
from difflib import SequenceMatcher
from pathlib import Path

import dateutil.parser

import llm_lfm
from lfm_tasks import JsonTask, TaskError, run

TEXT, NUMBER, DATE = {"type": "string"}, {"type": "number"}, {"type": "string", "format": "date"}
LIKENESS = 0.8  # Text is right if this share of its letters and digits match, because the labels have typos too.


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


RECEIPT = JsonTask("Read this receipt.", record(shop=TEXT, date=DATE, total=NUMBER))
ITEMS = {"type": "array", "items": record(name=TEXT, price=NUMBER)}
SETS = {
    "receipts": RECEIPT,
    "photographed-receipts": RECEIPT,
    "pdf-invoices": JsonTask("Read this invoice.", record(supplier=TEXT, number=TEXT, date=DATE, total=NUMBER)),
    "scanned-invoices": JsonTask("Read this invoice.", record(tax=NUMBER, total=NUMBER, items=ITEMS)),
}
LABELS = {"shop": "company", "supplier": "company", "number": "invoice_number"}


def letters(text):
    return "".join(char for char in unicodedata.normalize("NFKD", text).casefold() if char.isalnum())


def is_alike(text, label):
    return SequenceMatcher(None, letters(text), letters(label), autojunk=False).ratio() >= LIKENESS


def is_right(field, value, labels, day_first):
    if field == "date" and "date" not in labels:
        year_first = labels["date_text"][:4].isdigit()
        printed = dateutil.parser.parse(labels["date_text"], dayfirst=day_first and not year_first, fuzzy=True)
        return datetime.date.fromisoformat(value) == printed.date()
    label = labels[LABELS.get(field, field)]
    if isinstance(value, int | float):
        return abs(value - label) < 0.005
    return letters(value) == letters(label) if field in ("date", "number") else is_alike(value, label)


def is_right_in_some_order(value, labels):
    """A receipt's label gives its date as printed, so it cannot say which part is the day."""
    orders = ({}, {"dayfirst": True}, {"yearfirst": True})
    return any(value == str(dateutil.parser.parse(labels["date_text"], fuzzy=True, **order).date()) for order in orders)


def matched_items(items, labelled):
    """Count the items that have the price and the name of a labelled item, each of which is matched once."""
    left = list(labelled)
    for item in items:
        same = (one for one in left if abs(one["price"] - item["price"]) < 0.005)
        if match := next((one for one in same if is_alike(item["name"], one["name"])), None):
            left.remove(match)
    return len(labelled) - len(left)


def measure(name, folder, rows, engine, options):
    task, answers, seconds = SETS[name], [], []
    matched = found = labelled = dates_in_some_order = 0
    for labels in rows:
        started = time.perf_counter()
        try:
            outcome = run(task, engine, folder / labels["file"], **options)
            value, probabilities = outcome.value, outcome.probabilities
        except TaskError as error:  # An error counts as wrong in every field.
            print(f"{labels['file']}: {error}")
            value, probabilities = {}, {}
        seconds.append(time.perf_counter() - started)
        dates_in_some_order += "date_text" in labels and is_right_in_some_order(value.get("date"), labels)
        for field in task.schema.schema["properties"]:
            if field == "items":
                matched += matched_items(value.get(field, []), labels[field])
                found, labelled = found + len(value.get(field, [])), labelled + len(labels[field])
            elif labels.get(LABELS.get(field, field), "") is not None:
                right = field in value and is_right(field, value[field], labels, day_first=name == "receipts")
                answers.append({"field": field, "right": right, "confidence": probabilities.get(field, 0)})
    by_field = {answer["field"]: [a["right"] for a in answers if a["field"] == answer["field"]] for answer in answers}
    surest = sorted(answers, key=lambda answer: -answer["confidence"])[: round(0.6 * len(answers))]
    return {
        "right": f"{sum(answer['right'] for answer in answers)}/{len(answers)}",
        **{field: f"{sum(rights)}/{len(rights)}" for field, rights in by_field.items()},
        **({"date, in any order": f"{dates_in_some_order}/{len(rows)}"} if task is RECEIPT else {}),
        "surest 60%": f"{sum(answer['right'] for answer in surest)}/{len(surest)}",
        "mean confidence": round(statistics.mean(answer["confidence"] for answer in answers), 2),
        **({"items F1": round(2 * matched / (found + labelled), 2)} if labelled else {}),
        "mean seconds": round(statistics.mean(seconds), 2),
        "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,  # Linux counts it in KiB.
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=("tune", "test"))
    parser.add_argument("--strategy", default="grounded")
    parser.add_argument("--model", default="smolvlm")
    arguments = parser.parse_args()
    rows = list(map(json.loads, (arguments.folder / "labels.jsonl").read_text(encoding="utf-8").splitlines()))
    rows = rows[arguments.half == "test" :: 2] if arguments.half else rows
    options = {"strategy": arguments.strategy, "on_length": "close"}
    print(json.dumps(measure(arguments.set, arguments.folder, rows, llm_lfm.load(arguments.model), options)))


if __name__ == "__main__":
    main()
