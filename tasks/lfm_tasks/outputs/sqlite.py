"""Rows in SQLite, with a column for each field and full-text search."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlite_utils

from . import rows, sqlite_log
from .base import Change, ChangedElsewhere, Record, not_ours
from .cells import parse_cell
from .rows import STATUS, WHOLE_ROW, Row

APPLICATION_ID = int.from_bytes(b"LFM1")
TABLE = "results"
COLUMNS: dict[str, Any] = {
    "id": int, "file": str, "page": int, "task": str, "value": str, "error": str, "text": str, "confidence": float,
    "model": str, "revision": str, "seconds": float, "sha256": str, "format": int, STATUS: str, WHOLE_ROW: str,
}  # fmt: skip
# These columns only repeat what the stored row says.
_REPEATED = ("error", "model", "revision", "seconds", "sha256", "format")
_NOT_EDITABLE = {"id", "text", "confidence", WHOLE_ROW, *_REPEATED}
# The first trigger replaces the stock one, which fires on every column, and would then index a change twice.
# The second lets the search find a person's edit at once.
_TRIGGERS = {
    f"{TABLE}_au": f"""after update of file, text on {TABLE} begin
  insert into {TABLE}_fts ({TABLE}_fts, rowid, file, text) values ('delete', old.id, old.file, old.text);
  insert into {TABLE}_fts (rowid, file, text) values (new.id, new.file, new.text);
end""",
    f"{TABLE}_corrected": f"""after update of {{columns}} on {TABLE} when new.{WHOLE_ROW} is old.{WHOLE_ROW} begin
  update {TABLE} set text = iif(new.value is not old.value, new.value, coalesce(nullif(trim({{words}}), ''), value))
  where id = new.id;
