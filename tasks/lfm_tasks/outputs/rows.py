"""A result row: one task's answer for one picture or document. docs/results.md describes the format."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast
from urllib.parse import unquote_to_bytes

from pydantic_core import from_json

from ..errors import OutputError

FORMAT = 2
SIMILAR_SUFFIX = "~"  # It is added to the job hash of a row that was copied from a similar frame.
NO_OCR_SUFFIX = "!"  # It is added to the job hash of a task that reads documents, if the extra `ocr` is missing.
MAX_FIELD_COLUMNS = 200
WHOLE_ROW = "llm_lfm_row"  # The column that holds the row as JSON.
STATUS = "llm_lfm_status"  # The column that says whether the row was checked, or why it needs review.
WHOLE_VALUE = ""  # The name of the one field of a value that is not an object.
NAMING_COLUMNS = ("file", "page", "task")  # Together they tell a person which row this is.
_SORTED = json.JSONEncoder(sort_keys=True)
_UNESCAPED = json.JSONEncoder(ensure_ascii=False)
_AS_FLOATS = json.JSONDecoder(parse_int=float, parse_float=lambda text: round(float(text), 6))
_TYPES = {"file": str, "uri": str, "task": str, "problems": list, "version": int, "saves": int}
_TYPES |= dict.fromkeys(("corrections", "columns", "evidence"), dict)
_TYPED_VALUES = itemgetter(*_TYPES)


class Answer(TypedDict):
    """The part of a row that depends only on the picture's content."""

    value: Any
    error: str | None
    probabilities: dict[str, float]
    distributions: dict[str, dict[str, float]]
    evidence: dict[str, dict[str, Any]]  # By path, the page, box and text of each of the model's printed values.
    reasoning: str
    finish: str | None
    closed: bool
    seconds: float
    usage: dict[str, float]
    model: str
    revision: str


class Escalation(TypedDict):
    """What became of a row that was meant for a second model."""

    model: str  # The second model.
    error: str | None  # Why it gave no answer.
    first: Answer | None  # The first model's answer, once another has taken its place in the row.
    first_confidence: float | None


class Review(TypedDict):
    """The part of a row that comes from a person."""

    corrections: dict[str, Any]  # By field. They are kept even if they break the schema.
    columns: dict[str, Any]  # By column, each cell that a person typed, as they typed it.
    checked_content: str | None  # The SHA-256 of the file that they were looking at.
    audit: bool  # The review page drew the row at random. It measures the error rate, and so must teach nothing.


class Row(Answer, Review):
    """`value` and `error` are the model's, with the valid corrections applied."""

    format: int
    file: str
    page: int | None
    task: str
    copy_of: str | None
    width: int | None
    height: int | None
    pages: int | None
    uri: str
    size: int | None
    mtime_ns: int | None
    sha256: str | None
    job: str
    model_value: Any
    model_error: str | None
    checked: bool
    needs_review: bool
    problems: list[str]
    stale: str | None  # Why the row may not describe its file any more.
    doubt: str | None  # Why the run does not trust the model's answer. It needs review until a person checks the row.
    escalation: Escalation | None  # `job` stays that of the first model.
    drive: str | None  # The mount point of the file's drive.
    saves: int  # How often the review page has saved the row. A lower number shows that an older copy took its place.
    version: int  # It grows whenever the row is written, so the newest copy is known in any order.
    checksum: int | None  # Of `model_value`. It shows when a search and replace has changed the stored row itself.
    day_first: NotRequired[bool]  # In a CSV, the order that a spreadsheet had given the dates of the earlier rows.
    schema: NotRequired[dict[str, Any]]  # One stored row of each task has it, so that readers can check corrections.


def defaults(value: Any, error: str | None) -> dict[str, Any]:
    """The keys that format 2 added, for a row that no person has changed."""
    return {
        "model_value": value, "model_error": error, "checked": False, "needs_review": False, "problems": [],
        "corrections": {}, "columns": {}, "checked_content": None, "stale": None, "drive": None, "version": 0,
        "evidence": {}, "reasoning": "", "audit": False, "doubt": None, "escalation": None, "saves": 0,
        "checksum": None,
    }  # fmt: skip


