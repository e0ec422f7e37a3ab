"""The names and addresses of who issued a document, and of who received it."""

import re
import statistics
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice

from .candidates import Candidate
from .document import Document, Printed, Span, text_of
from .glossary import OWN_WORD, concepts_in, plain_words
from .labels import cells_in_column, party_of

HEAD_LINES = 14  # A name without a label or a legal form is looked for in this many first lines.
MAX_NAME_WORDS = 9
_LEGAL_FORM = re.compile(
    r"(?<![^\W\d])(?:(?i:g?gmbh|mbh|ltd|limited|llc|llp|inc|corp|corporation|plc|pty|pte|pvt|sdn|bhd|berhad|s/b|sarl"
    r"|sasu|eurl|srl|lda|ltda|oyj?|aps|a/s|bvba|ohg|kft|zrt|& ?co|enterprises?|trading|company|unipessoal"
    r"|s\.\s?[alcp]\.?(?:\s?[alrsu]\.?){0,2}|s\.\s?r\.\s?[lo]|s\.n\.c|[bn]\.\s?v|v\.o\.f|e\.\s?[kv]|a\.g|sp\.? ?z ?o\.? ?o)"
    r"|AG|KG|UG|SE|SAS?|SLU?|[BN]V|AB|AS|SpA|GbR|eG)(?![^\W\d])\.?"
)
_STREET = re.compile(
    r"(?i)\b(?:street|st|road|rd|ave|avenue|blvd|boulevard|lane|drive|dr|way|highway|hwy|suite|floor|level|lot|box|jalan"
    r"|jln|rue|chemin|quai|place|calle|avda|plaza|paseo|via|viale|piazza|corso|rua|ul|al)\b|^no\W*\d"
    r"|(?:str|strasse|straße|weg|platz|allee|gasse|ring|damm|straat|laan|plein|kade|gracht|gatan|vägen|vej|gade)\b"
)
_POSTCODE = re.compile(
    r"\b\d{4,5}(?: ?[A-Z]{2})? [^\W\d]{2}|\b(?:\d{2}-\d{3}|\d{4}-\d{3}|\d{3} \d{2}) [^\W\d]|[^\W\d],? ?-?\d{5,6}(?:-\d{4})?\b"
    r"|\b[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}\b|\b[A-Z]\d[A-Z] ?\d[A-Z]\d\b"
)
_GREETING = re.compile(
    r"(?i)(?:welcome ?to|thanks? (?:you )?for \w+(?: \w+)? (?:at|with)|willkommen (?:bei|im|in)|bienvenue (?:chez|au|à)"
    r"|bienvenidos? a|benvenuti (?:da|a)|welkom bij|(?:owned|operated|managed) by:?|(?:herrn?|frau|firma|mrs?\.?|ms\.?) )\s*"
)
_POLITE = re.compile(
    r"(?i)\b(?:thanks?|welcome|please|copy|original|duplicate|danke|merci|gracias|grazie|www|http)|@|\.com"
)
_SEPARATOR = re.compile(
    r"\s*[·•|]\s*|\s[-\u2013\u2014]\s|,\s?(?!\s?(?i:inc|ll[cp]|ltd|lda|s\.?[al]\b))|\s?\((?=[^)]*\d{4})|:\s*"
)
_DOMAIN = re.compile(r"(?i)(?:@|www\.|//)([\w-]{4,})\.|([\w-]{4,})\.com\b")
_ISSUER_DETAILS = {"tax_id", "registration", "phone", "email", "website"}


def name_candidates(document: Document, party: str) -> Iterator[Candidate]:
    """`party` is "seller" or "customer"."""
    names = Names(document, party)
    pages = {document.lines[0].page, document.lines[min(HEAD_LINES, len(document.lines) - 1)].page}
    for line in document.lines:
        if line.page not in pages and not _LEGAL_FORM.search(line.text):
            continue
        for cell in line.cells:
            for spans in _possible_names(cell):
                if line.index < HEAD_LINES or _LEGAL_FORM.search(text_of(spans)) or party_of(spans[0]):
                    yield names.candidate(spans)
        if line.index < HEAD_LINES and _is_spaced_out(line.cells):
            yield names.candidate((Span(line, 0, len(line.text)),))


