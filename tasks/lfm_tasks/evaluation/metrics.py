"""Measure a task against labels."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine import Engine
from ..errors import ModelError, RequestError, TaskError
from ..running import Outcome, run_many
from ..task import Task
from ..values import plain
from .labels import Case, flattened, matches

Z_95 = 1.96


@dataclass(frozen=True, slots=True)
class FieldResult:
    """One field of one picture. A picture that failed has its error as the answer."""

    path: Path
    field: str
    label: Any
    answer: Any
    is_right: bool
    probability: float | None


@dataclass(frozen=True, slots=True)
class Accuracy:
    right: int
    count: int

    @classmethod
    def of(cls, results: Sequence[FieldResult]) -> "Accuracy":
        return cls(sum(result.is_right for result in results), len(results))

    @property
    def share(self) -> float:
        return self.right / self.count

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        centre = self.right + Z_95**2 / 2
        margin = Z_95 * math.sqrt(self.right * (1 - self.share) + Z_95**2 / 4)
        return max(0, centre - margin) / (self.count + Z_95**2), min(1, (centre + margin) / (self.count + Z_95**2))


@dataclass(frozen=True, slots=True)
class Evaluation:
    results: list[FieldResult]
    pairs: dict[str, str]  # Each field that was judged, and the label that it was judged by.
    failures: int
    seconds_per_picture: float

    def accuracy(self, field: str | None = None) -> Accuracy:
        return Accuracy.of([result for result in self.results if field in (None, result.field)])

    def above(self, threshold: float) -> Accuracy:
        """Return the accuracy among the answers whose probability is at least `threshold`."""
        return Accuracy.of([result for result in self.results if (result.probability or 0) >= threshold])

    def worst(self, count: int) -> list[FieldResult]:
        """Return the mistakes with the highest probabilities."""
        mistakes = [result for result in self.results if not result.is_right]
        return sorted(mistakes, key=lambda result: -(result.probability or 0))[:count]


def evaluate(
    task: Task[Any], engine: Engine, cases: Sequence[Case], renames: Mapping[str, str], options: Mapping[str, Any]
) -> Evaluation:
    """`renames` maps a field to the label that it is judged by, where their names differ."""
    labels = [flattened(case.labels) for case in cases]
    known = list(dict.fromkeys(name for row in labels for name in row))
    started = time.perf_counter()
    # The first picture goes alone, so that a mistake in the set-up shows before the long run.
    outcomes = run_many(task, engine, [cases[0].path], **options)
    if isinstance(first := outcomes[0], RequestError | ModelError):
        raise first
    if isinstance(first, Outcome):
        seen = flattened(plain(first.value))
        _pair_fields(seen, known, {field: name for field, name in renames.items() if field in seen or len(seen) == 1})
    outcomes += run_many(task, engine, [case.path for case in cases[1:]], **options)
    seconds = (time.perf_counter() - started) / len(cases)
    answers = [flattened(plain(found.value)) if isinstance(found, Outcome) else {} for found in outcomes]
    if isinstance(first, TaskError) and not any(answers):
        raise first
    pairs = _pair_fields(list(dict.fromkeys(name for row in answers for name in row)), known, renames)
    results = [
        _judge(case.path, field, row[name], answer, outcome)
        for case, row, answer, outcome in zip(cases, labels, answers, outcomes, strict=True)
        for field, name in pairs.items()
        if name in row
    ]
    return Evaluation(results, pairs, sum(isinstance(found, TaskError) for found in outcomes), seconds)


def _pair_fields(fields: Collection[str], labels: Sequence[str], renames: Mapping[str, str]) -> dict[str, str]:
    for field, name in renames.items():
        if name not in labels:
            raise RequestError(f"No picture has the label {name!r}, for {field}. The labels are: {', '.join(labels)}.")
        if field not in fields:
            raise RequestError(f"The task has no field {field!r}. Its fields are: {', '.join(fields)}.")
    pairs = {}
    for field in fields:
        candidates = [renames.get(field), field, f"{field}_text", *(["label", "value"] if len(fields) == 1 else [])]
        candidates += labels if len(fields) == len(labels) == 1 else []
        if match := next((name for name in candidates if name in labels), None):
            pairs[field] = match
    if not pairs:
        raise RequestError(
            f"The task's fields ({', '.join(fields)}) match none of the labels ({', '.join(labels)}). "
            "Pair them with --field FIELD LABEL."
        )
    return pairs


def _judge(
    path: Path, field: str, label: Any, answer: dict[str, Any], outcome: Outcome[Any] | TaskError
) -> FieldResult:
    if isinstance(outcome, TaskError):
        return FieldResult(path, field, label, f"{type(outcome).__name__}: {outcome}", False, None)
    probabilities = outcome.result.probabilities
    only = next(iter(probabilities.values())) if len(probabilities) == len(answer) == 1 else None
    # A list may have a probability for each of its values instead, by paths such as items.0.price.
    lowest = min((number for name, number in probabilities.items() if name.startswith(f"{field}.")), default=only)
    value = answer.get(field)
    return FieldResult(path, field, label, value, matches(value, label), probabilities.get(field, lowest))