def failure(error: str, model: str, revision: str) -> Answer:
    return Answer(
        value=None, error=error, probabilities={}, distributions={}, evidence={}, reasoning="", finish=None,
        closed=False, seconds=0.0, usage={}, model=model, revision=revision,
    )  # fmt: skip


def answer_of(row: Row) -> Answer:
    """Return the model's own answer."""
    answer = {key: row[key] for key in Answer.__annotations__}  # type: ignore[literal-required]
    return cast(Answer, answer | {"value": row["model_value"], "error": row["model_error"]})


def first_answer_of(row: Row) -> Answer:
    """Return the answer of the job's own model, even if a second model's answer has taken its place."""
    return (row["escalation"] and row["escalation"]["first"]) or answer_of(row)


def review_of(row: Row) -> Review:
    return cast(Review, {key: row[key] for key in Review.__annotations__})  # type: ignore[literal-required]


def changed(row: Row, **keys: Any) -> Row:
    return cast(Row, {**row, **keys})


def is_reviewed(row: Row) -> bool:
    """Whether the row holds anything that a person typed, or was drawn for them to check."""
    return bool(row["corrections"] or row["columns"] or row["audit"])


def has_problem(row: Row) -> bool:
    """Whether the row needs review for another reason than the run's doubt."""
    return bool(row["needs_review"]) and row["problems"] != [row["doubt"]]


def needs_extra(row: Row) -> bool:
    """Whether the row's error asks for one of our extras to be installed."""
    return "pip install 'llm-lfm[" in str(row["model_error"])


def place_of(row: Row) -> str:
    """Name the row for a message."""
    return f"{row['file']}, page {row['page']}" if row["page"] else row["file"]


def status(row: Row) -> str | None:
    """Return the text of the `STATUS` column."""
    word = ("checked" if row["value"] == row["model_value"] else "corrected") if row["checked"] else None
    return " ".join(row["problems"]) or row["columns"].get(STATUS, word)


def checksum(value: Any) -> int:
    """Tools such as jq and pandas reorder keys, round, and turn 12.0 into 12. None of that changes the result."""
    return zlib.crc32(_SORTED.encode(_AS_FLOATS.decode(json.dumps(value))).encode())


def was_rewritten(row: Row) -> bool:
    """Whether someone has changed the model's value inside the stored row."""
    stored, value = row["checksum"], row["model_value"]
    if stored is None or value is None:
        return False
    # The first test is quicker, and is enough for a value without numbers.
    return stored != zlib.crc32(_SORTED.encode(value).encode()) and stored != checksum(value)


def is_as_answered(row: Row) -> bool:
    """Whether the row is known to hold what the model answered. Format 1 cannot tell, and scored labels differently."""
    return row["checksum"] is not None and not was_rewritten(row)


def without_defaults(row: Row) -> dict[str, Any]:
    """Leave out what `loads` fills in, to keep the `WHOLE_ROW` cell short."""
    usual = defaults(row["value"], row["error"])
    return {key: item for key, item in row.items() if key not in usual or item != usual[key]}


def without_file_keys(row: Row) -> Row:
    """Remove the keys that describe the output rather than this row."""
    row.pop("schema", None)
    row.pop("day_first", None)
    return row


