"""Work out how a document writes its dates and amounts, from what the user states and from its own text."""

import datetime
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from .locales import country_of, currency_countries, find_locale, folded, weekday_names


@dataclass(frozen=True, slots=True)
class Conventions:
    """The numbers are probabilities. They decide only the forms that can be read in two ways."""

    day_first: float = 0.55  # 03/04/2024 is in April.
    decimal_comma: float = 0.2  # 1,234 is a little over one, and 1.234 is over a thousand.
    year_first: float = 0.02  # 24/03/15 is in 2024.
    space_groups: float = 0.5  # 2 100 is one number.
    language: str = ""
    currency: str = ""  # An ISO code. It decides what a symbol such as $ or kr means.


_STATES = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]"
)
_EUROPEAN_WORDS = (
    "mwst|ust|summe|gesamt|rechnung|betrag|datum|tva|ttc|facture|montant|iva|factura|fecha|importe|totale|fattura"
    "|fatura|btw|totaal|factuur|moms|mva|alv|faktura|razem|suma|celkem|dph|kdv|toplam|ндс|итого"
)
# Each sign adds its weights, once, to the log-odds of the conventions that it names.
_SIGNS: dict[str, dict[str, float]] = {
    rf"\b(?:{_STATES})[.,]? ?\d{{5}}(?:-\d{{4}})?(?![\w.,-])": {"day_first": -2.5, "decimal_comma": -1},
    r"\b[2-9]\d\d(?:\) ?|[-.] ?)[2-9]\d\d[-.]\d{4}\b": {"day_first": -2},  # A North American phone number.
    r"\$(?<![A-Z]\$)|\bUSD\b": {"day_first": -1.2},
    rf"(?m:[A-Za-z], ?(?:{_STATES})$)|(?i:\b(?:server|guests?|gratuity)\b)": {"day_first": -0.8},
    r"(?i:\bsales tax\b)": {"day_first": -1.2},
    r"\b(?:SEK|HUF)\b|(?i:\b(?:att betala|kvitto)\b)": {"year_first": 4.5},
    r"\b(?:VAT|GST|ABN|IBAN|(?i:ltd|bhd|pty|pvt))\b": {"day_first": 1.5},
    r"\+(?:[2-79]\d)[ (-]?\d|\b[A-Z]{1,2}\d\d? \d[A-Z]{2}\b": {"day_first": 2},  # A dialling code, a British postcode.
    r"[€£₹₽₺]|\b(?:EUR|GBP|CHF|INR|AUD|NZD|SGD|MYR|ZAR|BRL|PLN|CZK|RM|Rs|Rp)(?![A-Za-z])": {"day_first": 2.5},
    r"€|₫|R\$|\b(?:EUR|BRL|IDR|VND|CLP|COP|ARS|Rp)(?![A-Za-z])": {"decimal_comma": 1.6},
    rf"(?i:\b(?:{_EUROPEAN_WORDS})\b)": {"day_first": 3, "decimal_comma": 1.5},
    r"\b(?:TVA|TTC|SEK|NOK|PLN|CZK|HUF|kr|zł|Kč|Ft)\b|₽": {"space_groups": 1.5, "decimal_comma": 1},
    r"(?<![\d.,])\d\d?\. ?\d\d?\. ?(?:\d\d){1,2}(?![\d.,])": {"day_first": 2.5},
    r"(?<![\d.,] )(?<![\d.,])[1-9]\d{0,2} 0\d\d[.,]\d\d(?!\d)|\d[\xa0\u202f]\d{3}": {"space_groups": 3},
    r"\d[.,'\u2019]\d{3}[.,]\d\d(?!\d)|(?<![\d.,])[1-9]\d{3}[.,]\d\d(?![\d.,])": {"space_groups": -3},
}
_EAST_ASIAN = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
MIN_EAST_ASIAN = 10  # Different characters. OCR also reads a few in logos and in rows of stars.
_NUMERIC_DATE = re.compile(r"(?<![\d/.-])(\d\d?)([-/.])(\d\d?)\2((?:19|20)\d\d|\d\d(?!\d))(?![-/.]\d)")
_DECIMALS = re.compile(r"(?<![\d.,])\d+(?:[.,']\d{3})*([.,])\d\d(?![.,]?\d)")
_GROUPS = re.compile(r"(?<![\d.,])[1-9](?:\d{0,2}([.,])\d{3}\1\d{3}|\d{1,2}([.,])[05]00(?! ?[a-zA-Z]))(?![.,]?\d)")

_ORDERS = {
    "day": r"days?[- ](?:comes? |is )?(?:first|before (?:the )?month)|day\W{1,3}month|dmy"
    r"|(?:dd?|tt|jj)[-/. ]?mm?[-/. ]",
    "month": r"months?[- ](?:comes? |is )?(?:first|before (?:the )?day)|month\W{1,3}day|mdy|mm?[-/. ]?dd?[-/. ]"
    r"|(?:(?-i:US|U\.S\.)|american)[- ](?:style )?(?:date|format|receipt|invoice|bill\b|document)",
    "year": r"years?[- ](?:comes? |is )?first|yy[-/.]mm[-/.]dd",
    # This is how users ask for the answer to be written. It says nothing about the document.
    "output": r"y{4}[-/.]?mm[-/.]?dd|year\W{1,3}month\W{1,3}day",
}
_ORDER = re.compile("|".join(rf"\b(?P<{name}>{form})" for name, form in _ORDERS.items()), re.IGNORECASE)
_MARK = re.compile(r"decimal (comma|point)|(comma|point|dot|period)s? (?:as|is|for) (?:the |a )?decimal", re.IGNORECASE)
_DENIAL = re.compile(r"(?:\bnot|n't|\bnever|\bno|rather than|instead of)(?: \w+){0,3}\W{1,2}$", re.IGNORECASE)


