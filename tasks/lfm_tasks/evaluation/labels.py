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
from ..outputs.cells import properties_of
from ..outputs.rows import Row, sha256_at
from ..text_inputs import documents
from .label_table import read_label_table

NUMBER_TOLERANCE = Decimal("0.005")
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


@dataclass(frozen=True, slots=True)
class Case:
    """A file or one of its pages, with the right value of some fields."""

    path: Path
    labels: Mapping[str, Any]
    page: int | None = None  # From 1. None stands for the whole file.
    row: Row | None = None  # The row of a results file that the labels came from.
    is_random: bool = True  # It was not picked for being hard or easy, so it may count towards a threshold.
    is_checked: bool = True  # A person has looked at every field of `row`.

    @property
    def name(self) -> str:
        return f"{self.path.name}, page {self.page}" if self.row and self.row["page"] else self.path.name

    def sha256(self) -> str | None:
        """Hash the file, unless its row has the hash. Returns None if it cannot be read."""
        if self.row:
            return self.row["checked_content"] or self.row["sha256"]
        return sha256_at(self.path.absolute().as_uri())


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


def derived_keys(value: Any, schema: Mapping[str, Any]) -> set[str]:
    """If a value holds all that the model was asked, the task has worked out its other keys, such as `adds_up`."""
    asked = properties_of(schema, schema).keys()
    return value.keys() - asked if asked and isinstance(value, dict) and asked <= value.keys() else set()


def is_within(name: str, other: str) -> bool:
    """Whether two dotted paths are the same, or one leads into the other."""
    return f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.")


def matches(answer: Any, label: Any) -> bool:
    """Compare numbers within 0.005, dates in any notation, text without case or punctuation, and lists in any order."""
    if answer is None or label is None:
        return answer is label
    if isinstance(answer, bool) or isinstance(label, bool):
        return _BOOLEANS.get(str(answer).lower(), answer) is _BOOLEANS.get(str(label).lower(), label)
    if isinstance(label, list):
        return len(items_of(answer)) == len(label) == matching_items(answer, label)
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


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def matching_items(answer: Any, label: Any) -> int:
    return len(items_of(answer)) - len(extra_and_missing(answer, label)[0])


def extra_and_missing(answer: Any, label: Any) -> tuple[list[Any], list[Any]]:
    """Pair the items of two lists, and return those left over in each. A repeated item needs a partner each time."""
    extra, inexact, missing = list(items_of(answer)), [], []
    for wanted in items_of(label):  # Equal items are paired first, which is quick, and leaves the others a free choice.
        if wanted in extra:
            extra.remove(wanted)
        else:
            inexact.append(wanted)
    # A label that gives more of an item's fields fits fewer items, so it chooses first.
    for wanted in sorted(inexact, key=lambda wanted: -len(flattened(wanted))):
        if (index := next((index for index, item in enumerate(extra) if matches(item, wanted)), None)) is None:
            missing.append(wanted)
        else:
            del extra[index]
    return extra, missing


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