def dumps(row: Mapping[str, Any]) -> str:
    """Return the row as JSON on one line. Unicode line separators are escaped, because some readers split on them."""
    if (text := _UNESCAPED.encode(row)).isascii():
        return text
    text = text.encode(errors="backslashreplace").decode()
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def loads(text: str | bytes) -> Row | None:
    """Parse a row. Returns None for anything but a complete row in our format."""
    try:
        row = _parse_json(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(row, dict) or type(row.get("format")) not in (int, float) or "job" not in row:
        return None
    for key in ("format", "page", "pages", "version", "saves"):  # pandas writes 2.0 for 2 in a column that has nulls.
        if type(row.get(key)) is float and row[key].is_integer():
            row[key] = int(row[key])
    if row["format"] > FORMAT:
        raise OutputError(f"These results have format {row['format']}, from a newer llm-lfm. Upgrade it to use them.")
    usual = defaults(row.get("value"), row.get("error"))
    if row["format"] == 1:  # A key that the user added may have one of the names that format 2 took.
        taken = (key for key in (*usual, "day_first", "schema") if key in row and (key, row[key]) != ("checked", True))
        row |= {f"own_{key}": row.pop(key) for key in list(taken)} | {"format": FORMAT}
    row |= {key: item for key, item in usual.items() if key not in row}
    is_whole = row.keys() >= Row.__required_keys__ and [*map(type, _TYPED_VALUES(row))] == [*_TYPES.values()]
    return cast(Row, row) if is_whole else None


def _parse_json(text: str | bytes) -> Any:
    """pydantic's parser takes half the time. It refuses file names that are not valid Unicode, and deep values."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        return json.loads(text)


def path_of(uri: str) -> Path:
    text = os.fsdecode(unquote_to_bytes(uri.removeprefix("file://")))
    return Path((text[1:] if text.startswith("/") else f"//{text}") if os.name == "nt" else text)


def possible_paths(row: Row, results: Path) -> list[Path]:
    """Where the row's file may be now. The results may have been moved together with their files."""
    return [path_of(row["uri"]), results.parent / row["file"], Path(row["file"])]


def sha256_at(uri: str) -> str | None:
    """Hash the file as it is now. Returns None if it cannot be read."""
    with suppress(OSError, ValueError):
        if (path := path_of(uri)).is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def confidence(row: Answer) -> float | None:
    """Return the lowest probability among the row's fields."""
    return min(row["probabilities"].values(), default=None)


def fields(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An object's leaves, by their dotted paths."""
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, dict) and item:
            yield from fields(item, f"{prefix}{key}.")
        else:
            yield prefix + key, item


def value_and_fields(value: Any) -> dict[str, Any]:
    """All that a person can correct: the value itself, as `WHOLE_VALUE`, and each of its fields."""
    return {WHOLE_VALUE: value, **dict(fields(value))}


def with_fields(value: Any, changes: Mapping[str, Any]) -> Any:
    """Return a copy of the value with these fields set. A value that is not an object has no fields to set."""
    value = changes.get(WHOLE_VALUE, value)
    for field, item in changes.items():
        if field != WHOLE_VALUE and isinstance(value, dict | None):
            members = value or {}
            # A key may have dots of its own, so the keys that exist are tried first.
            key = next((key for key in members if f"{field}.".startswith(f"{key}.")), field.partition(".")[0])
            rest = {field[len(key) + 1 :]: item}
            value = members | {key: with_fields(members.get(key), rest)}
    return value


def shown_value(row: Row) -> Any:
    """The value that the output's cells show. Unlike `value`, it has the corrections that break the schema too."""
    return with_fields(row["model_value"], row["corrections"]) if row["corrections"] else row["model_value"]


def without_corrected_evidence(row: Row) -> Row:
    """Evidence shows where the model's value is printed, so what a person has changed has none."""
    if not row["evidence"] or not row["corrections"] or (shown := shown_value(row)) == row["model_value"]:
        return row
    same = set(_unchanged_paths(shown, row["model_value"], ""))
    return changed(row, evidence={path: item for path, item in row["evidence"].items() if f"{path}." in same})


def _unchanged_paths(value: Any, own: Any, prefix: str) -> Iterator[str]:
    """Each path ends in a dot. An item that may have moved in its list counts as changed."""
    if value == own:
        yield prefix
    if isinstance(value, dict) and isinstance(own, dict):
        for key in value.keys() & own.keys():
            yield from _unchanged_paths(value[key], own[key], f"{prefix}{key}.")
    elif isinstance(value, list) and isinstance(own, list):
        for number, (item, old) in enumerate(zip(value, own, strict=False)):
            if len(value) == len(own):
                is_in_place = item == old or (item not in own and old not in value)
            else:
                is_in_place = item == old and own.count(old) == 1
            if is_in_place:
                yield from _unchanged_paths(item, old, f"{prefix}{number}.")


def words(value: Any) -> str:
    """All the text in a value, for search."""
    if isinstance(value, (dict, list)):
        items = value.values() if isinstance(value, dict) else value
        return "\n".join(filter(None, [item if type(item) is str else words(item) for item in items]))
    return "" if value is None or isinstance(value, bool) else str(value)
