"""The cells of a row in a CSV file."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from . import rows
from .reformatting import MAX_CELL_CHARACTERS
from .rows import NAMING_COLUMNS, STATUS, WHOLE_ROW, Row

TRAILING = ("value", "error", STATUS, "confidence", "model", "seconds", "format", WHOLE_ROW)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# If Excel expects semicolons, it splits cells at semicolons and line breaks, even inside quotes.
_INNER_FORMULA = r'(?=[ "]*[=+@]|[ "]*-[^ ])'
_JSON = json.JSONEncoder(ensure_ascii=False)
_SEPARATOR = re.compile(r"[,;\n]|^[\[{]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")


@lru_cache(maxsize=1024)
def column_name(field: str) -> str:
    return escape_formulas(f"value.{field}" if field in (*NAMING_COLUMNS, *TRAILING) else field)


def visible_cells(row: Row) -> dict[str, str]:
    """Return the cells that name the row, and those that a person may edit."""
    shown = rows.shown_value(row)
    cells = {column_name(field): _cell(value) for field, value in rows.fields(shown)}
    cells |= {"file": _cell(row["file"]), "page": _cell(row["page"]), "task": _cell(row["task"]), "value": _cell(shown)}
    cells |= {name: cell or "" for name, cell in row["columns"].items()}
    cells[STATUS] = _cell(rows.status(row))
    return cells


def all_cells(row: Row) -> dict[str, str]:
    values = {name: row.get(name) for name in ("error", "model", "seconds", "format")}
    values["confidence"] = rows.confidence(row)
    cells = visible_cells(row) | {name: _cell(value) for name, value in values.items()}
    # ASCII survives a save in any code page.
    text = json.dumps(rows.without_defaults(row)).replace(";", "\\u003b")
    # A long row goes on in more columns. The marks keep a spreadsheet from trimming or computing a part.
    parts = [text[start : start + MAX_CELL_CHARACTERS] for start in range(0, len(text), MAX_CELL_CHARACTERS)]
    return cells | {_part_name(n): part for n, part in enumerate("~\0~".join(parts).split("\0"), 1)}


def own_columns(row: Row) -> set[str]:
    if not row["columns"]:
        return set()
    return row["columns"].keys() - {*TRAILING, *(column_name(field) for field, _ in rows.fields(rows.shown_value(row)))}


def stored_json(cells: Mapping[str, str]) -> str:
    text, number = cells.get(WHOLE_ROW, ""), 1
    while text.endswith("~"):
        number += 1
        text = text[:-1] + cells.get(_part_name(number), "")[1:]
    return text


def is_editable(column: str) -> bool:
    """The other columns only repeat what the stored row says."""
    return column not in ("error", "confidence", "model", "seconds", "format") and not column.startswith(WHOLE_ROW)


def cell_text(value: Any) -> str:
    """A list of texts is joined with commas, unless it could not be split again."""
    if isinstance(value, list) and all(isinstance(item, str) and not _SEPARATOR.search(item) for item in value):
        value = ", ".join(value)
    text = value if isinstance(value, str) else "" if value is None else _JSON.encode(value)
    return text.encode(errors="backslashreplace").decode().replace("\0", "\ufffd")


def escape_formulas(text: str) -> str:
    """Put an apostrophe before what looks like a formula, so that a spreadsheet shows it and does not run it."""
    text = re.sub(rf"(?<=[;\r\n]){_INNER_FORMULA}", "'", text) if ";" in text or "\n" in text or "\r" in text else text
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formulas(text: str) -> str:
    text = re.sub(rf"(?<=[;\r\n])'{_INNER_FORMULA}", "", text)
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if type(value) is str and value.isprintable() and ";" not in value and value[:1].isalnum():
        return value  # Most cells need no change, and a large file has a million of them.
    return escape_formulas(cell_text(value))


def _part_name(number: int) -> str:
    return WHOLE_ROW if number == 1 else f"{WHOLE_ROW}_{number}"
