"""A short log of which rows of a SQLite output were written, so that a run and a review read only each other's rows.

Triggers fill it, and so it has the changes of every program.
"""

import sqlite3
from typing import NamedTuple

LOG = "_llm_lfm_writes"  # Datasette hides a table whose name starts with an underscore.
MAX_ENTRIES = 20_000
_EVENTS = {"insert": "(new.id)", "update": "(old.id), (new.id)", "delete": "(old.id)"}


class Position(NamedTuple):
    schema_version: int
    entry: int


def triggers(table: str) -> dict[str, str]:
    """By name, what follows that name in each trigger's definition."""
    return {
        f"{LOG}_{event}": f"after {event} on {table} begin insert into {LOG} values {ids}; end"
        for event, ids in _EVENTS.items()
    }


def create(connection: sqlite3.Connection) -> None:
    connection.execute(f"create table if not exists {LOG} (id integer)")


def shorten(connection: sqlite3.Connection) -> None:
    connection.execute(f"delete from {LOG} where rowid <= (select max(rowid) from {LOG}) - {MAX_ENTRIES}")


def position(connection: sqlite3.Connection) -> Position | None:
    """Returns None if the database keeps no log."""
    [version] = connection.execute("pragma schema_version").fetchone()
    [parts] = connection.execute(f"select count(*) from sqlite_master where name glob '{LOG}*'").fetchone()
    if parts <= len(_EVENTS):
        return None
    return Position(version, connection.execute(f"select coalesce(max(rowid), 0) from {LOG}").fetchone()[0])


def written_ids(connection: sqlite3.Connection, start: Position | None, end: Position | None) -> list[int] | None:
    """Returns None if the log does not cover all that happened between the two positions."""
    if not start or not end or start.schema_version != end.schema_version:
        return None
    query = f"select id from {LOG} where rowid > ? and rowid <= ?"
    ids = [id for (id,) in connection.execute(query, [start.entry, end.entry])]
    return sorted(set(ids)) if len(ids) == end.entry - start.entry else None
