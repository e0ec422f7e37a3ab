"""Measure how often `classify` is right, with plain labels and with reworded ones. docs/quality.md has the method.

    python benchmarks/labels.py FOLDER [--half test] [--model smolvlm] [--strategy fields] [--sets everyday ...]

FOLDER holds clones of github.com/ajschumacher/imagen and github.com/luangtatipsy/intel-image-classification. The half
"tune" also needs the folder photos12 there. labels.toml lists each half's photos, labels and prompts.
"""

import argparse
import json
import random
import sys
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import llm_lfm
from lfm_tasks import classify

HALVES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
STYLES = {
    "plain": str,
    "Title Case": str.title,
    "snake_case": lambda name: name.replace(" ", "_"),
    "UPPER_CASE": lambda name: name.replace(" ", "_").upper(),
}


@dataclass(frozen=True)
class Wording:
    prompt: str | None
    labels: dict[str, str]  # Each class's label, in the order in which they are given.


def wordings(half, name):
    """The classes' own names with the default prompt, and then the rewordings."""
    classes = HALVES[half]["sets"][name]["classes"]
    yield Wording(None, {key: key for key in classes})
    for number, (style, prompt) in enumerate(zip(HALVES[half]["styles"], HALVES[half]["prompts"], strict=True)):
        order = random.Random(number).sample(list(classes), len(classes))
        yield Wording(prompt, {key: STYLES[style](classes[key]["names"][number]) for key in order})


def photos(folder, half, name):
    """Each photo's path and class."""
    settings = HALVES[half]["sets"][name]
    if "count" not in settings:
        records = map(json.loads, (folder / name / "labels.jsonl").read_text().splitlines())
        return [(folder / name / record["file"], record["label"]) for record in records]
    found = []
    for key, entry in settings["classes"].items():
        kinds = [files_of(folder, kind)[settings.get("skip", 0) :] for kind in entry["kinds"]]
        found += [(path, key) for path in list(chain(*zip(*kinds, strict=False)))[: settings["count"]]]
    return found


def files_of(folder, kind):
    scenes = (folder / "intel-image-classification/datasets/seg_test" / kind).glob("*.jpg")
    things = (path for path in (folder / "imagen/imagen").glob("*.jpg") if path.stem.split("_", 2)[2] == kind)
    return sorted([*scenes, *things]) or sys.exit(f"{folder} has no photos of the kind {kind}.")


def measure(engine, folder, half, name, **options):
    """Count the right answers for each wording. The rewordings' answers are also counted by their probability."""
    right, cases, started = Counter(), photos(folder, half, name), time.process_time()
    bands = {floor: [] for floor in (0.8, 0.5, 0)}
    for path, key in cases:
        for number, wording in enumerate(wordings(half, name)):
            answer = classify(engine, path, labels=list(wording.labels.values()), prompt=wording.prompt, **options)
            right[number] += (is_right := answer.value == wording.labels[key])
            if number:
                probability = answer.result.probabilities.get("category", 0)
                bands[next(floor for floor in bands if probability >= floor)].append(is_right)
    plain, *reworded = right.values()
    figures = {"set": name, "photos": len(cases), "plain": plain, "reworded": reworded}
    figures |= {f"from {floor:.0%}": f"{sum(found)}/{len(found)}" for floor, found in bands.items()}
    return figures | {"CPU seconds": round(time.process_time() - started)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=HALVES, default="test")
    parser.add_argument("--model", default="smolvlm")
    parser.add_argument("--strategy", default="fields")
    parser.add_argument("--sets", nargs="+")
    given = parser.parse_args()
    for name in given.sets or HALVES[given.half]["sets"]:
        print(json.dumps(measure(llm_lfm.load(given.model), given.folder, given.half, name, strategy=given.strategy)))
