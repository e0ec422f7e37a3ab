"""Short strings that fit a format or a pattern. They are the filler for an answer that is closed early."""

import re
from functools import lru_cache
from importlib import import_module
from typing import Any

FORMAT_SAMPLES = {
    "date": "2000-01-01", "time": "00:00:00Z", "date-time": "2000-01-01T00:00:00Z", "duration": "P0D",
    "email": "a@a.a", "hostname": "a", "ipv4": "0.0.0.0", "ipv6": "::", "uri": "a:a",
    "uuid": "00000000-0000-0000-0000-000000000000",
}  # fmt: skip
_PLAIN = "0aA_-. bZ1!"  # The characters to try for a character class.
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w", "NOT_DIGIT": r"\D", "NOT_SPACE": r"\S", "NOT_WORD": r"\W"}


@lru_cache(maxsize=1024)
def pattern_sample(pattern: str) -> str:
    """A string that probably matches, or an empty one. The caller must check it against the grammar."""
    try:
        return _sample(import_module("re._parser").parse(pattern))[:10_000]
    except Exception:  # Python's parser is private, and does not know every pattern that llguidance does.
        return ""


def _sample(nodes: Any) -> str:
    return "".join(_node(kind.name, argument) for kind, argument in nodes)


def _node(kind: str, argument: Any) -> str:
    if kind == "LITERAL":
        return chr(argument)
    if kind in ("ANY", "NOT_LITERAL"):
        return "b" if argument == ord("a") else "a"
    if kind == "IN":
        (first, item), *rest = [(code.name, value) for code, value in argument]
        if first == "NEGATE":
            return next(c for c in _PLAIN if not any(_class_contains(kind, item, c) for kind, item in rest))
        if first == "CATEGORY":
            return next(c for c in _PLAIN if _class_contains(first, item, c))
        return chr(item[0] if first == "RANGE" else item)
    if kind == "BRANCH":
        return min(map(_sample, argument[1]), key=len)
    if kind == "SUBPATTERN":
        return _sample(argument[3])
    return _sample(argument[2]) * min(int(argument[0]), 10_000) if kind.endswith("REPEAT") else ""


def _class_contains(kind: str, item: Any, character: str) -> bool:
    if kind == "CATEGORY":
        return re.match(_CATEGORIES[item.name.removeprefix("CATEGORY_")], character) is not None
    return bool(item[0] <= ord(character) <= item[1] if kind == "RANGE" else item == ord(character))