def conventions_for(text: str, *, locale: str | None = None, instructions: str = "") -> Conventions:
    """`instructions` are the user's own words. What they state wins over `locale`, which wins over the `text`."""
    conventions = _of_locale(locale) if locale else _inferred(text)
    orders = [
        ({"day": "month", "month": "day"}.get(found.lastgroup or "") if _is_denied(found) else found.lastgroup)
        for found in _ORDER.finditer(instructions + " ")
    ]
    if order := next((order for order in orders if order in ("day", "month", "year")), None):
        day_first = conventions.day_first if order == "year" else float(order == "day")
        conventions = replace(conventions, day_first=day_first, year_first=float(order == "year"))
    if found := _MARK.search(instructions):
        conventions = replace(conventions, decimal_comma=float(("comma" in found[0].lower()) != _is_denied(found)))
    return conventions


def in_words(locale: str) -> str:
    """Return a sentence that tells a model how the locale writes dates and numbers."""
    conventions = _of_locale(locale)
    first = "year" if conventions.year_first > 0.5 else "day" if conventions.day_first > 0.5 else "month"
    mark = "comma" if conventions.decimal_comma else "point"
    return f"The document's locale is {locale}: it prints dates with the {first} first, and a decimal {mark}."


def shifted(probability: float, log_odds: float) -> float:
    """Return the probability after evidence of this weight."""
    weighted = probability * math.exp(max(-6, min(6, log_odds)))
    return weighted / (weighted + 1 - probability)


def full_year(year: int) -> int:
    return year + (year < 100) * (2000 if year < 69 else 1900)  # POSIX reads two-digit years in this way.


def _is_denied(found: re.Match[str]) -> bool:
    return bool(_DENIAL.search(found.string[max(0, found.start() - 40) : found.start()]))


def _of_locale(name: str) -> Conventions:
    from babel import numbers

    locale = find_locale(name)
    order = "".join(dict.fromkeys(re.findall("[yMd]", locale.date_formats["short"].pattern)))
    has_decimal_comma = numbers.get_decimal_symbol(locale) == ","
    return Conventions(
        # Where the year comes first, a date with the year last is foreign, and the locale says little about it.
        day_first=(0.9 if has_decimal_comma else 0.55) if order[0] == "y" else float(order[0] == "d"),
        decimal_comma=float(has_decimal_comma),
        year_first=0.9 if order[0] == "y" else 0.0,
        space_groups=0.95 if numbers.get_group_symbol(locale).isspace() else 0.1,
        language=locale.language,
        currency=next(iter(numbers.get_territory_currencies(country_of(locale))), ""),
    )


def _inferred(text: str) -> Conventions:
    odds = dict.fromkeys(("day_first", "decimal_comma", "year_first", "space_groups"), 0.0)
    for pattern, weights in _SIGNS.items():
        if re.search(pattern, text):
            for name, weight in weights.items():
                odds[name] += weight
    if len(set(_EAST_ASIAN.findall(text))) >= MIN_EAST_ASIAN:
        odds["year_first"] += 4.5
    marks = Counter(_DECIMALS.findall(text))
    groups = Counter(first or second for first, second in _GROUPS.findall(text))
    commas = _lead(2 * marks[","] + groups["."], 2 * marks["."] + groups[","])
    odds["decimal_comma"] += 8 * commas
    odds["day_first"] += 3 * max(commas, 0)
    orders = Counter(map(_is_day_first, _NUMERIC_DATE.finditer(text)))
    odds["day_first"] += 20 * _lead(orders[True], orders[False])
    codes = Counter(code for code in re.findall(r"\b[A-Z]{3}\b", text) if code in currency_countries())
    day_first, decimal_comma, year_first, space_groups = (
        shifted(getattr(Conventions(), name), weight) for name, weight in odds.items()
    )
    return Conventions(
        day_first, decimal_comma, year_first, space_groups, currency=max(codes, key=codes.__getitem__, default="")
    )


def _lead(votes_for: int, votes_against: int) -> float:
    """Return a number between -1 and 1, which is nearer 0 if the votes are few or divided."""
    return (votes_for - votes_against) / (votes_for + votes_against + 1)


def _is_day_first(found: re.Match[str]) -> bool | None:
    """Return the order of a date that is valid in only one order, or fits the weekday beside it in only one."""
    first, second, year = int(found[1]), int(found[3]), full_year(int(found[4]))
    dates = {}
    for day_first, (month, day) in {True: (second, first), False: (first, second)}.items():
        with suppress(ValueError):
            dates[day_first] = datetime.date(year, month, day)
    if len(dates) == 2:
        before, after = (
            found.string[max(0, found.start() - 16) : found.start()],
            found.string[found.end() : found.end() + 16],
        )
        words = re.findall(r"([^\W\d]+)[., ]*$", before) + re.findall(r"^[, (]*([^\W\d]+)", after)
        weekdays = {weekday_names().get(folded(word)) for word in words}
        dates = {day_first: date for day_first, date in dates.items() if date.weekday() in weekdays}
    return next(iter(dates)) if len(dates) == 1 else None
