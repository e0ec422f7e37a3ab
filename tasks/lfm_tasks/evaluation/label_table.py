"""Read labels from a spreadsheet, which has a column of files and a column for each field."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..media.readers import ENDINGS
from ..outputs.cells import alternatives, date_readings, parse_cell, properties_of, types_of
from ..text_inputs.tables import SUM_HEADING, Row, heading_key, read_table

_FILE_HEADINGS = ("file", "filename", "path", "filepath", "datei", "dateiname", "fichier", "archivo")


def read_label_table(text: str, schema: Mapping[str, Any], renames: Mapping[str, str]) -> list[tuple[int, Any]]:
    """Return each row's line number, and its cells by name. A cell whose column is a field gets that field's type."""
    table = read_table(text)
    header, file_column = _header(table.rows)
    rows = [row for row in table.rows if row.line > header.line and not row.cells[0].startswith("# ")]
    if rows and SUM_HEADING.fullmatch(rows[-1].cells[file_column] or "sum"):
        rows.pop()  # The last row adds up the others.
    last = max(index for index, cell in enumerate(header.cells) if cell)
    if long := next((row for row in rows if any(cell[:1].isdigit() for cell in row.cells[last + 1 :])), None):
        raise ValueError(f"Line {long.line} has more cells than the header. Put quotes around a value with a comma.")
    records: list[tuple[int, Any]] = [(line, {"file": cells[file_column]}) for line, cells in rows]
    headings = {index: cell for index, cell in enumerate(header.cells) if cell and index != file_column}
    fields, seen = dict(_fields(schema, schema, "")), {"file"}
    for index, heading in headings.items():
        name, field = _column(heading, fields, renames, is_only=len(headings) == 1)
        if name in seen:
            raise ValueError(f"Line {header.line} has two columns for {name}. Rename one.")
        seen.add(name)
        cells = [row.cells[index] for row in rows]
        kinds = types_of(field, field)
        style = {"decimal_comma": _has_decimal_commas(cells, table.delimiter), "day_first": _is_day_first(cells)}
        for (line, record), cell in zip(records, cells, strict=True):
            try:
                if cell or kinds & {"null", "array"}:  # Any other empty cell has not been labelled.
                    record[name] = parse_cell(cell, field, **style)
            except ValueError as error:
                raise ValueError(f"Line {line}, column {heading}: {error}.") from None
    return records


def _header(rows: Sequence[Row]) -> tuple[Row, int]:
    """Return the header, and the index of the column of files. Any rows above the header are a title."""
    for number, row in enumerate(rows):
        keys = list(map(heading_key, row.cells))
        if named := [keys.index(heading) for heading in _FILE_HEADINGS if heading in keys]:
            return row, named[0]
        files = [index for index, cell in enumerate(row.cells) if cell.lower().endswith(tuple(ENDINGS))]
        if files and sum(map(bool, row.cells)) > 1:
            if number and sum(map(bool, rows[number - 1].cells)) > 1:
                return rows[number - 1], files[0]
            break
    raise ValueError('It has no header with a column "file". Start it with a line like: file,total')


def _fields(schema: Any, root: Mapping[str, Any], path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the dotted path and the schema of each field that has no fields of its own."""
    members = properties_of(schema, root)
    if not members or path.count(".") > 3:  # The limit ends a recursive schema.
        options = list(alternatives(schema, root))
        yield path or "label", {"anyOf": options} | {key: root[key] for key in ("$defs", "definitions") if key in root}
        return
    for key, member in members.items():
        yield from _fields(member, root, f"{path}.{key}".removeprefix("."))


def _column(
    heading: str, fields: Mapping[str, Mapping[str, Any]], renames: Mapping[str, str], *, is_only: bool
) -> tuple[str, Mapping[str, Any]]:
    """Return the label's name and schema. A heading such as "Due date" gets its field's spelling, `due_date`."""
    key, only = heading_key(heading), next(iter(fields.values())) if len(fields) == 1 else {}
    for field, column in renames.items():
        if heading == column:
            return heading, fields.get(field, only)
    if key in ("label", "value") and only:
        return key, only
    spelt = [name for name in fields if heading_key(name) == key and name not in renames]
    name = heading if heading in fields or not spelt else spelt[0]
    return name, {} if name in renames else fields.get(name, only if is_only else {})


def _has_decimal_commas(cells: Sequence[str], delimiter: str) -> bool:
    """Whether 1,234 is a fraction in this column. Another cell such as 4,90 or 4.90 decides, or else the delimiter."""
    marks = {found[1] for cell in cells if (found := re.search(r"([.,])\d\d?(?![\d.,])", cell))}
    return marks == {","} if len(marks) == 1 else delimiter == ";"


def _is_day_first(cells: Sequence[str]) -> bool:
    """A date such as 03/04/2024 is read day first, unless another in its column can only be month first."""
    return not any(date_readings(cell).keys() == {False} for cell in cells if re.fullmatch(r"[\d/-]+", cell))
