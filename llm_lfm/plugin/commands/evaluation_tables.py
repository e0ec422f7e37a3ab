"""Print what `llm lfm eval` measured."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from lfm_tasks.evaluation.checked_rows import CheckedRows
from lfm_tasks.evaluation.labels import extra_and_missing
from lfm_tasks.evaluation.metrics import Accuracy, Evaluation, FieldResult

from .terminal import echo_table, printable

THRESHOLDS = (0, 0.25, 0.5, 0.75, 0.9)
WORST_MISTAKES = 5


def echo(results: Mapping[str, Evaluation], source: CheckedRows | None) -> None:
    """Each trial has a column. If its labels were picked by a person, that of its audit sample stands beside it."""
    is_picked = source is not None and not source.is_complete
    columns = {}
    for title, result in results.items():
        columns[title] = result.labelled()
        if is_picked and (sample := result.random_sample()).cases:
            columns[f"{title}, audit sample"] = sample
    found = list(columns.values())
    rows = [("Right (95% interval)", *columns), *_accuracy_rows(found)]
    rows.append(("Failed pictures", *(str(sum(case.has_failed for case in result.cases)) for result in found)))
    trials = [results.get(title) for title in columns]
    if any(result.reused for result in found):
        rows.append(("Stored answers used", *(str(result.reused) if result else "" for result in trials)))
    if any(result.seconds_per_picture is not None for result in found):
        rows.append(("Seconds per picture", *map(_seconds, trials)))
    if any(mark.probability is not None for result in found for mark in result.results):
        rows += [("",) * len(rows[0]), ("Probability at least", *["right, of those kept"] * len(found))]
        rows += [(f"  {level:.2f}", *(_coverage(result, level) for result in found)) for level in THRESHOLDS]
    echo_table([list(map(printable, row)) for row in rows])
    for title, result in results.items():
        if mistakes := result.worst(WORST_MISTAKES):
            click.echo(f"\nWorst mistakes of {title}")
            echo_table([list(map(printable, _mistake(field))) for field in mistakes], "  ")
    if source:
        _echo_sample_notes(next(iter(results.values())).random_sample(), is_picked)


def _echo_sample_notes(sample: Evaluation, is_picked: bool) -> None:
    if is_picked:
        echo_paragraph(
            "Rows that were checked least sure first do not show the job's accuracy.",
            "The audit sample does." if sample.cases else "llm lfm review mixes in a random audit sample that does.",
        )
    if unchecked := [found.case for found in sample.cases if not found.case.is_checked]:
        echo_paragraph(
            f"Rows of the sample that nobody has fully checked, such as {unchecked[0].name}: {len(unchecked):,}.",
            "They count as wrong rows. Check them with llm lfm review, or type ok in their llm_lfm_status.",
        )


def echo_paragraph(*lines: str) -> None:
    click.echo("\n".join(["", *map(printable, filter(None, lines))]))


def _accuracy_rows(found: Sequence[Evaluation]) -> Iterator[tuple[str, ...]]:
    pairs = {field: name for result in found for field, name in result.pairs.items()}
    lists = {mark.field for result in found for mark in result.results if mark.is_list}
    for field, name in pairs.items():
        title = field if field == name else f"{field} (as {name})"
        yield f"  {title}", *(_accuracy(result.accuracy(field)) for result in found)
        if field in lists:
            precisions, recalls = zip(*(result.precision_and_recall(field) for result in found), strict=True)
            yield "    precision", *map(_share, precisions)
            yield "    recall", *map(_share, recalls)
    if len(pairs) > 1:
        yield "  all fields", *(_accuracy(result.accuracy()) for result in found)
    if len(pairs) > 1 or not all(case.case.is_checked for result in found for case in result.cases):
        yield "  whole rows", *(_accuracy(Accuracy.of(result.cases)) for result in found)


def _mistake(field: FieldResult) -> tuple[str, ...]:
    probability = "" if field.probability is None else f"{field.probability:.2f}"
    extra, missing = extra_and_missing(field.answer, field.label) if field.is_list and not field.error else ([], [])
    items = "; ".join(f"{what} {_short(found)}" for what, found in (("extra", extra), ("missing", missing)) if found)
    whole = f"{_short(field.error or field.answer)}, not {_short(field.label)}"
    return field.case.name, field.field, probability, items or whole


def _accuracy(accuracy: Accuracy) -> str:
    if not accuracy.count:
        return "-"
    low, high = accuracy.interval
    return f"{accuracy.share:.0%} ({accuracy.right}/{accuracy.count}; {100 * low:.0f}-{high:.0%})"


def _share(items: Accuracy) -> str:
    """It has no interval, because the items of one list are not independent."""
    return f"{items.share:.0%} ({items.right}/{items.count})" if items.count else "-"


def _seconds(result: Evaluation | None) -> str:
    return "" if result is None or result.seconds_per_picture is None else f"{result.seconds_per_picture:.2f}"


def _coverage(result: Evaluation, threshold: float) -> str:
    kept = result.above(threshold)
    return f"{kept.share:.0%} of {kept.count / len(result.results):.0%}" if kept.count else "-"


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else text[:97] + "..."
