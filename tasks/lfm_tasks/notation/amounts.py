"""Find the amounts in a row of printed text, where two spaces separate the cells of a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from .conventions import Conventions, shifted
from .currencies import Currency, find_currencies
from .dates import find_dates, find_times

__all__ = ["Amount", "Currency", "find_amounts", "find_currencies", "read_amount"]


@dataclass(frozen=True, slots=True)
class Amount:
    """`start` and `end` include the sign, the currency and a percent sign. `currency` is an ISO code, or empty."""

    start: int
    end: int
    value: Decimal
    decimals: int
    currency: str
    is_percent: bool
    certainty: float


# Amounts are looked for in a copy of the text, in which these stand for each character of what was already found.
_TAKEN, _CURRENCY = "\0", "¤"
_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\uff0d", "-")
    | dict.fromkeys("\u2007\u2009\u202f", "\xa0")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | {"\uff0c": ",", "\uff0e": ".", _CURRENCY: _TAKEN}
)
_NO_PRICE = r"(?![.,]?\d)"
_CODES = re.compile(
    rf"""(?i:\b(?:t[eé]l\w{{0,6}}|phone|fax|mobile?))[.:\ ]{{0,4}}
      [+(]{{0,2}}\d(?:[-./()\ ]{{0,2}}(?<!\ \ )\d){{6,14}}{_NO_PRICE}
    | \+\d(?:[-()\ ]{{0,2}}(?<!\ \ )\d){{7,14}}{_NO_PRICE}
    | \(\d{{2,5}}\)\ ?\d{{3,4}}[-\ ]?\d{{3,4}}{_NO_PRICE}
    | (?<![\d.,])(?<!\d[\ \xa0'])0\d{{1,4}}(?:[-/\ ]\d{{2,8}}{_NO_PRICE}){{2,5}}  # A phone number with its area code.
    | \b[A-Z]{{2}}\d\d(?:\ [A-Z\d]{{4}}){{2,7}}(?:\ \d{{1,3}}{_NO_PRICE})?  # An IBAN.
    | (?<![\d.,])\d{{4}}(?:\ \d{{4}}){{2,4}}{_NO_PRICE}  # A card number.""",
    re.VERBOSE,
)
_NUMBER = re.compile(
    rf"""(?<!\d)(?:
      (?P<split>\d+(?:[.,]\d{{3}}){{0,4}}(?:[.,]\ |\ [.,]|[€$£])\d\d)(?=$|\ \ |\ ?[¤)*-]|\ ?[A-Z]{{1,2}}\b)
    | [1-9]\d{{0,2}}(?:(?P<gap>[\ \xa0'])\d{{3}}(?!\d))+(?:[.,]\d+)?
    | \d+(?:[.,]\d+)*
    | (?<![^\s¤(:=@-])(?:\.\d+|,\d\d){_NO_PRICE}
    )(?P<dash>[.,]-{{1,2}}(?!\d))?""",
    re.VERBOSE,
)
_BEFORE = re.compile(
    r"(?P<open>\(\s?)?(?P<minus>-\s{0,2}|\+)?(?:(?P<currency>¤+)\s{0,2}(?P<inner>-\s?|\(|\+)?)?$",
)
_AFTER = re.compile(
    r"(?P<percent>\s?%)?(?P<early>-(?![\w¤.-])|\))?(?:(?P<gap>\s{0,2})(?P<currency>¤+))?"
    r"(?P<late>-(?![\w¤.-])|\s{1,2}-(?=\s*$|\s[A-Z]$)|\s{0,2}(?:CR|Cr)\b|\s?\))?"
)


def find_amounts(text: str, conventions: Conventions) -> list[Amount]:
    """Return the numbers in the text, in order, apart from those in dates, times, phone numbers and other codes."""
    if not re.search(r"\d", text):
        return []
    currencies = find_currencies(text, conventions)
    row = _with_currencies_marked(text, currencies)
    spans = [(found.start, found.end) for found in find_dates(text, conventions)]
    spans += [(found.start, found.end) for found in find_times(text)]
    for start, end in spans + [found.span() for found in _CODES.finditer(row)]:
        row = row[:start] + _TAKEN * (end - start) + row[end:]
    amounts: list[Amount] = []
    for number in _numbers(row, conventions):
        if likeness := _likeness(number, row):
            amount = _with_signs(number, row, amounts[-1].end if amounts else 0)
            amounts.append(replace(amount, currency=_code(amount, currencies), certainty=amount.certainty * likeness))
    return amounts


def read_amount(text: str, conventions: Conventions) -> Amount | None:
    """Read text that is known to hold one number, such as a cell or an answer. Words may stand around the number.

    Returns None if more digits continue it, as in 1/2 or 4.1.18. The certainty is that of the digits alone.
    """
    currencies = find_currencies(text, conventions)
    row = _with_currencies_marked(text, currencies)
    number = next(_numbers(row, replace(conventions, space_groups=1.0)), None)
    if not number or re.search(r"\d", row[: number.start]) or re.match(r"[-/:.,'eE]?\s?\d", row[number.end :]):
        return None
    amount = _with_signs(number, row, 0)
    if amount.value > 0 and row[: amount.start].endswith("(") and row[amount.end :].startswith(")"):
        amount = replace(amount, start=amount.start - 1, end=amount.end + 1, value=-amount.value)
    return replace(amount, currency=_code(amount, currencies), certainty=number.certainty)


def _code(amount: Amount, currencies: list[Currency]) -> str:
    return next((currency.code for currency in currencies if amount.start <= currency.start < amount.end), "")


def _with_currencies_marked(text: str, currencies: list[Currency]) -> str:
    row = list(text.translate(_PLAIN))
    for currency in currencies:
        if not re.fullmatch(r"\d[€$£]\d\d(?![.,]?\d).{0,2}", text[max(0, currency.start - 1) : currency.end + 4]):
            row[currency.start : currency.end] = _CURRENCY * (currency.end - currency.start)
    return "".join(row)


def _numbers(row: str, conventions: Conventions) -> Iterator[Amount]:
    """Yield the numbers without their signs."""
    place, doubt = 0, 1.0
    while found := _NUMBER.search(row, place):
        start, place = found.span()
        digits, certainty, doubt = found[0].removesuffix(found["dash"] or ""), doubt, 1.0
        if found["split"]:
            digits, certainty = re.sub("[€$£]", "," if "." in digits else ".", digits), 0.7 if " " in digits else 1.0
        elif found["gap"] == " " and (joined := _chance_of_one_number(found, conventions)) < 1:
            certainty = max(joined, 1 - joined)
            if joined < 0.5:
                digits, doubt = digits.partition(" ")[0], certainty
                place = start + len(digits)
        if reading := _value(digits, conventions, is_whole=bool(found["dash"])):
            decimals = 2 if found["dash"] else -int(reading[0].as_tuple().exponent)
            yield Amount(start, place, reading[0], decimals, "", False, certainty * reading[1])


def _chance_of_one_number(found: re.Match[str], conventions: Conventions) -> float:
    """2 100.00 may also be a quantity and a price."""
    before = found.string[max(0, found.start() - 2) : found.start()]
    if re.search(r"¤ ?$|[-(]$", before) or re.match(r"\d+ (0|\d{3} \d)", found[0]):
        return 1.0
    return shifted(conventions.space_groups, -1.0 if "." in found[0] else 1.0)


def _value(digits: str, conventions: Conventions, *, is_whole: bool) -> tuple[Decimal, float] | None:
    """Return the value and the chance that its marks were read rightly, or None if the marks make no number."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits) and not is_whole:
        is_decimal = conventions.decimal_comma if "," in digits else 1 - conventions.decimal_comma
        return Decimal(re.sub("[.,]", "." if is_decimal > 0.5 else "", digits)), max(is_decimal, 1 - is_decimal)
    is_spaced, digits = bool(re.search(r"\d[ \xa0']\d", digits)), re.sub("[ \xa0']", "", digits)
    grouped = r"[1-9]\d{0,2}(?=([.,]))(?:(?:\1\d{3})*|(?:,\d\d)*)\1\d{3}"  # India groups by two, then by three.
    if not is_spaced and (found := re.fullmatch(rf"{grouped}(?:(?!\1)[.,](\d+)|\1(\d\d))?", digits)):
        fraction = found[2] or found[3] or ""
        whole = re.sub("[.,]", "", digits[: len(digits) - len(fraction)])
        return Decimal(f"{whole}.{fraction}"), 0.7 if found[3] else 1.0  # OCR often reads 1,234.56 as 1.234.56.
    return (Decimal(digits.replace(",", ".")), 1.0) if len(re.findall("[.,]", digits)) <= 1 else None


def _likeness(number: Amount, row: str) -> float:
    """How likely the digits are to be an amount, rather than a part of a code. Cents are enough to make them one."""
    before, after = row[max(0, number.start - 3) : number.start], row[number.end : number.end + 12]
    digits, decimals = row[number.start : number.end], number.decimals
    if decimals == 2 or before.endswith(_CURRENCY):
        return 1.0 if decimals == 2 or not re.match(r"[-/]\d|[A-Za-z]+\d", after) else 0.0
    is_multiplied = re.search(r"(?<![^\W\d])[xX]$", before)
    follows_code = re.search(r"[^\W\d\u3000-\ud7af]$|[#_]$|[\w\0]/$|[\dA-Z\0]-$", before) and not is_multiplied
    if after.lstrip().startswith("%") or re.match(r"\s?¤", after):
        return 0.0 if re.search(r"\d/$", before) else 1.0
    if follows_code or re.match(r"[-/_]\d|-[A-Z]+\b|(?![xX]\d)[A-Za-z]+\d", after):
        return 0.5 if decimals and not re.search(r"\d[-/]$", before) and not re.match(r"[-/]\d", after) else 0.0
    if re.fullmatch(r"0\d+|\d{10,}", digits):
        return 0.0
    return 0.7 if re.match(r"(?![xX]\b)[A-Za-z]", after) and not decimals else 1.0


def _with_signs(number: Amount, row: str, earliest: int) -> Amount:
    """Add the signs and the currency on each side. Text before `earliest` belongs to another amount."""
    before = _BEFORE.search(row, max(earliest, number.start - 16), number.start)
    after = _AFTER.match(row, number.end)
    assert before
    assert after
    start, end, certainty = number.start, after.end("percent") if after["percent"] else number.end, number.certainty
    has_currency_before = before["currency"] and not after["percent"]
    if has_currency_before:
        start = before.start("currency")
    if after["currency"] and not after["percent"] and not has_currency_before:
        following = re.match(r"(\s{0,2})[-(]?\d", row[after.end("currency") : after.end("currency") + 4])
        if not following or len(following[1]) >= len(after["gap"]) + (after["gap"] == following[1] == "  "):
            end = after.end("currency")
    is_negative = bool(has_currency_before and "-" in (before["inner"] or ""))
    if before["minus"] and (has_currency_before or not before["currency"]):
        chance = _chance_of_minus(row[max(0, before.start("minus") - 2) : before.start("minus")], before["minus"])
        if chance > 0.5:
            start, is_negative = before.start("minus"), before["minus"] != "+"
        certainty *= max(chance, 1 - chance)
    opening = "inner" if before["inner"] == "(" else "open" if before["open"] else None
    for side in ("early", "late"):
        if not (mark := after[side]) or after.start(side) > end:
            continue
        if ")" not in mark:
            end, is_negative = max(end, after.end(side)), True
            certainty *= 0.7 if mark.endswith(" -") else 1.0
        elif opening and not after["percent"] and (end - start > len(str(number.value)) or number.decimals):
            start, end, is_negative = min(start, before.start(opening)), max(end, after.end(side)), True
    value = number.value.copy_negate() if is_negative and number.value else number.value
    return replace(number, start=start, end=end, value=value, is_percent=bool(after["percent"]), certainty=certainty)


def _chance_of_minus(before: str, dash: str) -> float:
    """A dash may also lead the eye to a price, join a range, follow a name or fill an empty cell."""
    if re.search(r"-\s?$|[\d\0]$", before):
        return 0.0
    if dash in ("-", "+"):
        return 0.6 if re.search(r"[^\W\d]$|\.\.$", before) else 1.0
    return 0.3 if re.search(r"[^\s:]\s?$", before) else 0.7
