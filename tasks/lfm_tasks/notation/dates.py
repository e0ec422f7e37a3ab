"""Find the dates and times in printed text."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from .conventions import Conventions, full_year
from .locales import folded, month_names


@dataclass(frozen=True, slots=True)
class PrintedDate:
    """`start` and `end` cover the date alone. Without a time right after it, `time_end` equals `end`."""

    start: int
    end: int
    date: datetime.date
    certainty: float
    time: datetime.time | None
    time_end: int


@dataclass(frozen=True, slots=True)
class PrintedTime:
    """The time has a `tzinfo` only if a zone is printed."""

    start: int
    end: int
    time: datetime.time


# These are hours from UTC. Names that mean several zones, such as CST and IST, are left out.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3}
_ZONES |= {"JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_HALF = r"\s?(?:[AaPp]\.\s?[Mm]\b\.?|[AaPp][Mm](?![A-Za-z]))"
_TIME = re.compile(
    rf"""(?:(?P<half_before>午前|午後|上午|下午|오전|오후)\ ?)?(?P<hour>[012]?\d)
    (?: (?: :\ ?(?=\d\d(?![.,]\d\d\b)) | \ ?h\ ?(?=\d\d(?![.,]\d))
          | [時时点시]\ ? | \.(?=\d\d(?:{_HALF}|\ Uhr)) )
        (?P<minute>[0-5]\d)[分분]?
        (?: :(?P<second>[0-5]\d)(?:\.(?P<fraction>\d{{1,6}}))? | (?P<seconds>[0-5]\d)[秒초] )?
      | (?={_HALF}|\ Uhr) )
    (?!:\d)(?:(?!\d)|(?=\d\d[-/.]\d\d[-/.]\d\d))(?P<half>{_HALF})?
    (?:\ ?(?P<zone>{"|".join(_ZONES)})(?![A-Za-z]))?
    # In 10:00-12:00 the dash joins two times, so a minus needs seconds or a zone's name before it.
    (?:\ ?(?P<sign>\+|(?<=[TC])[-\u2212]|(?<=:\d\d:\d\d)-|(?<=:\d\d:\d\d\ )-(?=\d{{4}})|(?<=\d{{3}})-)
        (?P<offset>(?:0\d|1[0-4]):?(?:00|30|45)|(?<=[TC].)\d\d?(?::[034][05])?)(?![:.,]?\d))?""",
    re.VERBOSE,
)
_TIME_START = re.compile(r"[午上下오]|(?<![\d+])(?<!\d[:.,])\d|(?<=[-/.]\d\d)\d(?=\d:)|(?<=[-/.](?:19|20)\d\d)\d")
_TIME_WORDS = "T|at|um|à|a las|às|alle|om|kl|time|and"
_BEFORE_TIME = re.compile(rf"[\s,@|/\u2013-]{{0,4}}(?:\(\w{{1,3}}\)\s?)?(?:(?i:{_TIME_WORDS})[.:]?\s{{0,2}})?")

_CLOCK = r"[-,/]?(?:[01]?\d|2[0-3]):[0-5]\d"
_START = r"(?:(?<!\d)|(?<=\d:\d\d))"
_END = rf"(?:(?={_CLOCK})|(?![.,:]?\d|%))"
_LONG_YEAR = r"(?:1\d|2[01])\d\d"
_YEAR = rf"(?P<year>{_LONG_YEAR}|['\u2019]?\d\d){_END}"
_DAY = r"(?P<day>[0-3]?\d)(?i:st|nd|rd|th|er|ste|º|°|\.º|e)?"
_MONTH = r"(?P<name>[^\W\d_]{2,13})"
_GAP = r"[.,]?\s{0,2}[-/]?\s?"
_MARK = r"\ ?[-/.\u2013]\ ?"
_FORMS = [
    re.compile(form)
    for form in (
        rf"{_START}(?P<year>{_LONG_YEAR})(?P<mark>{_MARK})(?P<month>\d\d?){_MARK}(?P<day>\d\d?){_END}",
        rf"{_START}(?P<first>\d\d?)(?P<mark>{_MARK})(?P<second>\d\d?)(?:(?P=mark)|{_MARK}(?=\d{{4}})){_YEAR}",
        rf"(?<!\d\ ){_START}(?P<first>\d\d)(?P<mark>\ )(?P<second>\d\d)\ (?=\d{{4}}){_YEAR}(?!\ \d+(?![\d:]))",
        r"(?<![\d.])(?P<year>\d\d)\. (?P<month>\d\d?)\. (?P<day>\d)(?=\.(?!\d))",  # Korea's short form.
        r"(?<!\d)(?P<year>\d{4})\s?[年년]\s?(?P<month>\d\d?)\s?[月월]\s?(?P<day>\d\d?)\s?[日일号]",
        rf"(?<!\d[.,]){_START}{_DAY}{_GAP}(?i:(?:de|of)\s|d['\u2019])?{_MONTH}{_GAP}(?i:del?\s)?{_YEAR}",
        rf"(?<![^\W\d_]){_MONTH}{_GAP}{_DAY}(?![\d]|\.\d\d(?!\d)){_GAP}{_YEAR}",
        rf"(?<!\d)(?P<year>{_LONG_YEAR}){_GAP}(?:m\.\s)?{_MONTH}{_GAP}{_DAY}{_END}",
        rf"(?<!\d)(?P<year>{_LONG_YEAR})\.\sgada\s{_DAY}{_GAP}{_MONTH}",
    )
]


def find_dates(text: str, conventions: Conventions) -> list[PrintedDate]:
    """Return the whole dates in the text, in order. Each has its likeliest reading."""
    matches = [found for form in _FORMS for found in _overlapping(form, text) if _readings(found, conventions)]
    # Where two readings share characters, as in "10 March 3 2024", the better has a full year, or is in one cell.
    kept: dict[int, re.Match[str]] = {}
    for found in sorted(matches, key=lambda found: (len(found["year"]) < 4, "  " in found[0], found.start())):
        if not any(place in kept for place in range(*found.span())):
            kept |= dict.fromkeys(range(*found.span()), found)
    dates = []
    for found in sorted(set(kept.values()), key=re.Match.start):
        if _is_in_identifier(found) and found.start() - 2 not in kept and found.end() + 1 not in kept:
            continue
        readings = _readings(found, conventions)
        date = max(readings, key=readings.__getitem__)
        certainty = readings[date] / sum(readings.values()) * _likeness(found)
        gap = _BEFORE_TIME.match(text, found.end())
        clock = _time_at(text, gap.end()) if gap else None
        time, time_end = (clock.time, clock.end) if clock else (None, found.end())
        dates.append(PrintedDate(found.start(), found.end(), date, certainty, time, time_end))
    return dates


def find_times(text: str) -> list[PrintedTime]:
    times: list[PrintedTime] = []
    for start in _TIME_START.finditer(text):
        if (not times or start.start() >= times[-1].end) and (time := _time_at(text, start.start())):
            times.append(time)
    return times


def as_format(date: datetime.date | None, time: datetime.time | None, format: str) -> str | None:
    """Return the text for a field of format `date`, `time` or `date-time`, or None if a part that it needs is missing.

    No zone is added. A date without a time is the start of its day, as it is in Python.
    """
    if format == "time":
        return time.isoformat() if time else None
    if date is None:
        return None
    return (date if format == "date" else datetime.datetime.combine(date, time or datetime.time())).isoformat()


def _overlapping(form: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """A match may turn out to be no date, and must not hide one that starts inside it."""
    start = 0
    while found := form.search(text, start):
        yield found
        start = found.start() + 1


def _readings(found: re.Match[str], conventions: Conventions) -> dict[datetime.date, float]:
    """Return each date that the match may mean, with a weight."""
    parts, year = found.groupdict(), int(found["year"].lstrip("'\u2019"))
    if "name" in parts:
        months = _months_named(found["name"])
        numbers = [months[conventions.language]] if conventions.language in months else list(months.values())
        orders = [(year, month, int(found["day"]), 1 / rank**2) for rank, month in enumerate(numbers, 1)]
    elif "month" in parts:
        orders = [(year, int(found["month"]), int(found["day"]), 1.0)]
    else:
        first, second = int(found["first"]), int(found["second"])
        year_first = conventions.year_first if len(found["first"]) == len(found["year"]) == 2 else 0
        # A date that is valid in only one order is read in that order, whatever was stated.
        orders = [
            (year, second, first, max(conventions.day_first * (1 - year_first), 1e-9)),
            (year, first, second, max((1 - conventions.day_first) * (1 - year_first), 1e-9)),
            *([(first, second, year, year_first)] if year_first > (0.5 if first > 31 else 0) else []),
        ]
    readings: dict[datetime.date, float] = {}
    for year, month, day, weight in orders:
        with suppress(ValueError):
            date = datetime.date(full_year(year), month, day)
            readings[date] = readings.get(date, 0) + weight
    return readings


def _months_named(word: str) -> dict[str, int]:
    """Return the month's number in each language. A letter with an accent is often misread, so it may be any letter."""
    if (months := month_names().get(folded(word))) or sum(not letter.isascii() for letter in word) != 1:
        return months or {}
    similar = re.compile(re.sub("[^a-z]", ".", word.lower()))
    found = [months for name, months in month_names().items() if len(word) > 3 and similar.fullmatch(name)]
    return found[0] if len({number for months in found for number in months.values()}) == 1 else {}


