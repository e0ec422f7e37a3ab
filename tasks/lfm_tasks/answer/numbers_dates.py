"""Numbers and dates as a model copies them from a picture: grammars for them, and their values."""

import datetime
import re

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = "(?i:" + "|".join(_MONTHS) + r")[A-Za-z]{0,6}\.?"
_DAY, _YEAR, _SHORT_MONTH = "(0?[1-9]|[12][0-9]|3[01])", "((19|20)?[0-9]{2})", "(0?[1-9]|1[0-2])"
_ORDINAL = f"{_DAY}(st|nd|rd|th)?"
_FORMS = (
    f"(19|20)[0-9]{{2}}[-/.]{_SHORT_MONTH}[-/.]{_DAY}",
    f"({_DAY}[-/.]{_SHORT_MONTH}|{_SHORT_MONTH}[-/.]{_DAY})[-/.]{_YEAR}",
    f"{_ORDINAL}[-/ ]{_MONTH},?[-/ ]{_YEAR}",
    f"{_MONTH} {_ORDINAL},? {_YEAR}",
)
DATE = f"({'|'.join(_FORMS)})"
_UNIT_BEFORE, _UNIT_AFTER = r"([$€£¥₹] ?|[A-Z]{2,3} ?)?", r"( ?[A-Za-z%°€$][A-Za-z/]{0,11})?"
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

# What a model adds after the value is allowed and then dropped: forbidding it would bend the value itself.
DATE_ANSWER = rf"{DATE}(\.| [^\n]{{0,16}})?"
NUMBER_ANSWER = rf"{_UNIT_BEFORE}-?[0-9]{{1,15}}([.,][0-9]{{1,6}}){{0,4}}{_UNIT_AFTER}\.?"
INTEGER_ANSWER = rf"({_UNIT_BEFORE}-?[0-9]{{1,18}}(,[0-9]{{3}}){{0,4}}|(?i:{'|'.join(NUMBER_WORDS)})){_UNIT_AFTER}\.?"


def read_number(text: str) -> int | float | None:
    """Understands 1,234.50 and 1.234,50. A lone comma before three digits separates thousands."""
    if not (found := re.search(r"-?[0-9]+([.,][0-9]+)*", text)):
        return next((number for number, word in enumerate(NUMBER_WORDS) if text.lower().startswith(word)), None)
    digits = found[0]
    marks = re.findall("[.,]", digits)
    if not marks or re.fullmatch(r"-?[1-9][0-9]{0,2}((,[0-9]{3})+|(\.[0-9]{3}){2,})", digits):
        return int(re.sub("[.,]", "", digits))
    whole, _, fraction = digits.rpartition(marks[-1])
    return None if marks[-1] in whole else float(f"{re.sub('[.,]', '', whole)}.{fraction}")


def find_date(text: str) -> str | None:
    found = re.search(rf"(?<![0-9]){DATE}(?![0-9])", text)
    return found[0] if found else None


def read_dates(text: str) -> list[datetime.date]:
    """The dates that the text may mean. 03/04/2024 gives two, with the day-first one ahead."""
    written = find_date(text) or ""
    numbers = [int(digits) for digits in re.findall("[0-9]+", written)]
    named = next((number for number, name in enumerate(_MONTHS, 1) if name in written.lower()), None)
    if not numbers:
        return []
    if named:
        orders = [(numbers[1], named, numbers[0])]
    elif numbers[0] > 31:
        orders = [(numbers[0], numbers[1], numbers[2])]
    else:
        orders = [(numbers[2], numbers[1], numbers[0]), (numbers[2], numbers[0], numbers[1])]
    dates = []
    for year, month, day in dict.fromkeys(orders):
        century = 0 if year >= 100 else 2000 if year < 69 else 1900  # POSIX's rule.
        try:
            dates.append(datetime.date(century + year, month, day))
        except ValueError:
            continue
    return dates
