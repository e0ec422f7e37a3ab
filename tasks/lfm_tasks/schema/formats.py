"""The string formats that are enforced. Any other `format` is only an annotation, as the JSON Schema standard says."""

import datetime
import ipaddress
import re
from collections.abc import Callable

# Other names that people use for these formats.
ALIASES = {"url": "uri", "iri": "uri", "idn-email": "email", "idn-hostname": "hostname", "guid": "uuid"}

# RFC 3339 demands a zone. Here it is optional, as in ISO 8601, because a model would have to invent one.
TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?([zZ]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])?"
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"


def _matches(pattern: str) -> Callable[[str], object]:
    return lambda text: re.fullmatch(pattern, text, re.ASCII)


def _date(text: str) -> object:
    return re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII) and datetime.date.fromisoformat(text)


CHECKS: dict[str, Callable[[str], object]] = {
    "date": _date,
    "time": _matches(TIME),
    "date-time": lambda text: _date(text[:10]) and re.fullmatch(f"[tT]{TIME}", text[10:], re.ASCII),
    "duration": _matches(r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?)"),
    "email": _matches(r"[^@\s]+@[^@\s]+"),
    "hostname": _matches(rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*"),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": _matches(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
    "uri": _matches(r"[A-Za-z][A-Za-z0-9+.-]*:\S*"),
}


def known_format(name: object) -> str | None:
    name = ALIASES.get(str(name), str(name))
    return name if name in CHECKS else None


def fits_format(text: str, name: object) -> bool:
    known = known_format(name)
    try:
        return known is None or bool(CHECKS[known](text))
    except ValueError:
        return False
