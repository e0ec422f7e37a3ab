"""A result row: one task's answer for one picture. docs/results.md describes the format."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict, cast
from urllib.parse import unquote_to_bytes

from ..errors import OutputError

FORMAT = 1
SIMILAR_SUFFIX = "~"  # It is added to the job hash of a row that was copied from a similar frame.
MAX_FIELD_COLUMNS = 200


class Answer(TypedDict):
    """The part of a row that depends only on the picture's content."""

    value: Any
    error: str | None
    probabilities: dict[str, float]
    distributions: dict[str, dict[str, float]]
    finish: str | None
    closed: bool
    seconds: float
    usage: dict[str, float]
    model: str
    revision: str


class Row(Answer):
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


def failure(error: str, model: str, revision: str) -> Answer:
    return Answer(
        value=None, error=error, probabilities={}, distributions={}, finish=None, closed=False, seconds=0.0, usage={},
        model=model, revision=revision,
    )  # fmt: skip


def answer_of(row: Row) -> Answer:
    return cast(Answer, {key: row[key] for key in Answer.__annotations__})  # type: ignore[literal-required]


def dumps(row: Mapping[str, Any]) -> str:
    """Return the row as JSON on one line. Unicode line separators are escaped, because some readers split on them."""
    text = json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def loads(text: str | bytes) -> Row | None:
    """Parse a row. Returns None for anything but a complete row in our format."""
    try:
        row = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(row, dict) or type(row.get("format")) is not int or "job" not in row:
        return None
    if row["format"] > FORMAT:
        raise OutputError(f"These results have format {row['format']}, from a newer llm-lfm. Upgrade it to use them.")
    is_whole = row.keys() >= Row.__required_keys__ and type(row["file"]) is type(row["uri"]) is type(row["task"]) is str
    return cast(Row, row) if is_whole else None


def path_of(uri: str) -> Path:
    text = os.fsdecode(unquote_to_bytes(uri.removeprefix("file://")))
    return Path((text[1:] if text.startswith("/") else f"//{text}") if os.name == "nt" else text)


def confidence(row: Row) -> float | None:
    """Return the lowest probability among the row's fields."""
    return min(row["probabilities"].values(), default=None)


def fields(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An object's leaves, by their dotted paths."""
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, dict) and item:
            yield from fields(item, f"{prefix}{key}.")
        else:
            yield prefix + key, item


def words(value: Any) -> str:
    """All the text in a value, for search."""
    if isinstance(value, dict | list):
        return "\n".join(filter(None, map(words, value.values() if isinstance(value, dict) else value)))
    return "" if value is None or isinstance(value, bool) else str(value)
