"""Measure a job against labels."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import errors
from ..background import map_in_threads
from ..errors import ModelError, RequestError, TaskError
from ..outputs.cells import properties_of
from ..outputs.rows import Answer
from ..thresholds import usable_confidence
from .job import Job
from .labels import Case, derived_keys, flattened, is_within, items_of, matches, matching_items

Z_95 = 1.96


@dataclass(frozen=True, slots=True)
class FieldResult:
    """One field of one picture. A picture that failed has its `error`, and no answer."""

    case: Case
    field: str
    label: Any
    answer: Any
    is_right: bool
    probability: float | None
    error: str | None = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.label, list) or isinstance(self.answer, list)

    @property
    def credit(self) -> float:
        """A list that is partly right gets its F1 score, so that one extra tag does not count like a wrong list."""
        if self.is_right or not self.is_list:
            return self.is_right
        sizes = len(items_of(self.answer)) + len(items_of(self.label))
        return 2 * matching_items(self.answer, self.label) / max(sizes, 1)


@dataclass(frozen=True, slots=True)
class CaseResult:
    """A whole row. One that a person has not fully checked counts as wrong, since it may be."""

    case: Case
    fields: list[FieldResult]
    confidence: float | None  # As a threshold sees it.
    has_failed: bool

    @property
    def is_right(self) -> bool:
        return self.case.is_checked and all(field.is_right for field in self.fields)


@dataclass(frozen=True, slots=True)
class Accuracy:
    right: int
    count: int

    @classmethod
    def of(cls, results: Sequence[FieldResult | CaseResult]) -> "Accuracy":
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
    cases: list[CaseResult]
    pairs: dict[str, str]  # Each field that was judged, and the label that it was judged by.
    unlabelled: list[str]  # The answers' other fields.
    reused: int  # How many answers were taken from the results.
    seconds_per_picture: float | None  # None if the model was not asked.

    @property
    def results(self) -> list[FieldResult]:
        return [field for case in self.cases for field in case.fields]

    def labelled(self) -> "Evaluation":
        return replace(self, cases=[found for found in self.cases if found.fields])

    def random_sample(self) -> "Evaluation":
        """Keep the cases that may count towards a threshold. Copies of a picture count once, and wrong if any is."""
        by_content: dict[object, CaseResult] = {}
        drawn = [found for found in self.cases if found.case.is_random and (found.fields or found.case.row)]
        for found in sorted(drawn, key=lambda found: (not found.case.is_checked, found.is_right)):
            by_content.setdefault((found.case.sha256() or found.case.path, found.case.page), found)
        return replace(self, cases=list(by_content.values()))

    def accuracy(self, field: str | None = None) -> Accuracy:
        return Accuracy.of([result for result in self.results if field in (None, result.field)])

    def precision_and_recall(self, field: str) -> tuple[Accuracy, Accuracy]:
        """For a list, return the share of the answers' items that are right, and of the labels' that were found."""
        results = [result for result in self.results if result.field == field]
        right = sum(matching_items(result.answer, result.label) for result in results)
        given = sum(len(items_of(result.answer)) for result in results)
        return Accuracy(right, given), Accuracy(right, sum(len(items_of(result.label)) for result in results))

    def above(self, threshold: float) -> Accuracy:
        """Return the accuracy among the answers whose probability is at least `threshold`."""
        return Accuracy.of([result for result in self.results if (result.probability or 0) >= threshold])

    def worst(self, count: int) -> list[FieldResult]:
        """Return the mistakes with the highest probabilities."""
        mistakes = [result for result in self.results if not result.is_right]
        return sorted(mistakes, key=lambda result: -(result.probability or 0))[:count]


def evaluate(job: Job, cases: Sequence[Case], renames: Mapping[str, str]) -> Evaluation:
    """`renames` maps a field to the label that it is judged by, where their names differ."""
    labels = [flattened(case.labels) for case in cases]
    known = list(dict.fromkeys(name for row in labels for name in row))
    # A person may have filled in a field that the model always leaves out, or gives as null.
    asked = properties_of(job.schema, job.schema) if cases[0].row else {}
    checked = [name for name in known if name.partition(".")[0] in asked]

    def check_first(answer: Answer) -> None:
        seen = [*_fields_of(answer), *checked]
        _pair_fields(seen, known, {field: name for field, name in renames.items() if field in seen or len(seen) == 1})

    stored = list(map(job.stored_answer, cases))
    unanswered = [case for case, answer in zip(cases, stored, strict=True) if answer is None]
    started = time.perf_counter()
    new = iter(_new_answers(job, unanswered, check_first))
    seconds = (time.perf_counter() - started) / len(unanswered) if unanswered else None
    answers = [answer or next(new) for answer in stored]
    if all(answer["error"] for answer in answers):
        raise _error_of(answers[0])
    fields = list(dict.fromkeys([*(name for answer in answers for name in _fields_of(answer)), *checked]))
    pairs, results = _pair_fields(fields, known, renames), []
    for case, row, answer in zip(cases, labels, answers, strict=True):
        judged = [_judge(case, field, row[name], answer) for field, name in pairs.items() if name in row]
        results.append(CaseResult(case, judged, usable_confidence(answer), bool(answer["error"])))
    covered = {*pairs, *(key for answer in answers for key in derived_keys(answer["value"], job.schema))}
    unlabelled = [field for field in fields if not any(is_within(field, other) for other in covered)]
    return Evaluation(results, pairs, unlabelled, len(cases) - len(unanswered), seconds)


def _new_answers(job: Job, cases: Sequence[Case], check_first: Callable[[Answer], None]) -> list[Answer]:
    """The first picture goes alone, so that a mistake in the set-up shows before the long run."""
    if not cases:
        return []
    if not (first := job.answer(cases[0]))["error"]:
        check_first(first)
    elif isinstance(error := _error_of(first), RequestError | ModelError):
        raise error
    return [first, *map_in_threads(job.answer, cases[1:], job.concurrency)]


def _error_of(answer: Answer) -> TaskError:
    """An answer holds its error as text, which starts with the name of its class."""
    kind, _, message = str(answer["error"]).partition(": ")
    error: TaskError = getattr(errors, kind)(message) if hasattr(errors, kind) else TaskError(answer["error"])
    return error


def _fields_of(answer: Answer) -> dict[str, Any]:
    return {} if answer["error"] else flattened(answer["value"])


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


def _judge(case: Case, field: str, label: Any, answer: Answer) -> FieldResult:
    if answer["error"]:
        return FieldResult(case, field, label, None, False, None, answer["error"])
    fields, probabilities = _fields_of(answer), answer["probabilities"]
    only = next(iter(probabilities.values())) if len(probabilities) == len(fields) == 1 else None
    # A list may have a probability for each of its values instead, by paths such as items.0.price.
    lowest = min((number for name, number in probabilities.items() if name.startswith(f"{field}.")), default=only)
    # The label may say null where the answer has an object.
    value = fields.get(field, {name: item for name, item in fields.items() if name.startswith(f"{field}.")} or None)
    return FieldResult(case, field, label, value, matches(value, label), probabilities.get(field, lowest))
