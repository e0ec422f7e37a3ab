"""What the review page asks of a results file, and what it gets back."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import TaskError
from ..outputs.corrections import is_all_checked
from ..outputs.rows import Row

Status = Literal["to check", "needs review", "failed", "checked", "audit", "all"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """The status "to check" has the rows that are not `is_done`, and "checked" has the others."""

    words: str = ""
    task: str | None = None
    status: Status = "to check"
    label: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    id: str  # It stays the same for as long as the file keeps its name.
    row: Row  # It has all of the model's evidence, even that of corrected fields.
    revision: str
    is_audit: bool
    cursor: str = ""  # Give it to `Review.entries` to get the entries after this one.


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """`fields` has a value or typed text for each dotted path, where "" is a value without fields."""

    id: str
    revision: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    accept: bool = False  # It vouches for all the fields.


@dataclass(frozen=True, slots=True, kw_only=True)
class Saved:
    entry: Entry
    token: str  # Give it to `Review.undo`.


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    rows: int
    to_check: int
    checked: int
    needs_review: int
    failed: int
    audit_drawn: int
    audit_checked: int
    tasks: dict[str, int]  # The number of rows of each task.
    labels: dict[str, dict[str, int]]  # For each task that has labels, the number of rows with each.
    changes: int  # It grows whenever the file's rows change.
    is_loading: bool  # The counts and the entries cover only the rows that have been read so far.
    error: str | None  # Why the file cannot be read or written now. The entries are as it last was.


class InvalidEdit(TaskError, ValueError):
    """An edit cannot be read, or breaks the schema."""

    def __init__(self, id: str, field: str, why: str) -> None:
        super().__init__(f"The {field or 'value'} was not saved: {why}.")
        self.id, self.field, self.why = id, field, why


class Conflict(TaskError):
    """The row has changed since the person saw it."""

    def __init__(self, id: str, message: str) -> None:
        super().__init__(message)
        self.id = id


class NoSuchRow(Conflict, LookupError):
    def __init__(self, id: str) -> None:
        super().__init__(id, "This row is no longer in the results. Its file may have been renamed. Reload the page.")


def is_done(row: Row) -> bool:
    """Whether a person has vouched for every field, and nothing has happened to the row since."""
    return is_all_checked(row) and not row["needs_review"]


def id_of(row: Row) -> str:
    return digest(f"{row['uri']} {row['page'] or 0} {row['task']}")


def revision_of(row: Row) -> str:
    """It covers what a person judges. So it stays when the row is flagged for the audit, or gets the same answer."""
    seen = [row["sha256"], row["model_value"], row["corrections"], row["checked_content"] if row["checked"] else None]
    return digest(json.dumps(seen, sort_keys=True))


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
