"""Labelled pictures, and whether an answer matches its label."""

import datetime
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..notation.amounts import read_amount
from ..notation.conventions import Conventions
from ..notation.dates import find_dates
from ..text_inputs import documents
from .label_table import read_label_table

NUMBER_TOLERANCE = Decimal("0.005")
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


@dataclass(frozen=True, slots=True)
class Case:
    path: Path
    labels: Mapping[str, Any]


def read_cases(path: Path, schema: Mapping[str, Any] | None = None, renames: Mapping[str, str] = {}) -> list[Case]:
    """Read a table, or records in JSON or YAML. Each names a `file`, relative to the label file.

    A table's cells are typed by `schema`. `renames` maps a field to its column, where their names differ.
    """
    with documents.reading(f"the labels {path}"):
        cases = [_case(path.parent, place, record) for place, record in _records(path, schema or {}, renames)]
        if not cases:
            raise ValueError("It lists no pictures. Write one row for each.")
    return cases


def _records(path: Path, schema: Mapping[str, Any], renames: Mapping[str, str]) -> list[tuple[str, Any]]:
    """Return each record with its place in the file, such as "Line 3"."""
    text, suffix = documents.read_document(path), path.suffix.lower()
    if suffix in documents.YAML_SUFFIXES:
        values = [(1, documents.parse_yaml(text))]
    elif (as_json := documents.from_first_json(text)) or suffix in documents.JSON_SUFFIXES:
        values = documents.parse_json(as_json or text)
    else:
        values = read_label_table(text, schema, renames)
    if len(values) == 1 and isinstance(listed := values[0][1], list):
        return [(f"Item {number}", record) for number, record in enumerate(listed, 1)]
    return [(f"Line {line}", record) for line, record in values]


def _case(folder: Path, place: str, record: Any) -> Case:
    if not isinstance(record, dict) or not isinstance(name := record.pop("file", None), str):
        raise ValueError(f'{place} should look like {{"file": "a.jpg", "label": "cat"}}.')
    found = next(filter(os.path.isfile, (folder / name, folder / name.replace("\\", "/"))), None)
    if found is None:
        raise ValueError(f"{place} names {name or 'no file'}, which is not in {folder.absolute()}.")
    return Case(found, record)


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
    if (date := _date(label)) and _date(answer):
        return _date(answer) == date
    return _normalised(answer) == _normalised(label)


def _date(text: str) -> datetime.date | None:
    return next((found.date for found in find_dates(text, Conventions()) if found.end - found.start == len(text)), None)


def _number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        # Digits with a leading zero are a code, and not an amount.
        is_amount = re.fullmatch(r"([$€£¥₹] ?)?-?(?!0\d)\d+([.,]\d+)*( ?[€%])?", value.strip())
        amount = read_amount(value, Conventions()) if is_amount else None
        return amount.value if amount else None
    return None if value is None else Decimal(repr(value))


def _normalised(text: str) -> str:
    """Drop case, spacing and punctuation, but keep the signs that tell 4.50 from 45.0, or A+ from A-."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"(?<!\d)[.,:/]|[.,:/](?!\d)|(?<=\w)-(?=\w)| - |[\s_;!?&'\"()]", "", text) or text
