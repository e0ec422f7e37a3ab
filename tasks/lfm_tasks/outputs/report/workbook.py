"""Write a job's results as an Excel workbook."""

import datetime
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import xlsxwriter

from ...errors import OutputError, warn
from ..base import Output, output_errors, replace_file
from ..results import output_for, read_results
from .cell_types import TEXT, Content
from .readings import UNSURE_BELOW
from .tables import Cell, Column, Schema, Table, tables_of

AUTHOR = "llm-lfm report"
# These four are Excel's limits. Its lengths count UTF-16 units.
MAX_ROWS, MAX_COLUMNS, MAX_CELL_UNITS, MAX_NAME_UNITS = 1_048_576, 16_384, 32_767, 31
MAX_NOTES = 10_000  # On one sheet. A spreadsheet program draws each note as a shape, which is slow.
MAX_NOTE_UNITS = 500
MAX_WIDTH = 50  # In characters.
MAX_LINES, LINE_POINTS = 6, 15  # A row shows no more lines, so that a page of text does not fill the screen.
FILLS = {"unsure": "#FFEB9C", "wrong": "#FFC7CE", "header": "#E7E6E6"}
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# Any program that saves a workbook changes its time of modification, or at least the layout of these properties.
_AS_WRITTEN = re.compile(
    rf">{AUTHOR}</cp:lastModifiedBy><dcterms:created[^>]*>([^<]+)<[^>]*><dcterms:modified[^>]*>\1<"
)
# It gives XlsxWriter's format for a number format, a key of `FILLS`, and whether the text is wrapped.
Styles = Callable[[str, str | None, bool], Any]


def write_workbook(results: str, path: Path) -> int:
    """Returns the number of rows."""
    with output_errors(path):
        _refuse_others_work(path)
    rows, output = list(read_results(results)), output_for(results)
    tables = [*tables_of(rows, _stored_schemas(output), output), _legend(Path(results).name)]
    book = xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True, "use_zip64": True})
    book.set_properties({"author": AUTHOR})

    @cache
    def styles(number_format: str, fill: str | None, is_wrapped: bool) -> Any:
        colours = {"bg_color": FILLS[fill], "font_color": "#000000"} if fill else {}
        text = {"align": "left", "indent": 1, "text_wrap": is_wrapped} if number_format == TEXT else {}
        common = {"num_format": number_format, "bold": fill == "header", "valign": "top"}
        return book.add_format(common | text | colours)

    names = {"history"}  # Excel keeps this name for itself.
    for table in tables:
        if len(table.columns) > MAX_COLUMNS:
            raise OutputError(
                f"The task {table.name!r} needs {len(table.columns):,} columns, and Excel has {MAX_COLUMNS:,}. "
                "Write the report as a page, ending in .html."
            )
        for start in range(0, table.length, MAX_ROWS - 1):
            sheet = book.add_worksheet(_unique(_sheet_name(table.name), names, MAX_NAME_UNITS))
            _write_sheet(sheet, table, range(start, min(start + MAX_ROWS - 1, table.length)), styles)
    book.close()
    with output_errors(path):
        replace_file(path, [file.getvalue()], check=lambda: _refuse_others_work(path))
    return len(rows)


def _refuse_others_work(path: Path) -> None:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not _is_as_written(path):
        raise OutputError(
            f"{path} is not a workbook of llm-lfm, or was saved by another program since, so it is left alone. "
            "Name another file, or delete it."
        )
    for lock in (f"~${path.name}", f".~lock.{path.name}#"):  # Excel's and LibreOffice's.
        if lock in (other.name for other in path.parent.iterdir()):
            raise OutputError(f"{path} is open in a spreadsheet program. Close it, or if it is closed, delete {lock}.")


