"""Read a list parameter, such as a task's labels, from the command line or from a file."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import RequestError, warn
from . import documents
from .tables import SUM_HEADING, Row, heading_key, read_table

# The headings of a column of labels, best first, in English, German, French and Spanish.
_PLURALS = (
    "labels tags keywords categories classes kategorien klassen schlagwörter stichwörter catégories étiquettes "
    "categorías etiquetas clases"
)
_HEADINGS = (
    f"label {_PLURALS} tag keyword category class labelname tagname categoryname classname displayname kategorie "
    "klasse schlagwort stichwort bezeichnung catégorie étiquette classe libellé categoría etiqueta clase"
)
_COMMON_WORDS = "name names nom nombre value values item items"  # These are headings only above a table's column.
_NOTE_HEADINGS = re.compile(
    "(note|notiz|comment|kommentar|remark|bemerkung|beschreibung)(s|en|e)?|descrip.ion|count|id"
)
_PLURAL = re.compile(rf"\b({_PLURALS.replace(' ', '|')})\b", re.IGNORECASE)
_BULLET = re.compile(r"([-*+•]|\d+[.)])\s+(?=\S)")
_SECTION = re.compile("#{1,6} ")
_NUMBER = re.compile(r"[-+]?[\d.,]*%?")


def read_list(text: str, name: str) -> list[str]:
    """`text` is the path of a file, a JSON list, or values with commas between them. `name` is the parameter's."""
    values = [item.strip() for item in re.split("[,\n]" if "," in text else "[;\n]", text) if item.strip()]
    as_value = f"If it is not a path, write it as a JSON list: '{json.dumps(values, ensure_ascii=False)}'"
    if path := documents.existing_path(text):
        with documents.reading(f"{name} from {text}"):
            if path.is_dir():
                raise ValueError(f"It is a folder. Name a file, or the values with commas between them. {as_value}")
            if items := _file_items(path, [heading_key(name), *_HEADINGS.split(), *_COMMON_WORDS.split()]):
                return items
            raise ValueError("The list is empty. Write one item on each line.")
    if (text := text.strip()).startswith("["):
        with documents.reading(f"{name} from {text[:80]}"):
            if (listed := _bracketed(text)) is not None:
                return _document_items(listed, ())
    if documents.looks_like_path(text):
        raise RequestError(f"Cannot read {name} from {text}: There is no such file. {as_value}")
    return values


def _bracketed(text: str) -> Any:
    """Parse a JSON list, even if a shell has removed its quotes. Returns None for text like `[blank],cat`."""
    try:
        return _parse_json(text)
    except ValueError:
        with suppress(ValueError):
            return documents.parse_yaml(text, only_text=True)
        if re.match(r"\[\s*[\"'{]", text):
            raise
    return None


def _parse_json(text: str) -> Any:
    values = [value for _, value in documents.parse_json(text, parse_int=str, parse_float=str)]
    return values[0] if len(values) == 1 else values


def _file_items(path: Path, headings: Sequence[str]) -> list[str]:
    text, suffix = documents.read_document(path), path.suffix.lower()
    if suffix in documents.YAML_SUFFIXES and not isinstance(found := documents.parse_yaml(text, only_text=True), str):
        return _document_items(found, headings)
    if (as_json := documents.from_first_json(text)) or suffix in documents.JSON_SUFFIXES:
        return _document_items(_parse_json(as_json or text), headings)
    if re.fullmatch(r"\[.*,.*\]", text.strip()) and (listed := _bracketed(text)):
        return _document_items(listed, headings)
    rows, delimiter = read_table(text)
    if (column := _named_column(rows, headings)) is not None:
        return column
    has_columns = suffix == ".csv" or _has_columns(text, rows, delimiter)
    if not has_columns:
        lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        rows = [Row(number, [re.sub(r'^"([^"]+)"$', r"\1", line)]) for number, line in lines if line[:4] != "sep="]
    if suffix not in (".csv", ".tsv") or (len(rows) == 1 and rows[0].cells[1:]):
        headings = [heading for heading in headings if heading not in _COMMON_WORDS.split()]
    count = _count_headings(rows, headings)
    skipped = [*rows[:count], *(row for row in rows[count:] if _SECTION.match(row.cells[0]))]
    titles, rows = [row.cells[0] for row in skipped], [row for row in rows if row not in skipped]
    if len(rows) == 1:
        line = text.split("\n")[rows[0].line - 1]
        items = list(filter(None, (rows if has_columns else read_table(line).rows)[0].cells))
        has_header = heading_key(items[0]) in headings
    else:
        items, has_header = _only_column(rows)
    titles += [items.pop(0)] if has_header else []
    if titles and items:  # A heading cannot be told from a label for certain, so the user is told.
        warn(f"{path}: {' and '.join(map(repr, titles))} was read as a heading. To keep it, save the list as JSON.")
    return [_BULLET.sub("", item, count=1) for item in items] if all(map(_BULLET.match, items)) else items


