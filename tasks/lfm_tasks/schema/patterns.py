"""A schema's regular expressions, which may be written for Python, for pydantic or for JavaScript."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module

from ..errors import UnsupportedGrammar

_ANY_TEXT = r"(?:[\s\S]*)"
_POSIX_CLASS = re.compile(r"\[:\^?[a-z]{4,6}:\]")  # Python would read [[:alpha:]] as a set of six characters.
_SPELLINGS = {"[^]": r"[\s\S]", r"\A": "^", r"\Z": "$"}  # The mask knows only the second of each pair.
_TOKEN = re.compile(
    r"""(?P<reference> \\[1-9][0-9]? | \\k<\w+> | \(\?P=\w+\) )
    | (?P<boundary> \\[bB] )
    | (?P<look> \(\?<?[=!] )
    | (?P<capture> \(\?P?<\w+> | \((?!\?) )
    | (?P<group> \( )
    | \[\^\] | \[\^?\]?(?:\\.|[^]\\])*\] | \\. | .""",
    re.VERBOSE | re.DOTALL,
)


def search(pattern: str, text: str) -> bool:
    """Whether `pattern` matches anywhere in `text`. Raises `UnsupportedGrammar` if the pattern is malformed."""
    return bool(_searcher(pattern)(text))


@lru_cache(maxsize=1024)
def _searcher(pattern: str) -> Callable[[str], object]:
    if not _POSIX_CLASS.search(pattern):
        with suppress(re.error, OverflowError):
            return re.compile(pattern).search
    import regress
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    for flags in ("u", ""):  # A schema does not say whether its JavaScript pattern had the Unicode flag.
        with suppress(regress.RegressError, UnicodeError):
            return regress.Regex(pattern, flags).find
    raise UnsupportedGrammar(f"The pattern {pattern[:200]!r} is not a valid regular expression.")


def loosened(pattern: str) -> str:
    """Return a pattern that matches all that this one does, and has no look-around, back-reference or word boundary."""
    written: list[str] = []
    opened: list[tuple[str, int, list[str]]] = []  # Each open group's kind, its start in `written`, and its names.
    captured: dict[str, str] = {}
    count = 0
    for token in _TOKEN.finditer(pattern):
        kind, text = token.lastgroup, token[0]
        name = re.sub(r"^\\k?|^\(\?P?|\W", "", text)
        if kind in ("look", "capture", "group"):
            count += kind == "capture"
            opened.append((kind, len(written), [str(count), name] if kind == "capture" else []))
            written.append("(?:" if kind == "capture" else text)
        elif text == ")" and opened:
            kind, start, names = opened.pop()
            written[start:] = ["(?:)" if kind == "look" else "".join(written[start:]) + ")"]
            # Copies of copies would double in length at each step, so a long group is not copied.
            captured |= dict.fromkeys(names if len(written[-1]) < 200 else (), written[-1])
        elif kind == "reference":
            written.append(captured.get(name, _ANY_TEXT))
        elif kind != "boundary":
            written.append(_SPELLINGS.get(text, text))
    return "".join(written)


def shortest_match(pattern: str) -> int:
    """The fewest characters that a match can have, or 0 if that is not known."""
    try:
        in_python = re.sub(r"\\[pPux]\{[^}]*\}", "a", _POSIX_CLASS.sub("a", loosened(pattern)))
        return int(import_module("re._parser").parse(in_python).getwidth()[0])
    except OverflowError:  # The pattern has a repeat count of 2**32 or more.
        return 2**32
    except Exception:  # Python's parser is private, and does not know every pattern.
        return 0