def _is_as_written(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive, archive.open("docProps/core.xml") as properties:
            return bool(_AS_WRITTEN.search(properties.read(2000).decode(errors="replace")))
    except (zipfile.BadZipFile, KeyError):
        return False


def _stored_schemas(output: Output) -> dict[tuple[str, str], Schema]:
    with output_errors(output.path, "read"), closing(output):
        rows = (record.row for record in output.read())
        return {(row["task"], row["job"]): row["schema"] for row in rows if row and row.get("schema")}


def _legend(results: str) -> Table:
    meanings = {
        Cell("Yellow", "unsure"): f"The confidence is below {UNSURE_BELOW:.0%}, and no person has checked the value.",
        Cell("Red", "wrong"): "The row failed, needs review or was cut short, or its amounts do not add up.",
        Cell("No fill"): "The value is sure enough, was checked, or has no confidence. It may still be wrong.",
        Cell("document"): "This number ties each line of a list to its document's row.",
        Cell("Corrections"): f"Make them in {results}, and write the report again. Changes here are not read back.",
    }
    texts = {place: Cell(text) for place, text in enumerate(meanings.values())}
    return Table("About", len(meanings), [Column("key", dict(enumerate(meanings))), Column("meaning", texts)])


def _write_sheet(sheet: Any, table: Table, places: range, styles: Styles) -> None:
    titles: set[str] = set()
    notes: list[tuple[int, int, str]] = []
    heights: dict[int, int] = {}
    for across, column in enumerate(table.columns):
        title = _unique(_clean(column.name), titles, MAX_CELL_UNITS)
        sheet.write_string(0, across, title, styles(TEXT, "header", False))
        width = len(title) + 2  # The filter's button needs room too.
        for down, content, number_format, cell in _cells(column, places):
            if (lines := _lines(content)) > 1:
                heights[down] = max(heights.get(down, 0), min(lines, MAX_LINES) * LINE_POINTS)
            _write_cell(sheet, down, across, content, styles(number_format, cell.mark, lines > 1))
            width = max(width, _width(content, number_format))
            notes += [(down, across, cell.note)] if cell.note else []
        sheet.set_column(across, across, min(width + 3, MAX_WIDTH))
    for down, height in heights.items():
        sheet.set_row(down, height)
    for down, across, note in sorted(notes)[:MAX_NOTES]:
        sheet.write_comment(down, across, _cut(_clean(note), MAX_NOTE_UNITS), {"author": AUTHOR, "width": 280})
    if len(notes) > MAX_NOTES:
        warn(f"The sheet {sheet.name!r} has {len(notes):,} marked cells, and only the first {MAX_NOTES:,} have a note.")
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(places), len(table.columns) - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})


def _cells(column: Column, places: range) -> Iterator[tuple[int, Content, str, Cell]]:
    """Yield each cell's row in the sheet, its content and its number format."""
    for place, cell in column.cells.items():
        if place in places:
            content, number_format = column.type.convert(cell.value)
            if isinstance(content, str):
                content = _cut(whole := _clean(content), MAX_CELL_UNITS)
                if content != whole:
                    note = f"Excel holds only the start of these {len(whole):,} characters. The results have them all."
                    cell = Cell(cell.value, cell.mark or "unsure", "\n".join(filter(None, (note, cell.note))))
            yield place - places.start + 1, content, number_format, cell


def _write_cell(sheet: Any, down: int, across: int, content: Content, style: Any) -> None:
    if isinstance(content, str):  # XlsxWriter's `write` would turn some texts into formulas and links.
        sheet.write_string(down, across, content, style)
    else:
        sheet.write(down, across, content, style)


def _lines(content: Content) -> int:
    """Estimate the lines of a wrapped cell. LibreOffice does not fit a row's height when it opens a workbook."""
    if not isinstance(content, str):
        return 1
    return sum(1 + len(line) // (MAX_WIDTH - 5) for line in content.split("\n"))


def _width(content: Content, number_format: str) -> int:
    """A number or date that is wider than its column shows as ####."""
    if isinstance(content, datetime.date | datetime.time):
        return len(number_format)
    if isinstance(content, int | float) and not isinstance(content, bool):
        return 11 if number_format == "General" else len(f"{content:,.{len(number_format.partition('.')[2])}f}")
    return len(str(content))


def _clean(text: str) -> str:
    """Write the characters that a workbook cannot hold as escapes, such as \\x1b."""
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], re.sub(r"\r\n?", "\n", text))


def _cut(text: str, units: int) -> str:
    encoded = text.encode("utf-16-le")
    return text if len(encoded) <= 2 * units else encoded[: 2 * units - 2].decode("utf-16-le", "ignore") + "…"


def _sheet_name(name: str) -> str:
    return re.sub(r"[\[\]:*?/\\\t\n]", "_", _clean(name)).strip("' ") or "results"


def _unique(name: str, taken: set[str], units: int) -> str:
    """Return a name that is not yet `taken` in any case, and add it there."""
    endings = (f" ({number})" if number > 1 else "" for number in count(1))
    names = (_cut(name, units - len(ending)) + ending for ending in endings)
    free = next(name for name in names if name.casefold() not in taken)
    taken.add(free.casefold())
    return free
