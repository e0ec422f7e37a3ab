"""Read a cell of a table as a person types it: a number, a date, yes or no, a list or text."""

import datetime
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

from ..errors import ParseError

# Spreadsheets save true and false in the language of their user.
TRUE = "true 1 yes y x ja wahr oui vrai sí si verdadero vero sim verdadeiro waar sant sand sann tosi prawda истина"
FALSE = "false 0 no n nein falsch non faux falso não nee onwaar nej falskt falsk usann epätosi fałsz ложь"
MONTH_LANGUAGES = ("en", "de", "de_AT", "fr", "es", "it", "pt", "nl", "sv", "da", "nb", "pl", "ru")
_CURRENCY = re.compile(r"\b[A-Z]{3}\b|(?<![a-zA-Z])(RM|R\$|kr\.?|zł|Kč|Fr\.?)|[$€£¥₹₩₽₺]")
_GROUP_MARKS = re.compile(r"(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(?!\d))")
_NUMBER = re.compile(r"\d*\.?\d+([eE][+-]?\d{1,3})?")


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
    digits = _GROUP_MARKS.sub("", _CURRENCY.sub("", text)).replace("\u2212", "-").strip()
    digits = re.sub(r"(?<=\d)[.,]-*$", "", digits)
    signed = re.fullmatch(r"-(.*)|(.*)-|\((.*)\)", digits)
    digits = (signed[signed.lastindex or 0] if signed else digits.removeprefix("+")).strip()
    marks = re.findall("[.,]", digits)
    usual_group = "." if decimal_comma else ","
    for group, point in (".,", ",."):
        # One mark before three digits could be either kind, so the file's convention decides.
        is_grouped = re.fullmatch(rf"[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}([{point}]\d+)?", digits)
        if is_grouped and (len(marks) > 1 or group == usual_group):
            digits = digits.replace(group, "")
            break
    if not _NUMBER.fullmatch(digits := digits.replace(",", ".")):
        raise ValueError(f"{text!r} is not a number")
    return -Decimal(digits) if signed else Decimal(digits)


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
    numbers, month = [int(digits) for digits in re.findall(r"\d{1,4}", text)], named_month(text)
    orders: dict[bool | None, tuple[int, int, int]] = {}
    if month and len(numbers) == 2:
        orders = {None: (max(numbers), month, min(numbers)) if max(numbers) > 31 else (numbers[1], month, numbers[0])}
    elif re.fullmatch(r"\d{4}([-/.] ?\d\d?){2}\.?|\d{4}年\d\d?月\d\d?日", text):
        orders = {None: (numbers[0], numbers[1], numbers[2])}
    elif re.fullmatch(r"(\d\d?\. ?){2}(\d\d){1,2}", text):
        orders = {None: (numbers[2], numbers[1], numbers[0])}
    elif re.fullmatch(r"(\d\d?[-/]){2}(\d\d){1,2}", text):
        orders = {True: (numbers[2], numbers[1], numbers[0]), False: (numbers[2], numbers[0], numbers[1])}
    readings = {}
    for day_first, (year, month_number, day) in orders.items():
        with suppress(ValueError):  # POSIX reads two-digit years in this way.
            readings[day_first] = datetime.date(year + (year < 100) * (2000 if year < 69 else 1900), month_number, day)
    return readings


def named_month(text: str) -> int | None:
    """Return the month that a word in the text names. The last one counts, because a weekday may look like a month."""
    words = re.findall(r"[^\W\d]{3,}", text.casefold())
    return next((_months()[word] for word in reversed(words) if word in _months()), None)


@cache
def _months() -> dict[str, int]:
    from babel.dates import get_month_names

    months = {"mrz": 3, "sept": 9}  # Excel's German, and British English.
    for language in MONTH_LANGUAGES:
        for names in (get_month_names("wide", locale=language), get_month_names("abbreviated", locale=language)):
            months = {name.casefold().strip("."): number for number, name in names.items()} | months
    return months


def _parse_json(text: str) -> Any:
    from ..schema.validation import load_json

    try:
        return load_json(text)
    except ParseError:
        raise ValueError(f"{text[:60]!r} is not valid JSON") from None
