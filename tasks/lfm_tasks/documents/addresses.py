"""Postal addresses, and their street, postcode and city."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from .candidates import Candidate
from .document import Line, Printed, Span, text_of
from .labels import cells_in_column, party_of

ADDRESS_PARTS = frozenset(("street", "postcode", "city"))
_STREET = re.compile(
    r"(?i)\b(?:street|st|road|rd|ave|avenue|blvd|boulevard|lane|drive|dr|way|highway|hwy|suite|floor|level|lot|box"
    r"|jalan|jln|rue|chemin|quai|place|calle|avda|plaza|paseo|via|viale|piazza|corso|rua|ul|al)\b|^no\W*\d"
    r"|(?:str|strasse|straße|weg|platz|allee|gasse|ring|damm|straat|laan|plein|kade|gracht|gatan|vägen|vej|gade)\b"
)
# These are the forms of Britain and Canada, of most of Europe, and of the United States and India.
_POSTCODES = (
    r"(?P<city>[^\W\d][^\d,]*?),? (?:[A-Z]{2} )?"
    r"(?P<postcode>[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d)\b",
    r"\b(?P<postcode>\d{2}-\d{3}|\d{4}-\d{3}|\d{3} \d{2}|\d{4} ?[A-Z]{2}|\d{4,5}),? (?P<city>[^\W\d]{2}[^\d,(·|]*)",
    r"(?P<city>[^\W\d][^\d,]*?),? ?(?:\b[A-Z]{2} ?)?-?(?P<postcode>\d{5,6}(?:-\d{4})?)\b",
)
_SEPARATOR = re.compile(r"\s*[·•|]\s*|\s[-\u2013\u2014]\s|,\s?(?=[^,·•|(\u2013-]*\d)|\s?\((?=[^)]*\d{4})|:\s*")


def address_candidates(lines: Sequence[Line], party: str, part: str | None) -> Iterator[Candidate]:
    """An address runs from a street to a postcode, in one cell or down a column. `part` is one of `ADDRESS_PARTS`."""
    first_page = (cell for line in lines if line.page == lines[0].page for cell in line.cells)
    used: set[Span] = set()
    count = 0
    for cell in first_page:
        if cell in used or not (street := next((one for one in pieces_of(cell) if _is_street(one)), None)):
            continue
        block = [Span(cell.line, street.start, cell.end), *islice(cells_in_column(street, 1), 3)]
        # The street is skipped, because a long house number looks like a postcode.
        towns = [_town_in(one) for one in (Span(cell.line, street.end, cell.end), *block[1:])]
        last = next((index for index, town in enumerate(towns) if town), 0)
        used.update(block[: last + 1])
        parts = {"street": street} | towns[last]
        if part and part not in parts:
            continue
        spans = (parts[part],) if part else tuple(block[: last + 1])
        heading = party_of(street, ends_block=is_address)
        clues = {
            "address": 1.0,
            "has a postcode": bool(towns[last]),
            "own heading": heading == party,
            "other party": heading not in (None, party),
            "at the top" if party == "seller" else "looks like the issuer": 0.5**count,
        }
        count += 1
        yield Candidate(Printed(text_of(spans).strip(" ,"), spans), clues, doubt=0.15)


def is_address(text: str) -> bool:
    return bool(re.search(r"\d", text)) and any(re.search(form, text) for form in (_STREET, *_POSTCODES))


def pieces_of(cell: Span) -> Iterator[Span]:
    """Split a line such as "Acme Ltd · 1 High Street · Leeds"."""
    separators = _SEPARATOR.finditer(cell.line.text, cell.start, cell.end)
    edges = [cell.start, *(edge for found in separators for edge in found.span()), cell.end]
    return (Span(cell.line, start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end)


def _town_in(span: Span) -> dict[str, Span]:
    for form in _POSTCODES:
        if found := re.compile(form).search(span.line.text, span.start, span.end):
            return {part: Span(span.line, *found.span(part)) for part in ("postcode", "city")}
    return {}


def _is_street(span: Span) -> bool:
    """Many streets have no telling word. A house number before the name is enough, or after it above a postcode."""
    text = span.text
    if re.fullmatch(r"[A-Z][^\d:]{3,} \d{1,3} ?[a-zA-Z]?", text) and any(
        map(_town_in, islice(cells_in_column(span, 1), 1))
    ):
        return True
    return bool(
        re.fullmatch(r"\d{1,3}[a-zA-Z]?,? [A-Z][^\d]{5,}", text) or (re.search(r"\d", text) and _STREET.search(text))
    )