class Names:
    """Judges whether some words of one document name a party."""

    def __init__(self, document: Document, party: str) -> None:
        self._party = party
        self._usual_height = statistics.median(word.place.height for line in document.lines for _, word in line.words)
        found = (match for line in document.lines for match in _DOMAIN.findall(line.text))
        self._domains = list({_letters("".join(match)) for match in found})[:20]
        heads = document.lines[:HEAD_LINES]
        self._wordy_lines = [line.index for line in heads if any(_could_name(cell.text) for cell in line.cells)]
        self._letters = [_letters(line.text) for line in document.lines]

    def candidate(self, spans: tuple[Span, ...]) -> Candidate:
        text, first = text_of(spans), spans[0]
        party, legal_form = party_of(first), _LEGAL_FORM.search(text)
        stem = _letters(text[: legal_form.start()] if legal_form else text)
        rest = spans[-1].line.text[spans[-1].end :].split("  ")[0]
        following = [rest, *(cell.text for cell in islice(cells_in_column(spans[-1], 1), 6))]
        clues: dict[str, float] = {
            "name": 1,
            "legal form": bool(legal_form) and len(stem) > 1,
            "own heading": party == self._party,
            "other party": party not in (None, self._party),
            "address follows": any(map(_is_address, following[:3])),
            "not a name": not _could_name(text) or len(stem) < 3,
            "is an address": _is_address(text) and not legal_form,
            "has digits": bool(re.search(r"\d{2}", text)),
            "part of a cell": bool(rest.strip()) and not legal_form,
            "is a label": rest.lstrip().startswith(":") or text.endswith(":"),
            "in a sentence": len(text.split()) > 6 or (text[0].islower() and len(text.split()) > 2),
            "two lines": len(spans) > 1,
            "a bank": "account" in concepts_in(first.line.text) and bool(re.search("(?i)ban[kcq]|sparkasse", text)),
        }
        issuer = self._issuer_clues(spans, stem, following)
        if self._party == "seller":
            clues |= issuer
        else:
            clues |= {"looks like the issuer": max(issuer["at the top"], issuer["in a web address"]), "customer": 1}
        return Candidate(Printed(text.strip(" *=-,"), spans), clues, doubt=0.05)

    def _issuer_clues(self, spans: tuple[Span, ...], stem: str, following: list[str]) -> dict[str, float]:
        index = spans[0].line.index
        height = statistics.median(word.place.height for span in spans for word in span.words)
        details = {concept for text in following for concept in concepts_in(text)}
        return {
            "at the top": 0.5 ** self._wordy_lines.index(index) if index in self._wordy_lines else 0,
            "large print": max(-0.5, min(height / self._usual_height - 1, 1)),
            "in a web address": any(_share_a_stretch(stem, domain) for domain in self._domains),
            "details follow": bool(details & _ISSUER_DETAILS or details >= {"tax", "number"}),
            "named again": len(stem) > 4 and sum(stem in letters for letters in self._letters) > 1,
            "a trade": "seller" in concepts_in(text_of(spans)),
        }


