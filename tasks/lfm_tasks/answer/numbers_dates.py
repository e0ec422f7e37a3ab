"""Regexes for numbers and dates as a model copies them from a picture, and functions that parse them."""

import datetime
import re
from contextlib import suppress

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = "(?i:" + "|".join(_MONTHS) + r")[A-Za-z]{0,6}\.?"
_DAY, _YEAR, _MONTH_NUMBER = "(0?[1-9]|[12][0-9]|3[01])", "((19|20)?[0-9]{2})", "(0?[1-9]|1[0-2])"
_ORDINAL = f"{_DAY}(st|nd|rd|th)?"
_FORMS = (
    f"(19|20)[0-9]{{2}}[-/.]{_MONTH_NUMBER}[-/.]{_DAY}",
    f"({_DAY}[-/.]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/.]{_DAY})[-/.]{_YEAR}",
    f"{_ORDINAL}[-/ ]{_MONTH},?[-/ ]{_YEAR}",
    f"{_MONTH} {_ORDINAL},? {_YEAR}",
)
DATE = f"({'|'.join(_FORMS)})"
_UNIT_BEFORE, _UNIT_AFTER = r"([$€£¥₹] ?|[A-Z]{2,3} ?)?", r"( ?[A-Za-z%°€$][A-Za-z/]{0,11})?"
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

# The model may add text after the value, which is then dropped. Forbidding that text would distort the value.
DATE_ANSWER = rf"{DATE}(\.| [^\n]{{0,16}})?"
NUMBER_ANSWER = rf"{_UNIT_BEFORE}-?[0-9]{{1,15}}([.,][0-9]{{1,6}}){{0,4}}{_UNIT_AFTER}\.?"
INTEGER_ANSWER = rf"({_UNIT_BEFORE}-?[0-9]{{1,18}}(,[0-9]{{3}}){{0,4}}|(?i:{'|'.join(NUMBER_WORDS)})){_UNIT_AFTER}\.?"


def read_number(text: str) -> int | float | None:
    """Parse forms such as 1,234.50, 1.234,50 and "two". A single comma before three digits separates thousands."""
    if not (found := re.search(r"-?[0-9]+([.,][0-9]+)*", text)):
        return next((number for number, word in enumerate(NUMBER_WORDS) if text.lower().startswith(word)), None)
    digits = found[0]
    separators = re.findall("[.,]", digits)
    if not separators or re.fullmatch(r"-?[1-9][0-9]{0,2}((,[0-9]{3})+|(\.[0-9]{3}){2,})", digits):
        return int(re.sub("[.,]", "", digits))
    whole, _, fraction = digits.rpartition(separators[-1])
    return None if separators[-1] in whole else float(f"{re.sub('[.,]', '', whole)}.{fraction}")


def find_date(text: str) -> str | None:
    found = re.search(rf"(?<![0-9]){DATE}(?![0-9])", text)
    return found[0] if found else None


def read_dates(text: str) -> list[datetime.date]:
    """Return the dates that the text may mean. 03/04/2024 gives two, and the day-first one comes first."""
    written = find_date(text) or ""
    numbers = [int(digits) for digits in re.findall("[0-9]+", written)]
    named_month = next((number for number, name in enumerate(_MONTHS, 1) if name in written.lower()), None)
    if not numbers:
        return []
    if named_month:
        readings = [(numbers[1], named_month, numbers[0])]
    elif numbers[0] > 31:
        readings = [(numbers[0], numbers[1], numbers[2])]
    else:
        readings = [(numbers[2], numbers[1], numbers[0]), (numbers[2], numbers[0], numbers[1])]
    dates = []
    for year, month, day in dict.fromkeys(readings):
        if year < 100:
            year += 2000 if year < 69 else 1900  # POSIX reads two-digit years in this way.
        with suppress(ValueError):
            dates.append(datetime.date(year, month, day))
    return dates
