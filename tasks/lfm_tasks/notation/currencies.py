"""Find the currency symbols and codes in printed text."""

import re
from dataclasses import dataclass
from functools import cache

from .conventions import Conventions
from .locales import currency_countries, currency_symbols

# These codes are also words, names or common abbreviations.
_WORDS = "ALL AMD ANG BAM BOB BSD COP CRC CUP CVE DOP ERN GEL KGS MAD MOP NAD PEN PHP RON RUB SOS SRD SSP STN TOP TRY"


@dataclass(frozen=True, slots=True)
class Currency:
    start: int
    end: int
    code: str  # From ISO 4217.


def find_currencies(text: str, conventions: Conventions | None = None) -> list[Currency]:
    """A symbol of several currencies, such as $, means that of the `conventions` if it can, or else the commonest."""
    currencies = []
    for found in _pattern().finditer(text):
        name, (start, end) = found[0].rstrip("."), found.span()
        codes = [name] if name in currency_countries() else _symbols().get(name)
        if not codes:
            continue
        if name.lower() == "fr" and re.match(r"\s*\d\d?\.\d\d?\.(?!-)", text[end : end + 10]):  # Friday, in German.
            continue
        if name in _WORDS.split() or (name.isalpha() and name not in codes):
            before, after = text[max(0, start - 4) : start], text[end : end + 4]
            gap = r"\s?" if name in codes else r"\s{0,2}"
            is_beside = re.search(rf"(\d|[.,][-\u2013]){gap}$", before) or re.match(rf":?{gap}[-\u2212(]?\.?\d", after)
            if not is_beside and not (before.endswith("(") and after.startswith(")") and name not in codes):
                continue
        code = conventions.currency if conventions and conventions.currency in codes else codes[0]
        currencies.append(Currency(start, end, code))
    return currencies


@cache
def _symbols() -> dict[str, list[str]]:
    """Receipts print in capitals, and sentences start with one."""
    symbols = currency_symbols()
    return {form: codes for name, codes in symbols.items() for form in (name.upper(), name.capitalize())} | symbols


@cache
def _pattern() -> re.Pattern[str]:
    names = sorted(_symbols(), key=len, reverse=True)
    letter = r"[^\W\d_\u3000-\ud7af]"  # Chinese, Japanese and Korean have no spaces around a word.
    words = "|".join(re.escape(name) for name in names if re.fullmatch(f"{letter}+", name))
    prefixed = "|".join(re.escape(name) for name in names if len(name) > 1 and not name.isalpha())
    signs = "".join(re.escape(name) for name in names if len(name) == 1)
    # OCR joins a label to the currency after it, as in TOTALRM4.00, so a price makes up for the missing gap.
    glued = r"(?:RM|EUR|USD|GBP|CHF)(?=\ ?\d+[.,]\d\d)(?<![OAE]RM)"
    return re.compile(
        rf"(?<!{letter})(?:(?:{words})(?!{letter}|\$)\.?|{prefixed}|[A-Z]{{3}}(?!{letter}))|{glued}|[{signs}]"
    )
