"""Read examples from the rows of a results file that a person has checked."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import ImageError, RequestError, warn
from ..outputs import rows
from ..outputs.base import output_errors
from ..outputs.current_rows import CurrentRows
from ..outputs.results import output_for
from ..outputs.rows import Row
from ..values import UNSURE
from .example import Example, examples_in_file

TASK = "classify"
FIELD = "category"
SHOWN_LABELS = 10


def read_results_file(path: Path, given_labels: Collection[str]) -> dict[str, list[Example]]:
    """Return every label of the job, with or without examples. A run may be writing to the file meanwhile."""
    output = output_for(path)
    with output_errors(output.path, "read"), CurrentRows(output) as current:
        task, labels = _task_and_labels(current, path)
        reviewed = list(current.rows("reviewed and task = ?", task))
    checked = _without_audit_sample(reviewed, path)
    found: dict[str, list[Example]] = {label: [] for label in labels}
    unknown, lost = [], []
    for row in checked:
        # A new label breaks the row's schema, and so is not in `value` until the job has run with that label.
        label = rows.shown_value(row)
        if not isinstance(label, str) or not (label in labels or label in given_labels):
            unknown += [] if label == UNSURE else [row]
        elif examples := _examples_of(row, label, path):
            found.setdefault(label, []).extend(examples)
        else:
            lost.append(row)
    if unknown:
        warn(
            f"{path}: {_count(unknown)} not used, because the job has no such label: {rows.place_of(unknown[0])} has "
            f"{rows.shown_value(unknown[0])!r}. Correct the row, or add the label with --labels."
        )
    if lost and not any(found.values()):
        raise RequestError(
            f"{path} cannot teach, because its checked pictures are gone, changed or unreadable, as is "
            f"{rows.place_of(lost[0])}. If they have moved, run once with --labels in place of the examples."
        )
    if lost:
        warn(
            f"{path}: {_count(lost)} not used, because the picture is gone, changed or unreadable, as is "
            f"{rows.place_of(lost[0])}. If it has only moved, the run after this one will use it."
        )
    if not any(found.values()):
        raise RequestError(f"{path} has no checked row that can teach. Check some with: llm lfm review {path}")
    if untaught := sorted(label for label in found if not found[label]):
        names = ", ".join(map(repr, untaught[:SHOWN_LABELS])) + (", ..." if len(untaught) > SHOWN_LABELS else "")
        warn(f"{path}: No checked row teaches {names}. A label without examples is known only by its name.")
    return found


def _task_and_labels(current: CurrentRows, path: Path) -> tuple[str, set[str]]:
    """Find the rows that hold one label each. A subclass of `Classify` may have given them another task name."""
    labels: dict[str, set[str]] = {}
    for task, schema in current.stored_schemas():
        if options := schema.get("properties", {}).get(FIELD, {}).get("enum"):
            labels.setdefault(task, set()).update(option for option in options if isinstance(option, str))
    if TASK not in labels:  # Rows in format 1 have no schema, but each names the likeliest labels.
        for row in current.rows("task = ?", TASK):
            if isinstance(value := row["model_value"], str):
                labels.setdefault(TASK, set()).update(row["distributions"].get(FIELD, {value} - {UNSURE}))
    if TASK not in labels and len(labels) != 1:
        raise RequestError(
            f"{path} has no rows of the task {TASK} with one label each, so it cannot teach. "
            f"Make some with: llm lfm run {TASK} PATH --labels a,b --out {path}"
        )
    task = TASK if TASK in labels else min(labels)
    return task, labels[task]


def _without_audit_sample(reviewed: Sequence[Row], path: Path) -> list[Row]:
    """Return the checked rows that may teach. A copy of an audited picture may not either."""
    audited = {(row["sha256"], row["page"]) for row in reviewed if row["audit"]}
    checked = [row for row in reviewed if row["checked"]]
    if held := [row for row in checked if (row["sha256"], row["page"]) in audited]:
        warn(f"{path}: {_count(held)} held back from the examples. The audit sample measures the error rate instead.")
    return [row for row in checked if (row["sha256"], row["page"]) not in audited]


def _examples_of(row: Row, label: str, results: Path) -> list[Example]:
    """Return nothing unless the file is still the one that the person saw. A document's row has all its pages."""
    for path in rows.possible_paths(row, results):
        with suppress(ImageError):
            pages = examples_in_file(label, path, row["file"])
            if pages[0].sha256 == (row["checked_content"] or row["sha256"]):
                return [example for example in pages if row["page"] in (None, example.page)]
    return []


def _count(found: Collection[Row]) -> str:
    return "1 checked row is" if len(found) == 1 else f"{len(found):,} checked rows are"
