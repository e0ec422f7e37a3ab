"""The rows of an output in a temporary database, so that memory use does not grow with them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .base import Change, Record
from .rows import Row, has_problem, is_reviewed, loads, needs_extra, was_rewritten

# `rows` has the output's rows by their numbers, and `own_rows` the records that hold no row of ours.
# `changes` has what must still be done to the output's records. One that `can_wait` is another process's to make.
_SCHEMA = """
pragma journal_mode = off;
create table rows (number integer primary key, uri, task, page, job, size, mtime_ns, sha256, pages, failed, is_new,
                   version, needs_extra, file, drive, checked_content, reviewed, needs_review, has_problem,
                   has_schema, edits, json);
create index by_key on rows (uri, task, page);
create index by_reviewed on rows (sha256, task, page) where reviewed;
create index by_checked on rows (checked_content, task, page) where reviewed;
create index by_schema on rows (task, job) where has_schema;
create table own_rows (number integer primary key, file, page, task, cells);
create index by_name on own_rows (file);
create table changes (number integer primary key, can_wait, json);
create table keys (uri, task, page);
"""
_INSERT = f"insert or replace into rows values ({', '.join('?' * 22)})"


class RowState(NamedTuple):
    """Enough of a row to tell whether it is up to date."""

    task: str
    page: int
    job: str
    size: int | None
    mtime_ns: int | None
    sha256: str | None
    pages: int | None
    failed: bool  # The model gave no answer. A person may have given one.
    is_new: bool  # This run wrote it.
    version: int
    needs_extra: bool


class RowTable:
    """A `where` is an SQL condition on the columns of `rows`. A page of null is stored as 0."""

    def __init__(self) -> None:
        self.database = sqlite3.connect("", check_same_thread=False)
        self.database.executescript(_SCHEMA)

    def fill(self, records: Iterable[Record]) -> None:
        def values() -> Iterator[Sequence[Any]]:
            for number, row, cells, text in records:
                if row:
                    yield _values(number, row, cells, text or json.dumps(row), is_new=False)
                elif cells.get("file") and cells.get("task"):
                    name = (*name_in(cells), json.dumps(cells))
                    self.database.execute("insert into own_rows values (?, ?, ?, ?, ?)", (number, *name))

        self.database.executescript("delete from rows; delete from own_rows; delete from changes;")
        self.database.executemany(_INSERT, values())

    def states(self, uri: str) -> list[RowState]:
        query = f"select {', '.join(RowState._fields)} from rows where uri = ?"
        return list(map(RowState._make, self.database.execute(query, [uri])))

    def records(self, where: str, *values: object) -> Iterator[Record]:
        for number, text, edits in self.database.execute(f"select number, json, edits from rows where {where}", values):
            yield Record(number, _parsed(text), json.loads(edits) if edits else {})

    def rows(self, where: str, *values: object) -> Iterator[Row]:
        return (_parsed(text) for (text,) in self.database.execute(f"select json from rows where {where}", values))

    def first(self, where: str, *values: object) -> Row | None:
        return next(self.rows(f"{where} limit 1", *values), None)

    def at(self, uri: str, task: str, page: int | None) -> tuple[int, Row] | tuple[None, None]:
        query = "select number, json from rows where uri = ? and task = ? and page = ?"
        found = self.database.execute(query, [uri, task, page or 0]).fetchone()
        return (found[0], _parsed(found[1])) if found else (None, None)

    def is_new(self, number: int | None) -> bool:
        return bool(self.database.execute("select 1 from rows where number = ? and is_new", [number]).fetchone())

    def own_row(self, row: Row) -> tuple[int, dict[str, Any]] | None:
        """Find a record without a row of ours that names the same file, page and task."""
        query = "select number, cells from own_rows where file = ? and page = ? and task = ?"
        found = self.database.execute(query, name_in(row)).fetchone()
        return found and (found[0], json.loads(found[1]))

    def put(self, number: int, row: Row, *, is_new: bool) -> None:
        self.database.execute(_INSERT, _values(number, row, {}, json.dumps(row), is_new=is_new))
        self.database.execute("delete from own_rows where number = ?", [number])

    def plan(self, number: int, change: Change, *, can_wait: bool = False) -> None:
        """Note a change that the output still needs."""
        insert = """insert into changes values (?1, ?2, ?3)
                    on conflict (number) do update set can_wait = can_wait and ?2, json = ?3"""
        self.database.execute(insert, [number, can_wait, json.dumps(change)])
        if isinstance(change, str):
            self.database.execute("delete from rows where number = ?", [number])

    def change_of(self, number: int) -> Change | None:
        found = self.database.execute("select json from changes where number = ?", [number]).fetchone()
        return json.loads(found[0]) if found else None

    def has_changes(self, where: str = "1") -> bool:
        return bool(self.database.execute(f"select 1 from changes where {where}").fetchone())

    def has_replaced(self) -> bool:
        """Whether the output still has an older version of some row."""
        return self.has_changes("""json = '"remove"'""")

    def has_copies(self) -> bool:
        """Whether a person has copied a row, and the copy still has the stored row of the original."""
        return self.has_changes("""json = '"release"'""")


def name_in(cells: Any) -> tuple[str, str, str]:
    """The file, page and task of a row, or of a record's cells, as a spreadsheet shows them."""
    page = _text(cells.get("page")).removesuffix(".0")
    return _text(cells.get("file")).removeprefix("'"), page, _text(cells.get("task"))


def _parsed(text: bytes) -> Row:
    row = loads(text)
    assert row
    return row


def _text(cell: Any) -> str:
    return str(cell or "").encode(errors="backslashreplace").decode()


def _values(number: int, row: Row, edits: dict[str, Any], text: str, *, is_new: bool) -> tuple[object, ...]:
    return (
        *(number, row["uri"], row["task"], row["page"] or 0, row["job"], row["size"], row["mtime_ns"], row["sha256"]),
        *(row["pages"], row["model_error"] is not None, is_new, row["version"], needs_extra(row), row["file"]),
        *(row["drive"], row["checked_content"], is_reviewed(row), bool(row["needs_review"])),
        *(has_problem(row), bool(row.get("schema"))),
        json.dumps(edits) if edits or was_rewritten(row) else None,
        text.encode(errors="surrogatepass"),
    )
