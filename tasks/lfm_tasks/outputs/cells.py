"""Read a cell of a table as a person types it: a number, a date, yes or no, a list or text."""

import datetime
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..errors import ParseError
from ..notation.amounts import read_amount
from ..notation.conventions import Conventions
from ..notation.dates import find_dates
from ..notation.locales import folded, month_names

# Spreadsheets save true and false in the language of their user.
TRUE = "true 1 yes y x ja wahr oui vrai sí si verdadero vero sim verdadeiro waar sant sand sann tosi prawda истина"
FALSE = "false 0 no n nein falsch non faux falso não nee onwaar nej falskt falsk usann epätosi fałsz ложь"


def parse_cell(text: str, schema: Mapping[str, Any], *, decimal_comma: bool, day_first: bool | None = None) -> Any:
    """Return the JSON value that `text` means in a field with this schema. Raises `ValueError` if it means none.

    `decimal_comma` decides only forms such as 1,234, and `day_first` only forms such as 03/04/2024.
    """
    options, bare = list(alternatives(schema, schema)), text.strip()
    kinds = types_of(schema, schema)
    listed = [value for option in options for value in option.get("enum", ()) if isinstance(value, str)]
    if matches := [value for value in listed if value.casefold() == bare.casefold()]:
        return bare if bare in matches else matches[0]
    if not bare:
        return [] if "array" in kinds else "" if "string" in kinds and "null" not in kinds else None
    if any(option.get("format") == "date" for option in options):
        return parse_date(bare, day_first=True if day_first is None and decimal_comma else day_first).isoformat()
    if "boolean" in kinds and (truth := parse_boolean(bare)) is not None:
        return truth
    if kinds & {"number", "integer"} and not ("string" in kinds and re.match(r"0\d", bare)):
        with suppress(*([ValueError] if "string" in kinds else [])):
            number = parse_number(bare, decimal_comma=decimal_comma)
            return int(number) if number == number.to_integral_value() else float(number)
    if kinds & {"array", "object"} and bare[0] in "[{":
        return _parse_json(bare)
    if "array" in kinds:
        item: Any = next((option["items"] for option in options if isinstance(option.get("items"), dict)), {})
        item = {"anyOf": list(alternatives(item, schema))}
        parts = re.split(r"[;\n]|(?<!\d),|,(?!\d)" if decimal_comma else r"[,;\n]", bare)
        return [parse_cell(part.strip(), item, decimal_comma=decimal_comma) for part in parts if part.strip()]
    if "string" in kinds or not kinds:
        return text
    raise ValueError(f"{text!r} is not {'JSON' if 'object' in kinds else 'true or false'}")


def alternatives(schema: Any, root: Mapping[str, Any], depth: int = 0) -> Iterator[Mapping[str, Any]]:
    """Yield the schema, and each schema that it refers to or offers as a choice."""
    if not isinstance(schema, Mapping) or depth > 8:
        return
    yield schema
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if found := re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", str(schema.get("$ref"))):
        inner.append(root.get(found[1], {}).get(found[2]))
    for option in inner:
        yield from alternatives(option, root, depth + 1)


def types_of(schema: Any, root: Mapping[str, Any]) -> set[str]:
    """The JSON types that any of the schema's alternatives names, or lists a value of."""
    kinds: set[str] = set()
    for option in alternatives(schema, root):
        named = option.get("type") or [json_type(value) for value in option.get("enum", ())]
        kinds.update([named] if isinstance(named, str) else named)
    return kinds


def properties_of(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    return {key: inner for option in alternatives(schema, root) for key, inner in option.get("properties", {}).items()}


def json_type(value: Any) -> str:
    names = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
    return names.get(type(value), "null")


def parse_boolean(text: str) -> bool | None:
    word = text.strip().casefold()
    return True if word in TRUE.split() else False if word in FALSE.split() else None


def parse_number(text: str, *, decimal_comma: bool) -> Decimal:
    """Read forms such as 1.234,56 €, $1,234.56, (12.50) and 12,-."""
    bare = re.sub(r"(?<=\d)[.,]$", "", text.strip())
    if re.fullmatch(r"[-+]?\d*[.,]?\d+[eE][+-]?\d{1,3}", bare):  # A spreadsheet writes a long number in this way.
        return Decimal(bare.replace(",", "."))
    amount = read_amount(bare, Conventions(decimal_comma=float(decimal_comma)))
    if not amount or (amount.start, amount.end) != (0, len(bare)) or amount.is_percent or amount.certainty < 1:
        raise ValueError(f"{text!r} is not a number")
    return amount.value


def parse_date(text: str, *, day_first: bool | None) -> datetime.date:
    readings = date_readings(text)
    if len(dates := set(readings.values())) == 1:
        return dates.pop()
    if not dates:
        raise ValueError(f"{text!r} is not a date")
    if day_first is None:
        raise ValueError(f"{text!r} could be {readings[True]} or {readings[False]}, so write one of those")
    return readings[day_first]


def date_readings(text: str) -> dict[bool | None, datetime.date]:
    """Return the dates that the text may mean. The key says whether the day is first, or is None if that is certain."""
    text = re.sub(r"[ T]0?0:00(:00)?$", "", text.strip())
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):  # This may have any year, and printed dates have only likely ones.
        with suppress(ValueError):
            return {None: datetime.date.fromisoformat(text)}
    numeric = re.search(r"^\D*(\d\d?) ?([-/. ]) ?(\d\d?) ?[-/. ] ?\d\d", text)
    readings = {}
    for day_first in (True, False) if numeric and numeric[2] != "." else (None,):
        for found in find_dates(text, Conventions(day_first=float(day_first is not False), year_first=0))[:1]:
            is_in_order = not numeric or found.date.day == int(numeric[3 if day_first is False else 1])
            if is_in_order and not re.search(r"\d", text[: found.start] + text[found.end :]):
                readings[day_first] = found.date
    return readings


def named_month(text: str) -> int | None:
    """Return the month that a word in the text names. The last one counts, because a weekday may look like a month."""
    names = (month_names().get(word) for word in reversed(re.findall(r"[^\W\d]{3,}", folded(text))))
    return next((next(iter(numbers.values())) for numbers in names if numbers), None)


def _parse_json(text: str) -> Any:
    from ..schema.validation import load_json

    try:
        return load_json(text)
    except ParseError:
        raise ValueError(f"{text[:60]!r} is not valid JSON") from None
