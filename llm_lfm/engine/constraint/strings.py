"""The strings of tool calls: how they are read, and Lark terminals for those that fit a schema.

A terminal may allow a little more than its schema does, because the cursor checks each finished string.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial

from lfm_tasks import UnsupportedGrammar
from lfm_tasks.schema.patterns import loosened, search
from lfm_tasks.schema.shapes import Scalar

from ..prompt.tokenizer import without_surrogates
from ..prompt.tool_formats import PARAMETER_END
from .source import DAY, FORMAT_PATTERNS, format_limits

QUOTES = "\"'"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "\\": "\\", "'": "'", '"': '"'}
_HEX = "[0-9a-fA-F]"
_CODE = rf"x{_HEX}{{2}}|u{_HEX}{{4}}|U00(?:0{_HEX}|10){_HEX}{{4}}"
_ANY = "(?s:.)"
_PATTERN_PART = re.compile(
    r"""(?P<syntax> \(\?[a-zA-Z-]*[:)] | \{[0-9]+,?[0-9]*\} | [()|*+?^$] )
    | \[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*\] | \\[pPxu]\{[^}]*\} | \\(?:[pP].|x..|u....|.) | .""",
    re.VERBOSE | re.DOTALL,
)
_OCTET, _WORD = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])", "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*"
_FORMATS = FORMAT_PATTERNS | {
    "date": f"^[0-9]{{4}}-({DAY})$",
    "duration": "^P([0-9]+W|([0-9]+[YMD]){1,3}(T([0-9]+[HMS]){1,3})?|T([0-9]+[HMS]){1,3})$",
    "email": r"^[^@\s]+@[^@\s]+$",
    "hostname": rf"^{_WORD}(\.{_WORD})*$",
    "ipv4": rf"^{_OCTET}(\.{_OCTET}){{3}}$",
    "ipv6": rf"^({_HEX}{{0,4}}:){{2,8}}({_HEX}{{0,4}}|{_OCTET}(\.{_OCTET}){{3}})$",
    "uri": r"^[A-Za-z][A-Za-z0-9+.-]*:\S*$",
    "uuid": f"^{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}$",
}


def unescaped(body: str) -> str:
    """Read the text between a string's quotes. As in Python, a backslash that starts no known escape is kept."""

    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPES.get(escape[1], escape[0])

    return without_surrogates(re.sub(rf"\\({_CODE}|.)", character, body, flags=re.DOTALL))


def escaped(text: str, quote: str) -> str:
    return text.replace("\\", r"\\").replace(quote, f"\\{quote}").replace("\n", r"\n").replace("\r", r"\r")


def quoted_terminal(shape: Scalar, *, is_keyword_value: bool) -> str:
    """A string in either kind of quote.

    Some templates do not escape a keyword's value. So there, a quote ends the string only before "," or ")".
    """
    options = []
    for quote in QUOTES:
        inner = rf"|{quote}+(?:[^{quote},)\\]|\\{_ANY})" if is_keyword_value else ""
        whole = rf"{quote}(?:[^{quote}\\]|\\{_ANY}{inner})*{quote}{'+' if is_keyword_value else ''}"
        rules = (f"{quote}(?:{body}){quote}" for body in _bodies(shape, _with_escapes))
        options.append(f"({' & '.join(map(_lark_regex, [whole, *rules]))})")
    return " | ".join(options)


def tagged_terminal(shape: Scalar) -> str:
    """A string that is written as it is, and the tag that ends it."""
    rules = [f"(?:{body}){PARAMETER_END}" for body in [*_bodies(shape, str)] or [f"{_ANY}*"]]
    return " & ".join([*map(_lark_regex, rules), "~" + _lark_regex(f"{_ANY}*{PARAMETER_END}{_ANY}+")])


def _bodies(shape: Scalar, spell: Callable[[str], str]) -> Iterator[str]:
    """Regexes that the whole string must match. `spell` gives the ways to write the characters of one class."""
    keywords, name = shape.keywords, shape.keywords.get("format", "")
    if "minLength" in keywords or "maxLength" in keywords:
        yield f"{spell(_ANY)}{{{keywords.get('minLength', 0)},{keywords.get('maxLength', '')}}}"
    for pattern in (*shape.patterns, *([_FORMATS[name], *format_limits(name)] if name else [])):
        yield _whole_match(pattern, spell)


def _whole_match(pattern: str, spell: Callable[[str], str]) -> str:
    """A schema's pattern may match anywhere, so each of its alternatives is padded where it has no anchor."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for part in _PATTERN_PART.finditer(loosened(pattern)):
        text = part[0] if part["syntax"] else spell(part[0])
        depth += part[0].count("(") - part[0].count(")") if part["syntax"] else 0
        if text == "|" and not depth:
            alternatives.append([])
        else:
            alternatives[-1].append(text)
    padding = f"{_ANY}*"
    return "|".join(
        ("" if parts[:1] == ["^"] else padding)
        + "".join(part for part in parts if part not in ("^", "$"))
        + ("" if parts[-1:] == ["$"] else padding)
        for parts in alternatives
    )


def _with_escapes(characters: str) -> str:
    allows = partial(search, characters)
    try:
        letters = [re.escape(letter) for letter, character in _ESCAPES.items() if allows(character)]
        codes = [_CODE] if allows("\x01") or allows("\xa0") else []
    except UnsupportedGrammar:  # The class means something only inside its pattern.
        return characters
    return rf"(?:{characters}|\\(?:{'|'.join([*letters, *codes])}))" if letters or codes else characters


def _lark_regex(regex: str) -> str:
    unsafe = {"/": r"\/", "\n": r"\n", "\r": r"\r"}
    return "/" + re.sub(r"\\.|.", lambda part: unsafe.get(part[0], part[0]), regex, flags=re.DOTALL) + "/"
