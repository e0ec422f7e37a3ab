"""Measure how often `classify` is right after a few examples. docs/teaching.md has the method.

    python benchmarks/teaching.py FOLDER... [--half test] [--model smolvlm] [--draws 10]

Each FOLDER has labels.jsonl, with lines like {"file": "examples/Peach/1.jpg", "label": "Peach"}. The files outside its
folder "examples" are the photos to sort. Within each label, they go to the halves "tune" and "test" in turn.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean

import llm_lfm
from lfm_tasks import run_many
from lfm_tasks.presets import Classify


def read_set(folder, half):
    """The examples by their label, and each photo of this half with its label."""
    examples, photos = defaultdict(list), defaultdict(list)
    for record in map(json.loads, (folder / "labels.jsonl").read_text().splitlines()):
        (examples if record["file"].startswith("examples/") else photos)[record["label"]].append(
            folder / record["file"]
        )
    start = ["tune", "test"].index(half)
    return examples, [(path, label) for label, paths in photos.items() for path in paths[start::2]]


def measure(task, engine, photos):
    outcomes = run_many(task, engine, [path for path, _ in photos])
    marks = [
        (one.probabilities["category"], one.value == label) for one, (_, label) in zip(outcomes, photos, strict=True)
    ]
    surest = sorted(marks, key=lambda mark: -mark[0])[: len(marks) // 2]
    return {
        "right": mean(right for _, right in marks),
        "mean probability": mean(probability for probability, _ in marks),
        "right in the surer half": mean(right for _, right in surest),
    }


def show(folder, title, measured):
    figures = {name: round(mean(one[name] for one in measured), 3) for name in measured[0]}
    print(json.dumps({"set": folder.name, "examples": title} | figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--half", choices=["tune", "test"], default="test")
    parser.add_argument("--model", default="smolvlm")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    engine = llm_lfm.load(arguments.model, threads=arguments.threads)
    for folder in arguments.folders:
        examples, photos = read_set(folder, arguments.half)
        first = Classify(examples={label: paths[:5] for label, paths in examples.items()})
        show(folder, "the first 5", [measure(first, engine, photos)])
        # The cache has the names' scores by now, so no photo is encoded again.
        show(folder, "none", [measure(Classify(first.example_set.labels), engine.with_teaching_cache(), photos)])
        for count in (1, 5) if arguments.draws else ():
            choose = random.Random(0).sample
            draws = ({label: choose(paths, count) for label, paths in examples.items()} for _ in range(arguments.draws))
            show(folder, f"{count} at random", [measure(Classify(examples=one), engine, photos) for one in draws])


if __name__ == "__main__":
    main()