def address_candidates(document: Document, party: str) -> Iterator[Candidate]:
    """An address runs from a street to a postcode, in one cell or down a column."""
    first_page = [cell for line in document.lines if line.page == document.lines[0].page for cell in line.cells]
    used: set[Span] = set()
    count = 0
    for cell in first_page:
        if cell in used or not (start := next((one for one in _pieces(cell) if _is_street(one.text)), None)):
            continue
        block = [Span(cell.line, start.start, cell.end), *islice(cells_in_column(start, 1), 3)]
        skipped = start.end - start.start  # A long house number looks like a postcode.
        end = next((n for n, one in enumerate(block) if _POSTCODE.search(one.text, 0 if n else skipped)), None)
        spans = tuple(block[: (end or 0) + 1])
        used.update(spans)
        heading = party_of(start)
        clues = {
            "address": 1.0,
            "has a postcode": end is not None,
            "own heading": heading == party,
            "other party": heading not in (None, party),
            "at the top" if party == "seller" else "looks like the issuer": 0.5**count,
        }
        count += 1
        yield Candidate(Printed(text_of(spans).strip(" ,"), spans), clues, doubt=0.15)


def _possible_names(cell: Span) -> Iterator[tuple[Span, ...]]:
    for piece in _pieces(cell):
        start, end = piece.start, piece.end
        text = cell.line.text
        if greeting := _GREETING.match(text, start, end):
            start = greeting.end()
        if forms := [form for form in _LEGAL_FORM.finditer(text, start, end) if form.start() > start]:
            end = forms[-1].end() if re.search(r"\d|^ [a-z]", text[forms[-1].end() : end]) else end
        name = Span(cell.line, start, end)
        if re.search(r"[^\W\d]{2}", name.text) and len(name.text.split()) <= MAX_NAME_WORDS:
            yield (name,)
            below = next(cells_in_column(name, 1), None) if end == cell.end and not forms else None
            if below and _continues(name, rest := next(_pieces(below), below)):
                yield (name, rest)


def _continues(name: Span, below: Span) -> bool:
    """Whether the cell below could be the second line of a name."""
    is_close = below.place.top - name.place.bottom < 0.8 * name.place.height
    is_like = 0.7 < below.place.height / name.place.height < 1.4
    has_ending = bool(_LEGAL_FORM.search(below.text)) or name.text.endswith("&") or below.text.startswith("&")
    is_short = len(name.words) + len(below.words) <= 3 and not re.search(r"\d", name.text + below.text)
    return is_close and is_like and _could_name(name.text) and (has_ending or is_short)


def _pieces(cell: Span) -> Iterator[Span]:
    """Split a line such as "Acme Ltd · 1 High Street · Leeds"."""
    separators = _SEPARATOR.finditer(cell.line.text, cell.start, cell.end)
    edges = [cell.start, *(edge for found in separators for edge in found.span()), cell.end]
    return (Span(cell.line, start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end)


def _is_spaced_out(cells: list[Span]) -> bool:
    """Whether the cells are the words of one heading, set far apart."""
    gaps = (right.place.left - left.place.right for left, right in zip(cells, cells[1:], strict=False))
    is_plain = not any(re.search(r"[\d:]", cell.text) for cell in cells)
    return 1 < len(cells) <= 4 and is_plain and max(gaps) < 2.5 * cells[0].place.height


def _could_name(text: str) -> bool:
    """A title such as "Tax invoice" has only words of the glossary."""
    concepts = concepts_in(text)
    has_own_word = any(concept.startswith(OWN_WORD) for concept in concepts) or not concepts
    is_title = "document" in concepts and not _LEGAL_FORM.search(text)
    return has_own_word and not is_title and not _POLITE.search(text) and len(_letters(text)) > 2


def _is_street(text: str) -> bool:
    return bool(
        re.search(r"\d", text)
        and _STREET.search(text)
        or re.fullmatch(r"\d{1,5}[a-zA-Z]?,? [A-Z][^\d]{5,}", text)
        and not _POSTCODE.match(text)
    )


def _is_address(text: str) -> bool:
    return bool(re.search(r"\d", text) and (_STREET.search(text) or _POSTCODE.search(text)))


def _letters(text: str) -> str:
    return "".join(plain_words(text))


def _share_a_stretch(name: str, domain: str) -> bool:
    longest = SequenceMatcher(None, name, domain, autojunk=False).find_longest_match().size
    return longest >= max(4, 0.5 * len(domain), 0.4 * len(name))