def _has_columns(text: str, rows: list[Row], delimiter: str) -> bool:
    """Whether a text file is a table. Otherwise a comma, as in "Smith, John", is part of an item."""
    if rows and delimiter == "\t":  # Lightroom indents its keywords with tabs, which are not columns.
        return any(sum(map(bool, row.cells)) > 1 for row in rows)
    if rows and delimiter == "|":  # Outside a Markdown table, it separates the levels of a tag.
        return bool(re.search(r"^ *\||--:? *\|", text, re.MULTILINE))
    if not rows or len(rows[0].cells) == 1:
        return not rows or delimiter in text
    return delimiter != "," and all(all(row.cells[:2]) for row in rows[1:] or rows)


def _named_column(rows: list[Row], headings: Sequence[str]) -> list[str] | None:
    """Return the column that a header marks as the labels. Above the header, there may be a few lines of title."""
    found: list[tuple[int, int, list[str]]] = []  # Each column's rank, its header's place, and its cells.
    for number, (_, cells) in enumerate(rows[:6]):
        keys, below = list(map(heading_key, cells)), [row.cells for row in rows[number + 1 :]]
        has_notes = any(map(_NOTE_HEADINGS.fullmatch, keys))
        is_header = sum(map(bool, keys)) > 1 or (len(keys) > 1 and not keys[0])  # pandas leaves its index unnamed.
        if below and _is_sum(below[-1]):
            below.pop()
        for index, key in enumerate(keys if is_header else ()):
            column = [row[index] for row in below if row[index]]
            if key in headings and (below or has_notes):
                is_ids = all(map(_NUMBER.fullmatch, column))
                found.append((len(headings) + 1 if is_ids else headings.index(key), number, column))
            elif key and has_notes and column and not _NOTE_HEADINGS.fullmatch(key):
                found.append((len(headings), number, column))
        if all(cells) and (number or " " not in cells[0]):
            break
    return min(found, key=lambda item: item[:2])[2] if found else None


def _is_sum(cells: list[str]) -> bool:
    return bool(SUM_HEADING.fullmatch(cells[0])) and any(cells[1:]) and all(map(_NUMBER.fullmatch, cells[1:]))


def _count_headings(rows: list[Row], headings: Sequence[str]) -> int:
    """Count the title and header lines above a list that has no named columns."""
    count = 0
    for number, (line, (text, *others)) in enumerate(rows[:-1][:4]):
        if any(others):
            break
        after, are_titles = rows[number + 1 :], all(_may_be_title(row.cells[0]) for row in rows[count:number])
        if heading_key(text) in headings and are_titles:
            return number + 1
        is_above_gap = after[0].line > line + 1
        # "My labels" is a title above "cat", but "Shipping labels" is a label above "Invoices".
        stands_out = is_above_gap or (_may_be_title(text) and after[0].cells[0][:1].islower())
        is_marked = _SECTION.match(text) or text.endswith(":") or (_PLURAL.search(text) and stands_out)
        is_above_bullets = not _BULLET.match(text) and after[1:] and all(_BULLET.match(row.cells[0]) for row in after)
        is_above_only_gap = is_above_gap and after[-1].line - after[0].line == len(after) - 1 > 0
        is_title = is_above_only_gap and are_titles and _may_be_title(text)
        if (is_marked and number == count) or is_above_bullets or is_title:
            count = number + 1
    return count


def _may_be_title(text: str) -> bool:
    return " " in text and not text[0].islower() and not _BULLET.match(text)


def _only_column(rows: list[Row]) -> tuple[list[str], bool]:
    """Return the one column that holds no numbers, and whether the columns of numbers show a header."""
    columns = [column for column in zip(*(row.cells for row in rows), strict=True) if any(column)]
    numbers = [column for column in columns if any(column[1:]) and all(map(_NUMBER.fullmatch, column[1:]))]
    if len(columns) <= 1:
        return [cell for column in columns for cell in column if cell], False
    if len(words := [column for column in columns if column not in numbers]) != 1:
        line = next((row.line for row in rows if sum(map(bool, row.cells)) > 1), rows[0].line)
        raise ValueError(
            f'Line {line} has several columns, and no header says which to use. Head that column "label", '
            "or put quotes around an item that holds a comma."
        )
    return list(filter(None, words[0])), bool(words[0][0]) and not all(_NUMBER.fullmatch(n[0]) for n in numbers)


def _document_items(value: Any, headings: Sequence[str]) -> list[str]:
    """Find the items in JSON or YAML: a list, a list of records, a list under a key, or a map of ids or notes."""
    if isinstance(value, dict):
        lists = [item for item in value.values() if isinstance(item, list | dict)]
        named = _named_member(value, headings)
        if isinstance(named, list | dict) or len(lists) == 1:
            return _document_items(named if isinstance(named, list | dict) else lists[0], headings)
        if named is None and not lists:
            value = list(value.values() if all(key.isdigit() for key in value) else value)
    if value is None or isinstance(value, list):
        items = [_named_member(item, headings) if isinstance(item, dict) else item for item in value or ()]
        if all(isinstance(item, str | bool) for item in items):
            return [item if isinstance(item, str) else str(item).lower() for item in items]
    raise ValueError('It holds no plain list. Write one like ["cat", "dog"].')


def _named_member(record: dict[str, Any], headings: Sequence[str]) -> Any:
    members = {heading_key(key): value for key, value in record.items()}
    return next((members[heading] for heading in headings if heading in members), None)
