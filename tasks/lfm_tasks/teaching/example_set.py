"""The examples of a task, wherever they came from, and the labels that they bring."""

import hashlib
import json
import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from ..errors import RequestError, warn
from ..limits import MAX_EXAMPLES
from ..prepared_task import PreparedTask
from ..request import Request
from ..result import Result
from .classifier import fitted_classifier
from .example import Example
from .folders import read_folders, read_mapping
from .results_file import read_results_file

RESULTS_ENDINGS = (".jsonl", ".ndjson", ".csv", ".db", ".sqlite", ".sqlite3")


@dataclass(frozen=True, slots=True)
class ExampleSet:
    """The labels and examples are sorted, so that neither file names nor the order of the rows change an answer."""

    labels: tuple[str, ...]
    examples: tuple[Example, ...]

    @property
    def digest(self) -> str:
        """A hash of the pictures' content and labels."""
        described = [(*example.content, example.label) for example in self.examples]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()

    @property
    def files(self) -> frozenset[str]:
        return frozenset(example.sha256 for example in self.examples)

    def fit(self, prepared: PreparedTask[Any]) -> Callable[[Request], Result]:
        return partial(fitted_classifier(prepared, self.labels, self.examples, self.digest).answer, prepared)


def read_examples(source: Any, given_labels: Sequence[str]) -> ExampleSet:
    """`source` is a folder, a results file or a mapping. `given_labels` are added to the labels that it has."""
    spellings = {_folded(label): label for label in given_labels}
    by_label: dict[str, list[Example]] = {label: [] for label in given_labels}
    for name, examples in _read(source, given_labels).items():
        # macOS stores a folder's accents apart from their letters, and a folder "Cat" is meant for the label "cat".
        label = name if name in given_labels else spellings.get(_folded(name), unicodedata.normalize("NFC", name))
        by_label.setdefault(label, []).extend(replace(example, label=label) for example in examples)
    distinct = _without_copies(chain.from_iterable(by_label.values()))
    return ExampleSet(tuple(sorted(by_label, key=lambda label: (label.casefold(), label))), _within_limit(distinct))


def _read(source: Any, given_labels: Sequence[str]) -> dict[str, list[Example]]:
    advice = "Give a folder that has a folder for each label, or a results file with checked rows."
    if isinstance(source, Mapping):
        found = read_mapping(source)
        return _naming_empty(found, "examples", [repr(label) for label in found if not found[label]])
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise RequestError(f"examples is a path, or a mapping of labels to pictures; got {repr(source)[:80]}. {advice}")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser may raise)
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        found = read_folders(path)
        return _naming_empty(found, str(path), [str(path / label) for label in found if not found[label]])
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise RequestError(f"Cannot read examples from {path}: It does not exist. {advice}")
    if path.suffix.lower() not in RESULTS_ENDINGS:
        raise RequestError(f"Cannot read examples from {path}: It is not a .jsonl, .csv or .db file. {advice}")
    return read_results_file(path, given_labels)


def _naming_empty(found: dict[str, list[Example]], source: str, empty: Sequence[str]) -> dict[str, list[Example]]:
    if not any(found.values()):
        where = f" for {', '.join(empty)}" if empty else ""
        raise RequestError(f"{source} has no picture{where}. Add at least one, or drop examples.")
    if empty:
        warn(f"There is no picture for {', '.join(empty)}. A label without examples is known only by its name.")
    return found


def _without_copies(examples: Iterable[Example]) -> list[Example]:
    by_content: dict[tuple[str, int], Example] = {}
    for example in examples:
        if (first := by_content.setdefault(example.content, example)).label != example.label:
            raise first.conflict_with(example)
    return [by_content[content] for content in sorted(by_content)]


def _within_limit(examples: Sequence[Example]) -> tuple[Example, ...]:
    """Take examples from each label in turn, so that a rare label keeps all of its own."""
    if len(examples) <= MAX_EXAMPLES:
        return tuple(examples)
    warn(f"There are {len(examples):,} examples, and the limit is {MAX_EXAMPLES:,}. The commonest labels lose some.")
    by_label: dict[str, list[Example]] = {}
    for example in examples:
        by_label.setdefault(example.label, []).append(example)
    in_turn = [example for turn in zip_longest(*by_label.values()) for example in turn if example]
    return tuple(sorted(in_turn[:MAX_EXAMPLES], key=lambda example: example.content))


def _folded(label: str) -> str:
    return unicodedata.normalize("NFC", label).casefold().replace("_", " ")
