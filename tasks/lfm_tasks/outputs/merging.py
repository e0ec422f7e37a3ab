"""Make one row for each file, page and task out of an output's records, with all that a person typed in any of them."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ..errors import OutputError
from . import rows
from .base import Record
from .corrections import Corrector
from .row_table import RowTable, name_in
from .rows import NAMING_COLUMNS, STATUS, Row

# Most rows are alone and untouched, and need no work.
_KEYS = """insert into keys select uri, task, page from rows group by uri, task, page
having count(*) > 1 or max(edits notnull or reviewed or has_problem)"""


class Merged(NamedTuple):
    number: int
    stored: Row  # The newest version that the output has.
    row: Row
    is_edited: bool  # One of its records has an edited field or status, which overrides any newer version of the row.


def merged_rows(table: RowTable, corrector: Corrector) -> Iterator[Merged]:
    """Yield the rows that may differ from the table's. The table is told what becomes of the other records."""
    table.database.executescript(f"delete from keys; {_KEYS}")
    for key in table.database.execute("select * from keys"):
        found = table.records("uri = ? and task = ? and page = ?", *key)
        records = _without_copies(table, sorted(found, key=lambda record: (_row(record)["version"], record.number)))
        row = stored = _row(records[-1])
        for record in records:  # The oldest comes first, so that the latest edit of a cell counts.
            _refuse_mixed_up(table, record, corrector)
            row = corrector.with_edits(row, record.edits, written=_row(record))
        if rows.was_rewritten(stored):
            row = corrector.settled(corrector.with_all_checked(row))
        first, *others = sorted(record.number for record in records)
        for number in others:
            table.plan(number, "remove")
        if others:
            table.plan(first, row)
        alone = ((corrector.with_edits(_row(old), old.edits) if others else row, old) for old in records if old.edits)
        yield Merged(first, stored, row, any(STATUS in old.edits or differs(new, _row(old)) for new, old in alone))


def differs(row: Row, stored: Row) -> bool:
    return any(row[key] != stored[key] for key in ("corrections", "problems"))


def _without_copies(table: RowTable, records: list[Record]) -> list[Record]:
    """A person may copy a row to start one of their own. An unchanged one is ours, or else the first one."""
    kept = []
    for _, group in groupby(records, key=_row):
        original, *copies = sorted(group, key=lambda record: ("file" in record.edits, bool(record.edits)))
        own = [copy for copy in copies if copy.edits != original.edits]
        for copy in own:
            table.plan(copy.number, "release")
        kept += [original, *(copy for copy in copies if copy not in own)]
    return kept


def _refuse_mixed_up(table: RowTable, record: Record, corrector: Corrector) -> None:
    """If the columns were sorted without the stored rows, every value would pass for another picture's correction."""
    row = _row(record)
    if record.edits.keys() & NAMING_COLUMNS and (name := name_in({**row, **record.edits})) != name_in(row):
        table.database.execute("create index if not exists by_file on rows (file, page)")
        page = int(name[1]) if name[1].isdecimal() else 0
        if any(name_in(other) == name for other in table.rows("file = ? and page = ?", name[0], page)):
            raise OutputError(
                f"In {corrector.output.path}, the row that shows {name[0]!r} has the {rows.WHOLE_ROW} cell of "
                f"{rows.place_of(row)!r}. That happens when a sort leaves out some columns. Undo the sort, or keep "
                "this file under another name and run again."
            )


def _row(record: Record) -> Row:
    assert record.row
    return record.row
