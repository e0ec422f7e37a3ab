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

from ..answer import numbers_dates
from ..errors import RequestError, first_line
from ..text_files import read_text

NUMBER_TOLERANCE = Decimal("0.005")
_TRUTHS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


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
            row = json.loads(line, parse_constant=_no_constant)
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
    if answer is None or label is None:
        return answer is label
    if isinstance(answer, bool) or isinstance(label, bool):
        return _TRUTHS.get(str(answer).lower(), answer) is _TRUTHS.get(str(label).lower(), label)
    if isinstance(label, list):
        found = answer if isinstance(answer, list) else [answer]
        return all(any(matches(one, wanted) for one in found) for wanted in label) and all(
            any(matches(one, wanted) for wanted in label) for one in found
        )
    if isinstance(label, Mapping):
        return isinstance(answer, Mapping) and all(matches(answer.get(key), item) for key, item in label.items())
    if isinstance(answer, list | Mapping):
        return False
    ours, theirs = _number(answer), _number(label)
    if ours is not None and theirs is not None:
        return abs(ours - theirs) <= NUMBER_TOLERANCE
    answer, label = str(answer).strip(), str(label).strip()
    if (
        re.fullmatch(numbers_dates.DATE, answer)
        and re.fullmatch(numbers_dates.DATE, label)
        and numbers_dates.read_dates(label)
    ):
        return numbers_dates.read_dates(answer)[:1] == numbers_dates.read_dates(label)[:1]
    return _bare(answer) == _bare(label)


def _number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        # Leading zeros make it a code, not an amount.
        is_amount = re.fullmatch(r"([$€£¥₹] ?)?-?(?!0\d)\d+([.,]\d+)*( ?[€%])?", value.strip())
        value = numbers_dates.read_number(value) if is_amount else None
    return None if value is None else Decimal(repr(value))


def _bare(text: str) -> str:
    """Drops case, spacing and punctuation, but not the marks that tell 4.50 from 45.0, or A+ from A-."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"(?<!\d)[.,:/]|[.,:/](?!\d)|(?<=\w)-(?=\w)| - |[\s_;!?&'\"()]", "", text) or text


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
