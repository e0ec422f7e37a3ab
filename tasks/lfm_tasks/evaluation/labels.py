"""Labelled pictures, and whether an answer matches its label."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..answer.numbers_dates import DATE, read_dates, read_number
from ..errors import RequestError, first_line
from ..text_files import read_text

NUMBER_TOLERANCE = Decimal("0.005")
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


@dataclass(frozen=True, slots=True)
class Case:
    path: Path
    labels: Mapping[str, Any]


def read_cases(path: Path) -> list[Case]:
    """Read one JSON object per line. Its `file` is relative to the label file."""
    try:
        lines = read_text(path).split("\n")
    except (OSError, ValueError) as error:
        raise RequestError(f"Cannot read {path}: {first_line(error)}") from None
    cases = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise RequestError(f"Line {number} of {path} is not JSON ({cause}). Write one object per line.") from None
        if not isinstance(row, dict) or not isinstance(name := row.pop("file", None), str):
            raise RequestError(f'Line {number} of {path} should look like {{"file": "a.jpg", "label": "cat"}}.')
        found = next(filter(os.path.isfile, (path.parent / name, path.parent / name.replace("\\", "/"))), None)
        if found is None:
            raise RequestError(f"Line {number} of {path} names {name}, which is not in {path.parent.absolute()}.")
        cases.append(Case(found, row))
    if not cases:
        raise RequestError(f"{path} has no labels. Write one JSON object per picture.")
    return cases


def flattened(value: Any, prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested objects, by their dotted paths. A value with no fields is called `label`."""
    if not isinstance(value, Mapping):
        return {prefix or "label": value}
    leaves: dict[str, Any] = {}
    for key, item in value.items():
        leaves |= flattened(item, f"{prefix}.{key}".removeprefix("."))
    return leaves


def matches(answer: Any, label: Any) -> bool:
    """Compare numbers within 0.005, dates in any notation, text without case or punctuation, and lists as sets."""
    if answer is None or label is None:
        return answer is label
    if isinstance(answer, bool) or isinstance(label, bool):
        return _BOOLEANS.get(str(answer).lower(), answer) is _BOOLEANS.get(str(label).lower(), label)
    if isinstance(label, list):
        items = answer if isinstance(answer, list) else [answer]
        has_all = all(any(matches(item, wanted) for item in items) for wanted in label)
        return has_all and all(any(matches(item, wanted) for wanted in label) for item in items)
    if isinstance(label, Mapping):
        return isinstance(answer, Mapping) and all(matches(answer.get(key), item) for key, item in label.items())
    if isinstance(answer, list | Mapping):
        return False
    answer_number, label_number = _number(answer), _number(label)
    if answer_number is not None and label_number is not None:
        return abs(answer_number - label_number) <= NUMBER_TOLERANCE
    answer, label = str(answer).strip(), str(label).strip()
    if re.fullmatch(DATE, answer) and re.fullmatch(DATE, label) and (dates := read_dates(label)):
        return read_dates(answer)[:1] == dates[:1]
    return _normalised(answer) == _normalised(label)


def _number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        # Digits with a leading zero are a code, and not an amount.
        is_amount = re.fullmatch(r"([$€£¥₹] ?)?-?(?!0\d)\d+([.,]\d+)*( ?[€%])?", value.strip())
        value = read_number(value) if is_amount else None
    return None if value is None else Decimal(repr(value))


def _normalised(text: str) -> str:
    """Drop case, spacing and punctuation, but keep the signs that tell 4.50 from 45.0, or A+ from A-."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"(?<!\d)[.,:/]|[.,:/](?!\d)|(?<=\w)-(?=\w)| - |[\s_;!?&'\"()]", "", text) or text


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
