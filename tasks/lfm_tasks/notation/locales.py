"""What Babel knows of locales: their names, and their words for months, weekdays and currencies."""

import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from ..errors import RequestError

if TYPE_CHECKING:
    # Import from `babel` itself. If one thread starts with `babel.core` and another with `babel`, one import fails.
    from babel import Locale

# Where these disagree about a word or a symbol, the earlier one is the default.
_LANGUAGES = "en en_GB de de_AT fr es it pt nl sv da nb fi pl cs sk sl hr hu ro ca et lv lt el tr ru uk bg id ms"
# Babel gives each currency one symbol in each language. People also print these.
_MORE_SYMBOLS = {
    "$": "USD CAD AUD NZD SGD HKD MXN ARS CLP COP TWD",
    "kr": "SEK NOK DKK ISK",
    "¥": "JPY CNY",
    "\uffe5": "JPY CNY",
    "Rs": "INR PKR LKR NPR",
    **{"S$": "SGD", "C$": "CAD", "Fr": "CHF", "SFr": "CHF", "Euro": "EUR", "Eur": "EUR", "TL": "TRY", "lei": "RON"},
    **{"円": "JPY", "元": "CNY", "원": "KRW", "฿": "THB", "₦": "NGN"},
    **{"руб": "RUB", "грн": "UAH", "лв": "BGN"},  # noqa: RUF001
}


def find_locale(name: str) -> "Locale":
    """Accept de, de-DE, de_DE and de_DE.UTF-8. Raises `RequestError` for a name that Babel does not know."""
    from babel import Locale, UnknownLocaleError

    try:
        if found := re.fullmatch(r"([A-Za-z]{2,3}(?:[-_][A-Za-z0-9]{2,8}){0,3})(\.[\w-]+)?(@\w+)?", name.strip()):
            return Locale.parse(found[1].replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        pass
    raise RequestError(f"Unknown locale {name[:40]!r}. Give a language and a country, such as de-DE or en-US.")


def folded(word: str) -> str:
    """Return the word without case and accents, which OCR and receipt printers often lose."""
    letters = unicodedata.normalize("NFKD", word.casefold().replace("\u0131", "i").replace("ł", "l"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@cache
def month_names() -> dict[str, dict[str, int]]:
    """Map each folded name of a month to its number in each language that has the name."""
    months = {"mrz": {"de": 3}, "maerz": {"de": 3}, "setiembre": {"es": 9}, "fev": {"fr": 2}, "ag": {"ca": 8}}
    months |= {"juil": {"fr": 7}, "juill": {"fr": 7}}
    for locale in _locales():
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, name in locale.months[context][width].items():
                    for word in re.findall(r"[^\W\d]{3,}", folded(name)):  # Catalan has "de març".
                        months.setdefault(word, {}).setdefault(locale.language, number)
    return months


@cache
def weekday_names() -> dict[str, int]:
    """Map each folded name of a weekday to its number, where Monday is 0."""
    weekdays: dict[str, int] = {}
    for locale in _locales():
        for width in ("wide", "abbreviated"):
            for number, name in locale.days["format"][width].items():
                if len(word := folded(name).rstrip(".")) >= 3:
                    weekdays.setdefault(word, number)
    return weekdays


@cache
def currency_countries() -> dict[str, list[str]]:
    """Map the ISO code of each currency that has been money since 2020 to its countries."""
    from babel import core

    countries: dict[str, list[str]] = {}
    for country, currencies in core.get_global("territory_currencies").items():
        for code, _, end, is_tender in currencies:
            if is_tender and (end is None or end[0] >= 2020):
                countries.setdefault(code, []).append(country)
    return countries


@cache
def currency_symbols() -> dict[str, list[str]]:
    """Map each symbol, without a final dot, to the codes that it may mean. The likeliest comes first."""
    symbols = {symbol: codes.split() for symbol, codes in _MORE_SYMBOLS.items()}
    for locale in _locales():
        for code, name in locale.currency_symbols.items():
            symbol = name.rstrip(".")
            is_sign = not re.search(r"\w{3}|\s", symbol) and not symbol.isalpha()
            is_native = len(symbol) > 1 and symbol != code and country_of(locale) in currency_countries().get(code, ())
            if code in currency_countries() and (is_sign or is_native) and code not in symbols.get(symbol, ()):
                symbols.setdefault(symbol, []).append(code)
    return symbols


def country_of(locale: "Locale") -> str:
    """Return the locale's country, or the likeliest one for its language."""
    from babel import core

    return locale.territory or str(core.get_global("likely_subtags").get(locale.language, "")).rpartition("_")[2]


def _locales() -> list["Locale"]:
    return [find_locale(name) for name in _LANGUAGES.split()]
