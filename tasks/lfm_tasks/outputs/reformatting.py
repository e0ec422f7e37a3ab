"""Tell a spreadsheet's own changes to a cell from a person's.

A spreadsheet saves each cell as it shows it. So 12.50 may come back as 12,5, a date in the local order, and 007 as 7.
"""

import datetime
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from .cells import date_readings, named_month, parse_boolean, parse_date, parse_number

MAX_CELL_CHARACTERS = 32_000  # Excel cuts a cell at 32,767.
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAY_ZERO = datetime.date(1899, 12, 30)
_TIME = re.compile(r"(?:^|[ T])(\d\d?):(\d\d)(?::(\d\d))?(?: ?([AP])M)?$")
_LIKE_A_DATE = re.compile(r"\d{1,4}([-/.]\d{1,4}){1,2}")
_LIKE_A_NUMBER = re.compile(r"[-+($€£]*[\d.,' ]+([eE][+-]?\d+)?[ %)€-]*")
_UNITS = re.compile(r"[^\d.,' ()+eE-]")


@dataclass
class Conventions:
    """How one file writes numbers and dates. It is learnt from what became of the cells that we wrote."""

    decimal_comma: bool = False
    _has_iso_dates: bool = False
    _has_kept_points: bool = False
    _has_dropped_points: bool = False
    # These count dates by whether their day comes first. In a certain one, a number above 12 shows which is the day.
    _certain: Counter[bool | None] = field(default_factory=Counter)
    _unchanged_if: Counter[bool | None] = field(default_factory=Counter)

    def learn(self, cell: str, written: str, day_first_then: bool | None) -> None:
        """`day_first_then` is what `reformatted_order` was when the cell was written."""
        if cell == written and ISO_DATE.fullmatch(written):
            self._has_iso_dates |= day_first_then is None
            self._unchanged_if[day_first_then] += 1
        elif ISO_DATE.fullmatch(written):
            readings = date_readings(cell)
            self._certain.update(list(readings) if len(readings) == 1 else [])
            self._unchanged_if.update(order for order, date in readings.items() if date.isoformat() == written)
        elif cell != written and re.fullmatch(r"-?\d+(\.\d+)?", written):
            self.decimal_comma |= bool(re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", cell))

    def learn_from_seconds(self, cell: str, written: str) -> None:
        """A German spreadsheet reads 1.234 as 1234. Nobody corrects the seconds, so they show whether that happened."""
        if len(written.partition(".")[2]) == 3:
            self._has_kept_points |= cell == written
            self._has_dropped_points |= cell == _without_point(written)

    @property
    def reformatted_order(self) -> bool | None:
        """Whether the day comes first, if a spreadsheet has reformatted the dates.

        It would have reformatted all of them. So among untouched dates, or alone, 03/04/2024 was typed by a person.
        """
        lead = self._unchanged_if[True] - self._unchanged_if[False]
        return lead > 0 if abs(lead) > 1 and not self._has_iso_dates else None

    @property
    def day_first(self) -> bool | None:
        if self._certain[True] != self._certain[False]:
            return self._certain[True] > self._certain[False]
        return True if self.decimal_comma else self.reformatted_order

    def is_reformatted(self, cell: str, written: str) -> bool:
        cell, written = (" ".join(unicodedata.normalize("NFC", text).split()) for text in (cell, written))
        if cell == written or (len(cell) > MAX_CELL_CHARACTERS * 0.5 and _is_cut(cell, written)):
            return True
        if written.lower() in ("true", "false"):
            return parse_boolean(cell) == parse_boolean(written)
        if len(written) <= 40 and (self._is_same_number(cell, written) or self._is_same_moment(cell, written)):
            return True
        # Saving in a local code page turns the other characters into question marks.
        return "?" in cell and re.sub(r"\?+", "?", cell) == re.sub(r"\?+", "?", _in_code_page(written))

    def _is_same_number(self, cell: str, written: str) -> bool:
        """A spreadsheet drops zeros, a plus sign and digits. If one of those was added or changed, a person did it."""
        units = _UNITS.findall(written)
        if not _LIKE_A_NUMBER.fullmatch(written) or _UNITS.findall(cell) != units or re.match(r"\+|-?0\d", cell):
            return False
        with suppress(ValueError):
            new = parse_number(cell.rstrip("%"), decimal_comma=self.decimal_comma)
            old = parse_number(written.rstrip("%"), decimal_comma=False)
            digits, exponent = len(new.normalize().as_tuple().digits), int(new.as_tuple().exponent)
            # A long number is shown in scientific form, or with ten digits.
            if "E" in cell.upper() or (digits >= 9 and int(old.as_tuple().exponent) < exponent < -2):
                return abs(new - old) < Decimal(10) ** exponent * Decimal("0.51")
            if exponent < min(0, int(old.as_tuple().exponent)) and not units:
                return False
            drops_points = self._has_dropped_points or (self.decimal_comma and not self._has_kept_points)
            is_same = abs(new - old) < Decimal(10) ** (old.adjusted() - 14) and digits <= 15  # Only 15 digits are kept.
            return new == old or is_same or (drops_points and cell == _without_point(written))
        return False

    def _is_same_moment(self, cell: str, written: str) -> bool:
        (cell, new_time), (written, old_time) = _split_time(cell), _split_time(written)
        if new_time != old_time:
            return False
        if cell == written:
            return True
        if ISO_DATE.fullmatch(written):
            with suppress(ValueError):
                if cell.isdecimal():  # Without a date format, a spreadsheet shows the days since its own first day.
                    return int(cell) == (datetime.date.fromisoformat(written) - _DAY_ZERO).days
                return parse_date(cell, day_first=self.day_first).isoformat() == written
            return False
        return _became_a_date(cell, written)


def _became_a_date(cell: str, written: str) -> bool:
    """A spreadsheet may take 12.05, 1/2 or 4 March 2024 for a date, fill in the rest, and save it in its own way."""
    old, new = _date_parts(written), _date_parts(cell)
    readings = date_readings(cell).values()
    is_date = bool(readings or (len(new) == 2 and len(cell) <= 9 and named_month(cell)))
    if not is_date or not (_LIKE_A_DATE.fullmatch(written) or (date_readings(written) and len(written) <= 18)):
        return False
    if len(old) == len(new) == 3 and (dates := set(date_readings(written).values())):
        has_century = re.search(r"\d{4}", cell) and re.search(r"\d{4}", written)
        same = (a == b or (not has_century and str(a)[2:] == str(b)[2:]) for a in dates for b in readings)
        if not any(same):
            return False
    # With the same marks between them, numbers in another order are a person's swap of day and month.
    if len(old) == len(new) and re.sub(r"\w", "", cell) == re.sub(r"\w", "", written):
        return old == new
    return Counter(old) <= Counter(new) or (len(new) == 2 and Counter(new) <= Counter(old))


def _without_point(written: str) -> str | None:
    return str(int(written.replace(".", ""))) if re.fullmatch(r"-?\d+\.\d{3}", written) else None


def _date_parts(text: str) -> list[int]:
    numbers = [int(digits[-2:]) for digits in re.findall(r"\d+", text)]
    return [*numbers, month] if len(numbers) in (1, 2) and (month := named_month(text)) else numbers


def _split_time(text: str) -> tuple[str, tuple[int, int, int]]:
    if not (found := _TIME.search(text)):
        return text, (0, 0, 0)
    hour = int(found[1]) % 12 + 12 * (found[4] == "P") if found[4] else int(found[1])
    return text[: found.start()], (hour, int(found[2]), int(found[3] or 0))


def _is_cut(cell: str, written: str) -> bool:
    return len(written.encode("utf-16-le", "replace")) > 2 * MAX_CELL_CHARACTERS and written.startswith(cell[:-1])


def _in_code_page(text: str) -> str:
    return text.encode("cp1252", "replace").decode("cp1252")