end""",
} | sqlite_log.triggers(TABLE)


class SqliteOutput:
    """A record's number is its id. A row is replaced in place, so its id and the user's own columns stay."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._types: dict[str, str] = {}  # By column, in lower case.
        self._field_columns: set[str] = set()
        self._has_triggers = False
        self._stamp: tuple[int, int] | None = None
        self._position: sqlite_log.Position | None = None  # Of the log, at `_stamp`.
        self._side_files: dict[Path, int] = {}  # The inodes of this connection's write-ahead files.

    def read(self) -> Iterator[Record]:
        if self._connection and self._is_replaced():
            self._leave_replaced_file(self._connection)
        if self.path.exists():
            connection = self._connect()
            try:
                tables = [name for (name,) in connection.execute("select name from sqlite_master")]
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                    raise not_ours(self.path, "it is not a SQLite database") from None
                raise
            is_marked = connection.execute("pragma application_id").fetchone()[0] == APPLICATION_ID
            if tables and not is_marked and WHOLE_ROW not in self._column_types():  # A restored dump has no mark.
                raise not_ours(self.path, "another program made it")
            self._stamp = self._current_stamp()
            self._note_position()
            if TABLE in tables:
                self._types, self._field_columns = self._column_types(), set()
                yield from self._records("order by id")

    def read_new(self) -> Iterable[Record] | None:
        if self._is_replaced():
            return None
        stamp, connection = self._current_stamp(), self._connect()
        position = sqlite_log.position(connection)
        if (ids := sqlite_log.written_ids(connection, self._position, position)) is None:
            return None
        records = [record for id in ids for record in self._records("where id = ?", id)]
        self._stamp, self._position = stamp, position
        self._note_side_files()
        return records if len(records) == len(ids) else None

    def open(self) -> None:
        connection = self._connect()
        if not (table := self._table()).exists():
            connection.execute(f"pragma application_id = {APPLICATION_ID}")
            table.create(COLUMNS, pk="id")
            self._stamp = self._current_stamp()
        self._types, self._has_triggers = self._column_types(), False
        self._prepare({STATUS: ""})
        self._note_position()

    def write(self, written: Sequence[tuple[Row, int | None]], *, is_durable: bool) -> list[int]:
        for row, _ in written:
            self._prepare(self._field_cells(row))
        connection = self._connect()
        # Only a run needs the speed of a write-ahead log. Without one, the database stays a single file.
        if not is_durable and connection.execute("pragma journal_mode").fetchone() != ("wal",):
            is_current = not self.has_changed()
            connection.execute("pragma journal_mode = wal")
            self._stamp = self._current_stamp() if is_current else self._stamp
        connection.execute(f"pragma synchronous = {'full' if is_durable else 'normal'}")
        with self._transaction():
            numbers = [self._store(row, replacing) for row, replacing in written]
            sqlite_log.shorten(connection)
        with suppress(sqlite3.Error):  # The rows are stored, whatever happens here.
            self._note_position()
            if is_durable:  # A run may have left a write-ahead log, which a copy of the file would lack.
                connection.execute("pragma wal_checkpoint(passive)")
        return numbers

    def apply(self, change_of: Callable[[int], Change | None]) -> None:
        numbers = [number for (number,) in self._connect().execute(f"select id from {TABLE}") if change_of(number)]
        for change in map(change_of, numbers):
            if isinstance(change, dict):
                self._prepare(self._field_cells(change))
        with self._transaction() as connection:
            for number in numbers:
                if isinstance(change := change_of(number), dict):
                    self._store(change, number)
                elif change == "release":
                    self._update(number, {WHOLE_ROW: None, STATUS: None})
                else:
                    connection.execute(f"delete from {TABLE} where id = ?", [number])
            sqlite_log.shorten(connection)

    def has_changed(self) -> bool:
        return self._is_replaced() or self._current_stamp() != self._stamp

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            with closing(connection), suppress(sqlite3.OperationalError):  # A reader may still hold it.
                if self._has_triggers and not self._is_replaced():  # It was opened for writing.
                    connection.execute("pragma busy_timeout = 0")
                    connection.execute("pragma wal_checkpoint(truncate)")  # A review may stay open for hours.
                    connection.execute("pragma journal_mode = delete")  # Leave a single file that can be copied.

    def column_names(self, fields: Iterable[str]) -> dict[str, str]:
        return _column_names(tuple(fields))

    def parse(self, cell: Any, schema: Mapping[str, Any]) -> Any:
        return None if cell is None else parse_cell(str(cell), schema, decimal_comma=False)

    def is_same(self, cell: Any, value: Any) -> bool:
        """A column's type may have turned a number into text, or text into a number."""
        if isinstance(cell, str) != isinstance(written := _cell(value), str):
            with suppress(TypeError, ValueError):
                return f"{float(cell):.15g}" == f"{float(written):.15g}"
        return bool(cell == written)

    def _records(self, clause: str, *values: object) -> Iterator[Record]:
        names = ", ".join(map(_quoted, self._types))
        for cells in self._connect().execute(f"select {names} from {TABLE} {clause}", values):
            yield self._record(dict(zip(self._types, cells, strict=True)))

    def _record(self, cells: dict[str, Any]) -> Record:
        row = rows.loads(cells.get(WHOLE_ROW) or "")
        written = {}
        if row:
            self._field_columns.update(fields := self._field_cells(row))
            written = fields | _other_cells(row)
        edits = {
            name: cell
            for name, cell in cells.items()
            if name not in _NOT_EDITABLE and cell != written.get(name) and not isinstance(cell, bytes)
        }
        return Record(cells["id"], row, edits, cells.get(WHOLE_ROW) or "")

    def _field_cells(self, row: Row) -> dict[str, Any]:
        values = dict(rows.fields(rows.shown_value(row)))
        return {name: _cell(values[field]) for field, name in self.column_names(values).items()}

    def _store(self, row: Row, number: int | None) -> int:
        cells = {name: cell for name, cell in self._field_cells(row).items() if name in self._types}
        cells |= {name: _cell(row.get(name)) for name in _REPEATED} | {"confidence": rows.confidence(row)}
        cells |= {"text": _cell(rows.words(row["value"])), WHOLE_ROW: rows.dumps(rows.without_defaults(row))}
        cells |= _other_cells(row)
        own = {name: cells.pop(name) for name in row["columns"] if name not in (*COLUMNS, *self._field_columns)}
        if number is None:
            insert = f"insert into {TABLE} ({', '.join(map(_quoted, cells))}) values ({', '.join('?' * len(cells))})"
            number = self._connect().execute(insert, [*cells.values()]).lastrowid
        else:
            [text] = self._connect().execute(f"select {WHOLE_ROW} from {TABLE} where id = ?", [number]).fetchone()
            old = rows.loads(text or "")
            self._update(number, dict.fromkeys(self._field_cells(old) if old else ()) | cells)
        assert number is not None
        self._update(number, own, "or ignore")  # A copy must not fail on a column that the user made unique.
        return number

    def _update(self, number: int, cells: Mapping[str, Any], on_conflict: str = "") -> None:
        if cells := {name: cell for name, cell in cells.items() if name in self._types}:
            names = ", ".join(f"{_quoted(name)} = ?" for name in cells)
            self._connect().execute(f"update {on_conflict} {TABLE} set {names} where id = ?", [*cells.values(), number])

    def _prepare(self, cells: Mapping[str, Any]) -> None:
        """Give each cell a column that stores it unchanged."""
        for name, cell in cells.items():
            if cell is None:  # A null cannot give a new column its type.
                continue
            if name not in self._types and (len(self._types) < rows.MAX_FIELD_COLUMNS or name == STATUS):
                self._add_column(name, type(cell))
            elif _would_convert(cell, self._types.get(name, "BLOB")):
                self._allow_any_type(name)
        new = (cells.keys() & self._types.keys()) - self._field_columns - {STATUS}
        if new or not self._has_triggers:
            self._field_columns |= new
            self._create_triggers()

    def _add_column(self, name: str, kind: type) -> None:
        with self._transaction() as connection:
            declared = {str: "TEXT", float: "FLOAT"}.get(kind, "INTEGER")
            connection.execute(f"alter table {TABLE} add column {_quoted(name)} {declared}")
            self._types[name] = declared
            if name in self._field_columns:  # The user dropped it. Left empty, its cells would read as edits.
                for number, text in connection.execute(f"select id, {WHOLE_ROW} from {TABLE}").fetchall():
                    if row := rows.loads(text or ""):
                        self._update(number, {name: self._field_cells(row).get(name)})
        self._has_triggers = False

    def _allow_any_type(self, name: str) -> None:
        """BLOB is the one type that converts nothing. Changing a type rebuilds the table without its triggers."""
        connection = self._connect()
        query = "select name, sql from sqlite_master where type = 'trigger' and tbl_name = ?"
        triggers = dict(connection.execute(query, [TABLE]))
        self._table().transform(types={name: bytes})
        for missing in triggers.keys() - dict(connection.execute(query, [TABLE])).keys():
            connection.execute(triggers[missing])
        self._types[name] = "BLOB"

    def _create_triggers(self) -> None:
        self._table().enable_fts(["file", "text"], create_triggers=True, tokenize="porter unicode61", replace=True)
        columns = [_quoted(name) for name in self._types if name in self._field_columns]
        words = " || ' ' || ".join(f"coalesce({name}, '')" for name in columns) or "''"
        connection = self._connect()
        sqlite_log.create(connection)
        found = dict(connection.execute("select name, sql from sqlite_master where type = 'trigger'"))
        # Any change to the schema makes the other programs read all the rows again.
        script = ""
        for name, body in _TRIGGERS.items():
            sql = f"CREATE TRIGGER {name} {body.format(columns=', '.join(['value', *columns]), words=words)}"
            script += f"drop trigger if exists {name}; {sql};" if found.get(name) != sql else ""
        if script:
            connection.executescript(f"begin immediate; {script} commit;")
        self._has_triggers = True

    def _note_position(self) -> None:
        position = sqlite_log.position(self._connect())
        if not self.has_changed():
            self._position = position
        self._note_side_files()

    def _note_side_files(self) -> None:
        sides = (self.path.with_name(self.path.name + ending) for ending in ("-wal", "-shm"))
        self._side_files = {path: inode for path in sides if (inode := _inode(path)) >= 0}

    def _is_replaced(self) -> bool:
        return bool(self._stamp and _inode(self.path) != self._stamp[0])

    def _leave_replaced_file(self, connection: sqlite3.Connection) -> None:
        """Another file has taken its place, and must not get the old write-ahead files, which others may still use."""
        ours = [path for path, inode in self._side_files.items() if _inode(path) == inode]
        if ours:  # Otherwise the connection might open the new file's log.
            connection.execute("pragma wal_checkpoint(truncate)")
        connection.close()
        for path in ours:
            path.unlink(missing_ok=True)
        self._connection = self._stamp = self._position = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with (connection := self._connect()):
            connection.execute("begin immediate")
            if self.has_changed():
                raise ChangedElsewhere
            yield connection

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            self._connection = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
        return self._connection

    def _table(self) -> Any:
        return sqlite_utils.Database(self._connect(), execute_plugins=False).table(TABLE)

    def _column_types(self) -> dict[str, str]:
        found = self._connect().execute(f"select name, type from pragma_table_info('{TABLE}')")
        # SQLite ignores the case of ASCII letters only.
        return {name.encode().lower().decode(): declared.upper() for name, declared in found}

    def _current_stamp(self) -> tuple[int, int]:
        """SQLite changes `data_version` whenever another connection commits."""
        return _inode(self.path), self._connect().execute("pragma data_version").fetchone()[0]


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return -1


@lru_cache(maxsize=64)
def _column_names(fields: tuple[str, ...]) -> dict[str, str]:
    names: dict[str, str] = {}
    for field in fields:
        name = re.sub(r"\W+", "_", field).lower()[:100] or "_"
        name = f"value_{name}" if name in (*COLUMNS, "rowid", "oid", "_rowid_", "rank") else name
        while name in names.values():  # Two fields may give one column name, as Total and total do.
            name += "_"
        names[field] = name
    return names


def _other_cells(row: Row) -> dict[str, Any]:
    values = {"file": row["file"], "page": row["page"], "task": row["task"], "value": rows.shown_value(row)}
    return {name: _cell(value) for name, value in (values | row["columns"] | {STATUS: rows.status(row)}).items()}


def _would_convert(cell: Any, declared: str) -> bool:
    """Whether SQLite would change the cell to fit a column of this type, as it turns the text 007 into 7."""
    if declared in ("BLOB", ""):
        return False
    return isinstance(cell, str) != (declared == "TEXT")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    is_json = isinstance(value, (dict, list)) or (isinstance(value, int) and abs(value) >= 2**63)
    return rows.dumps(value) if is_json else value
