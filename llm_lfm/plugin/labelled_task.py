"""Load the task that `llm lfm eval` measures, with its labels from a label file or from checked results."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfm_tasks import RequestError, Task, TaskWarning
from lfm_tasks.evaluation.checked_rows import CheckedRows, is_results_file, read_checked_rows
from lfm_tasks.evaluation.labels import Case, items_of, read_cases
from lfm_tasks.grammar import JsonSchema, as_grammar

from .templates import load_task, load_tasks


@dataclass(frozen=True)
class LabelledTask:
    name: str  # The task's name in rows.
    task: Task[Any]
    cases: list[Case]
    results: CheckedRows | None  # None if the labels came from a label file.
    found_parameters: Mapping[str, Any]  # Those that the user left out. A run needs them too.


def with_labels(name: str, task: Task[Any], path: Path, renames: Mapping[str, str]) -> LabelledTask:
    schema = grammar.schema if isinstance(grammar := as_grammar(task.schema), JsonSchema) else {}
    if is_results_file(path):
        results = read_checked_rows(path, name, schema)
        return LabelledTask(name, task, results.cases, results, {})
    return LabelledTask(name, task, read_cases(path, schema, renames), None, {})


def load_with_labels(name: str, given: Mapping[str, Any], path: Path, renames: Mapping[str, str]) -> LabelledTask:
    """`classify` takes the labels that the user left out from the results' job, or else from the label file."""
    if name.removeprefix("lfm:") != "classify" or "labels" in given:
        (title, task), *others = load_tasks(name, given).items()
        if others:
            raise RequestError(f"eval measures one task at a time. Start with {title}.")
        return with_labels(title, task, path, renames)
    results = read_checked_rows(path, "classify", {}) if is_results_file(path) else None
    found = _stored_parameters(results.schema) if results else {}
    if "examples" in given:
        # A run adds its --labels to those of the examples. Stored labels that lack one of those are another job's.
        with warnings.catch_warnings(action="ignore", category=TaskWarning):  # The task below warns of the same.
            own = _stored_parameters(load_task(name, given).schema)["labels"]
        stored = found.get("labels", [])
        if stored == own or not set(map(str.casefold, own)) <= set(map(str.casefold, stored)):
            found.pop("labels", None)
    elif not found:
        cases = results.cases if results else read_cases(path)
        found = {"labels": _labels_in(cases, renames.get("label", "label"), path)}
    found = {key: value for key, value in found.items() if key not in given}
    task = load_task(name, found | dict(given))
    cases = results.cases if results else with_labels("classify", task, path, renames).cases
    return LabelledTask("classify", task, cases, results, found)


def _stored_parameters(schema: Any) -> dict[str, Any]:
    """Read the labels of `classify` back from its schema. Their order is part of the job hash."""
    field: Mapping[str, Any] = next(iter(schema.get("properties", {}).values()), {})
    labels = field.get("items", field).get("enum")
    return {"labels": labels, **({"multiple": True} if "items" in field else {})} if labels else {}


def _labels_in(cases: Sequence[Case], key: str, path: Path) -> list[str]:
    keys = list(dict.fromkeys(name for case in cases for name in case.labels))
    if keys and key not in keys and len(keys) != 1:
        raise RequestError(f"{path} has no column {key}. Name the right one with: --field label COLUMN")
    key = keys[0] if len(keys) == 1 else key
    labels = {str(label) for case in cases for label in items_of(case.labels.get(key))}
    # Results of format 1 store no schema, but their rows list the labels that were scored.
    scored = (ranking for case in cases if case.row for ranking in case.row["distributions"].values())
    if len(labels := labels.union(*scored)) < 2:
        raise RequestError(f"{path} has fewer than two labels to choose from. Name them all with --labels.")
    return sorted(labels)