def _is_in_identifier(found: re.Match[str]) -> bool:
    """Whether the match continues a longer code, such as INV-2024-03-15 or 01.02.03.04.05."""
    if not (mark := found.groupdict().get("mark", "").strip()):
        return False
    before, after = found.string[max(0, found.start() - 2) : found.start()], found.string[found.end() : found.end() + 7]
    joined_before = re.fullmatch(r"\d[-/.]", before) or (mark != "." and re.fullmatch(rf"[A-Z]{mark}", before))
    return bool(joined_before or (re.match(rf"[-/]\d|{mark}[A-Z]+\d", after) and not re.match(_CLOCK, after)))


def _likeness(found: re.Match[str]) -> float:
    """How likely the form is to be a date at all. 1.2.24 may be a version, and "2 set 12" a line of a bill."""
    is_loose = re.fullmatch(r"\d\.\d\.\d\d|\d+ \d+ \d+|\d+ +[^\W\d]{3} +\d\d|[^\W\d]{3} +\d+ +\d\d", found[0])
    is_misspelt = "name" in found.groupdict() and folded(found["name"]) not in month_names()
    return 0.7 if is_loose or is_misspelt or 1000 <= int(found["year"].lstrip("'\u2019")) < 1900 else 1.0


def _time_at(text: str, start: int) -> PrintedTime | None:
    if not (found := _TIME.match(text, start)):
        return None
    hour = int(found["hour"])
    if (half := (found["half"] or found["half_before"] or "").strip().lower()) and hour <= 12:
        hour = hour % 12 + 12 * (half[0] == "p" or half in ("午後", "下午", "오후"))
    if hour > 23:
        return None
    offset = datetime.timedelta(hours=_ZONES[found["zone"]]) if found["zone"] else None
    if digits := (found["offset"] or "").replace(":", ""):
        hours, minutes = (digits, "0") if len(digits) <= 2 else (digits[:-2], digits[-2:])
        offset = datetime.timedelta(hours=int(hours), minutes=int(minutes)) * (1 if found["sign"] == "+" else -1)
    if offset is not None and abs(offset) > datetime.timedelta(hours=14):
        return None
    minute, second = int(found["minute"] or 0), int(found["second"] or found["seconds"] or 0)
    zone = None if offset is None else datetime.timezone(offset)
    time = datetime.time(hour, minute, second, int((found["fraction"] or "").ljust(6, "0")), zone)
    return PrintedTime(start, found.end(), time)
