"""Labelled pictures, and whether an answer matches its label."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..answer import readings
from ..errors import RequestError, first_line
from ..text_files import read_text

NUMBER_TOLERANCE = 0.005


@dataclass(frozen=True, slots=True)
class Case:
    path: Path
    labels: Mapping[str, Any]


def read_cases(path: Path) -> list[Case]:
    """One JSON object per line, with `file` relative to the label file."""
    try:
        lines = read_text(path).split("\n")
    except (OSError, ValueError) as error:
        raise RequestError(f"Cannot read {path}: {first_line(error)}") from None
    cases = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict) or not isinstance(name := row.pop("file", None), str):
            raise RequestError(f'Line {number} of {path} should look like {{"file": "a.jpg", "label": "cat"}}.')
        found = next((p for p in (path.parent / name, path.parent / name.replace("\\", "/")) if _is_file(p)), None)
        if found is None:
            raise RequestError(f"Line {number} of {path} names {name}, which is not in {path.parent.absolute()}.")
        cases.append(Case(found, row))
    if not cases:
        raise RequestError(f"{path} has no labels. Write one JSON object per picture.")
    return cases


def flattened(value: Any, prefix: str = "") -> dict[str, Any]:
    """Nested objects as dotted paths. A value with no fields is called `label`."""
    if not isinstance(value, Mapping):
        return {prefix or "label": value}
    return {
        path: leaf
        for key, item in value.items()
        for path, leaf in flattened(item, f"{prefix}.{key}".removeprefix(".")).items()
    }


def matches(answer: Any, label: Any) -> bool:
    """Numbers within 0.005, one date however written, text apart from case and punctuation, lists as sets."""
    if answer is None or label is None or isinstance(answer, bool) or isinstance(label, bool):
        return answer is label
    if isinstance(label, list):
        found = answer if isinstance(answer, list) else [answer]
        return all(any(matches(one, wanted) for one in found) for wanted in label) and all(
            any(matches(one, wanted) for wanted in label) for one in found
        )
    if isinstance(label, Mapping):
        return isinstance(answer, Mapping) and all(matches(answer.get(key), item) for key, item in label.items())
    if isinstance(answer, list | Mapping):
        return False
    if isinstance(label, int | float) or isinstance(answer, int | float):
        numbers = [readings.read_number(side) if isinstance(side, str) else side for side in (answer, label)]
        return None not in numbers and abs(numbers[0] - numbers[1]) <= NUMBER_TOLERANCE  # type: ignore[operator]
    if all(re.fullmatch(readings.DATE, side.strip()) for side in (answer, label)):
        return readings.read_dates(answer)[:1] == readings.read_dates(label)[:1]
    return _bare(answer) == _bare(label)


def _bare(text: str) -> str:
    """Keeps the marks between digits: 4.50 is not 45.0."""
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)|\s", "", text.casefold()) or text


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
