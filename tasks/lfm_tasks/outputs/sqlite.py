"""Rows in SQLite, with a column for each field and full-text search."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import sqlite_utils

from . import rows
from .base import not_ours
from .rows import Row

APPLICATION_ID = int.from_bytes(b"LFM1")
TABLE = "results"
COLUMNS: dict[str, Any] = {
    "id": int, "file": str, "page": int, "task": str, "value": str, "error": str, "text": str, "confidence": float,
    "model": str, "revision": str, "seconds": float, "sha256": str, "format": int, "llm_lfm_row": str,
}  # fmt: skip


class SqliteOutput:
    """A row's number is its id."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._columns: set[str] = set()

    def read(self) -> Iterator[tuple[int, Row, str | bytes]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            if file.read(16) not in (b"", b"SQLite format 3\0"):
                raise not_ours(self.path, "it is not a SQLite database")
        with closing(sqlite3.connect(self.path)) as connection:
            tables = [name for (name,) in connection.execute("select name from sqlite_master")]
            if tables and connection.execute("pragma application_id").fetchone()[0] != APPLICATION_ID:
                raise not_ours(self.path, "another program made it")
            query = f"select id, llm_lfm_row from {TABLE} order by id"
            for number, text in connection.execute(query) if TABLE in tables else ():
                if row := rows.loads(text or ""):
                    yield number, row, text

    def open(self) -> None:
        self._connection = sqlite3.connect(self.path, timeout=60)
        database = sqlite_utils.Database(self._connection, execute_plugins=False)
        if not (table := database.table(TABLE)).exists():
            database.execute(f"pragma application_id = {APPLICATION_ID}")
            table.create(COLUMNS, pk="id")
        table.enable_fts(["file", "text"], create_triggers=True, tokenize="porter unicode61", replace=True)
        self._columns = {name.lower() for name in table.columns_dict}
        self._connection.commit()
        database.execute("pragma journal_mode = wal")  # This lets others read the file during the run.
        database.execute("pragma synchronous = normal")

    def add(self, row: Row, replacing: Iterable[int]) -> int:
        assert self._connection
        cells: dict[str, Any] = {}
        for field, value in rows.fields(row["value"]):
            name = _column(field)
            while name in cells:  # Two fields may give one column name, as Total and total do.
                name += "_"
            cells[name] = _cell(value)
        # A null cannot give a new column its type.
        cells = {name: value for name, value in cells.items() if value is not None}
        for name in [name for name in cells if name not in self._columns]:
            if len(self._columns) >= rows.MAX_FIELD_COLUMNS:
                del cells[name]
                continue
            table = sqlite_utils.Database(self._connection, execute_plugins=False).table(TABLE)
            table.add_column(name, type(cells[name]))
            self._columns.add(name)
        cells |= {name: _cell(row.get(name)) for name in COLUMNS if name in row}
        cells["text"] = _cell(rows.words(row["value"]))
        cells |= {"confidence": rows.confidence(row), "llm_lfm_row": rows.dumps(row)}
        names = ", ".join(f'"{name}"' for name in cells)
        insert = f"insert into {TABLE} ({names}) values ({', '.join('?' * len(cells))})"
        with self._connection as connection:
            number = connection.execute(insert, [*cells.values()]).lastrowid
            connection.executemany(f"delete from {TABLE} where id = ?", ([old] for old in replacing))
        assert number
        return number

    def remove(self, is_dropped: Callable[[int], bool]) -> None:
        assert self._connection
        with self._connection as connection:
            connection.create_function("is_dropped", 1, is_dropped)
            connection.execute(f"delete from {TABLE} where is_dropped(id)")

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            with closing(connection), suppress(sqlite3.OperationalError):  # A reader may still hold it.
                connection.execute("pragma busy_timeout = 0")
                connection.execute("pragma journal_mode = delete")  # Leave a single file that can be copied.


def _column(field: str) -> str:
    name = re.sub(r"\W+", "_", field).lower()[:100] or "_"
    return f"value_{name}" if name in (*COLUMNS, "rowid", "oid", "_rowid_", "rank") else name


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list) or (isinstance(value, int) and abs(value) >= 2**63):
        return rows.dumps(value)  # type: ignore[arg-type]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
