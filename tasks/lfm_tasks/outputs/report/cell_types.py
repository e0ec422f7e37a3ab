"""Give a column's JSON values the types that a spreadsheet has, wherever that loses nothing."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from ..cells import alternatives, types_of
from ..csv_cells import cell_text

MAX_DIGITS = 15  # Excel keeps no more digits of a number.
MAX_FLOAT_DECIMALS = 6
FIRST_DAY = datetime.date(1900, 3, 1)  # Excel has no dates before 1900, and takes that year for a leap year.
TEXT = "@"
BOOLEAN = '"TRUE";"TRUE";"FALSE"'  # Without it, LibreOffice shows 1 and 0.
Content = str | bool | float | datetime.date | datetime.time | None
_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?"
_DATE, _TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
# By JSON Schema's format: the text's pattern, its type and Excel's format. Excel has no zones, so a zoned time is text.
_MOMENTS: dict[str, tuple[str, Any, str]] = {
    "date": (_DATE, datetime.date, "yyyy-mm-dd"),
    "date-time": (f"{_DATE}[T ]{_TIME}", datetime.datetime, "yyyy-mm-dd hh:mm:ss"),
    "time": (_TIME, datetime.time, "hh:mm:ss"),
}


@dataclass(frozen=True, slots=True)
class ColumnType:
    text_means: str | None = None  # "number" or a key of `_MOMENTS`. Rows hold exact amounts and dates as text.
    float_decimals: int = 0

    @classmethod
    def of(cls, values: Iterable[Any], schema: Any, root: Mapping[str, Any]) -> Self:
        """`schema` is the column's part of `root`. If it names no type, the values decide."""
        values, options, kinds = list(values), list(alternatives(schema, root)), types_of(schema, root)
        steps = [option.get("multipleOf") for option in options]
        floats = (number for number in (*values, *steps) if isinstance(number, float) and math.isfinite(number))
        decimals = max((_decimals(Decimal(repr(number)).normalize()) for number in floats), default=0)
        if not kinds:
            return cls(_meaning([value for value in values if isinstance(value, str) and value]), decimals)
        formats = (name for option in options if (name := str(option.get("format"))) in _MOMENTS)
        return cls("number" if kinds & {"number", "integer"} else next(formats, None), decimals)

    def convert(self, value: Any) -> tuple[Content, str]:
        """Return the cell's content, and its number format."""
        is_short = self.float_decimals <= MAX_FLOAT_DECIMALS
        if value is None or isinstance(value, bool):
            return value, "General" if value is None else BOOLEAN
        if isinstance(value, float) and math.isfinite(value):
            return value, _number_format(self.float_decimals) if is_short else "General"
        if isinstance(value, int) and abs(value) < 10**MAX_DIGITS:
            return value, _number_format(self.float_decimals if is_short else 0)
        if isinstance(value, str) and self.text_means == "number" and re.fullmatch(_NUMBER, value):
            if len((number := Decimal(value)).as_tuple().digits) <= MAX_DIGITS:
                return float(number), _number_format(_decimals(number))
        elif isinstance(value, str) and self.text_means in _MOMENTS:
            pattern, kind, number_format = _MOMENTS[self.text_means]
            if re.fullmatch(pattern, value) and (kind is datetime.time or value >= FIRST_DAY.isoformat()):
                with suppress(ValueError):
                    return kind.fromisoformat(value), number_format
        return (value if isinstance(value, str) else cell_text(value)) or None, TEXT


def _meaning(texts: list[str]) -> str | None:
    """Digits alone may be an identifier, so a column holds amounts only if some have a decimal point."""
    if all(re.fullmatch(_NUMBER, text) for text in texts):
        return "number" if any("." in text for text in texts) else None
    return next((name for name, (form, *_) in _MOMENTS.items() if all(re.fullmatch(form, t) for t in texts)), None)


def _decimals(number: Decimal) -> int:
    return max(0, -int(number.as_tuple().exponent))


def _number_format(decimals: int) -> str:
    """A whole number may be a year or an account, so it gets no thousands separator."""
    return f"#,##0.{'0' * min(decimals, MAX_DIGITS)}" if decimals else "0"
