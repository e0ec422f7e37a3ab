"""The names of who issued a document, and of who received it."""

import re
import statistics
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, pairwise

from .addresses import is_address, pieces_of
from .candidates import Candidate
from .document import Line, Printed, Span, text_of
from .glossary import OWN_WORD, concepts_in, is_specific, plain_words
from .labels import PARTIES, cells_in_column, party_of

HEAD_LINES = 14  # A name without a label or a legal form is looked for in this many first lines.
MAX_NAME_WORDS = 9
_LEGAL_FORM = re.compile(
    r"(?<![^\W\d])(?:(?i:g?gmbh|mbh|ltd|limited|llc|llp|inc|corp|corporation|plc|pty|pte|pvt|sdn|bhd|berhad|s/b|sarl"
    r"|sasu|eurl|srl|lda|ltda|oyj?|aps|a/s|bvba|ohg|kft|zrt|& ?co|enterprises?|trading|company|unipessoal"
    r"|s\.\s?[alcp]\.?(?:\s?[alrsu]\.?){0,2}|s\.\s?r\.\s?[loi]|s\.n\.c|[bn]\.\s?v"
    r"|v\.o\.f|e\.\s?[kv]|a\.g|sp\.? ?z ?[o0]\.? ?[o0])"
    r"|(?:AG|SE|SA|NV|AB|AS)(?!,? +[A-Z]?\d)|KG|UG|SAS|SLU?|BV|SpA|GbR|eG|d\.d|d\.o\.o)(?![^\W\d])\.?"
)
_GREETING = re.compile(
    r"(?i)(?:welcome ?to|thanks? (?:you )?for \w+(?: \w+)? (?:at|with)|willkommen (?:bei|im|in)|bienvenue (?:chez|au|à)"
    r"|bienvenidos? a|benvenuti (?:da|a)|welkom bij|(?:owned|operated|managed) by:?"
    r"|(?-i:Herrn?|Frau|Firma|Mrs?\.?|Ms\.?|Miss) (?!&))\s*"
)
_POLITE = re.compile(
    r"(?i)\b(?:thanks?|welcome|please|copy|original|duplicate|danke|merci|gracias|grazie|www|http)|@|\.com"
)
_COMPANY_NUMBER = re.compile(r"\([^()]*\d{5}[^()]*\)")
_DOMAIN = re.compile(r"(?i)(?:@|www\.|//)([\w-]{4,})\.|([\w-]{4,})\.com\b")
_LABEL_CONCEPTS = {"number", "date", "time", "phone", "staff", "order", "customer"}
_ISSUER_DETAILS = {"tax_id", "registration", "phone", "email", "website"}


def name_candidates(lines: Sequence[Line], party: str) -> Iterator[Candidate]:
    """`party` is "seller" or "customer"."""
    names = Names(lines, party)
    pages = {lines[0].page, lines[min(HEAD_LINES, len(lines) - 1)].page}
    for line in lines:
        if line.page not in pages and not _LEGAL_FORM.search(line.text):
            continue
        for cell in line.cells:
            for spans in _possible_names(cell):
                is_marked = _LEGAL_FORM.search(text_of(spans)) or _is_greeted(spans[0])
                if line.index < HEAD_LINES or is_marked or party_of(spans[0]) or names.is_in_a_domain(text_of(spans)):
                    yield names.candidate(spans)
        if line.index < HEAD_LINES and _is_spaced_out(line.cells):
            yield names.candidate((Span(line, 0, len(line.text)),))


class Names:
    """Judges whether some words of one document name a party."""

    def __init__(self, lines: Sequence[Line], party: str) -> None:
        self._party = party
        self._usual_height = statistics.median(word.place.height for line in lines for _, word in line.words)
        found = (match for line in lines for match in _DOMAIN.findall(line.text))
        self._domains = list({_letters("".join(match)) for match in found})[:20]
        heads = lines[:HEAD_LINES]
        unlabelled = (
            line
            for line in heads
            if not re.search(r":|^\(", line.text) and not _is_sentence(_GREETING.sub("", line.cells[0].text))
        )
        self._top_lines = [
            line.index for line in unlabelled if any(_could_name(_GREETING.sub("", cell.text)) for cell in line.cells)
        ]
        self._logo = self._find_logo(heads)
        self._letters = [_letters(line.text) for line in lines]

    def _find_logo(self, heads: Sequence[Line]) -> Span | None:
        cells = (cell for line in heads for cell in line.cells if len(cell.words) < 4 and _could_name(cell.text))
        largest = max(cells, key=lambda cell: cell.place.height, default=None)
        is_large = largest and largest.place.height > 1.2 * self._usual_height
        return largest if largest and is_large and not _LEGAL_FORM.search(largest.text) else None

    def is_in_a_domain(self, name: str) -> bool:
        return any(_share_a_stretch(_letters(name), domain) for domain in self._domains)

    def candidate(self, spans: tuple[Span, ...]) -> Candidate:
        text, first = text_of(spans), spans[0]
        party, legal_form = party_of(first, ends_block=is_address), _LEGAL_FORM.search(text)
        stem = _letters(text[: legal_form.start()] if legal_form else text)
        rest = spans[-1].line.text[spans[-1].end :].split("  ")[0]
        following = [rest, *(cell.text for cell in islice(cells_in_column(spans[-1], 1), 6))]
        before = first.line.text[: first.start].rstrip()
        label = concepts_in(before.split("  ")[-1]) if before.endswith(":") else ()
        is_one_of_heading = _is_spaced_out(first.line.cells) and first.text != " ".join(first.line.text.split())
        clues: dict[str, float] = {
            "name": 1,
            "legal form": bool(legal_form) and len(stem) > 1,
            "own heading": party == self._party,
            "other party": party not in (None, self._party),
            "address follows": any(map(is_address, following[:3])) + any(map(is_address, following[:2])) / 2,
            "has a label's word": not legal_form and bool(_LABEL_CONCEPTS & set(concepts_in(text))),
            "not a name": not _could_name(text) or len(stem) < 2,
            "is an address": is_address(text + rest * (len(rest) < 12)) and not legal_form,
            "has digits": not legal_form
            and bool(re.search(r"\d{2}|^\d", text)) + bool(re.search(r"(?<!#)\b\d{4}", text)),
            "beside a price": any(amount.decimals == 2 for amount in first.line.amounts),
            "part of a cell": not legal_form and bool(rest.strip()) + 2 * is_one_of_heading,
            "other label": any(is_specific(concept) and concept not in PARTIES for concept in label),
            "is a label": rest.lstrip().startswith(":") or text.endswith(":"),
            "in a sentence": _is_sentence(text),
            "two lines": len(spans) > 1,
            "a bank": first.line.index > 2 and party != self._party and bool(re.search("(?i)ban[kcq]|sparkasse", text)),
        }
        issuer = self._issuer_clues(spans, stem, following)
        if self._party == "seller":
            clues |= issuer
            if first.line.index == 0 and issuer["large print"] > 0.2:  # A shop may be called "Mr Bean's".
                clues["other party"] = 0
        else:
            clues |= {"looks like the issuer": max(issuer["at the top"], issuer["in a web address"]), "customer": 1}
        return Candidate(Printed(text.strip(" *=-,"), spans), clues, doubt=0.05)

    def _issuer_clues(self, spans: tuple[Span, ...], stem: str, following: list[str]) -> dict[str, float]:
        index = spans[0].line.index
        height = statistics.median(word.place.height for span in spans for word in span.words)
        details = {concept for text in (spans[0].line.text, *following) for concept in concepts_in(text)}
        # A logo has a word or two of the legal name, which may be printed only at the foot of the page.
        logo = plain_words(self._logo.text) if self._logo and self._logo.line.index != index else []
        has_legal_form = bool(_LEGAL_FORM.search(text_of(spans)))
        return {
            "at the top": 0.5 ** self._top_lines.index(index) if index in self._top_lines else 0,
            "large print": max(-0.5, min(height / self._usual_height - 1, 1)),
            "in a web address": self.is_in_a_domain(stem),
            "details follow": bool(details & _ISSUER_DETAILS or details >= {"tax", "number"}),
            "company number follows": any(_COMPANY_NUMBER.fullmatch(text.strip()) for text in following[:2]),
            "named again": len(stem) > 4 and sum(stem in letters for letters in self._letters) > 1,
            "extends the logo": has_legal_form and any(len(word) > 3 and word in stem for word in logo),
            "greeted": _is_greeted(spans[0]),
            "a trade": "seller" in concepts_in(text_of(spans)),
        }


def _possible_names(cell: Span) -> Iterator[tuple[Span, ...]]:
    for piece in pieces_of(cell):
        start, end = piece.start, piece.end
        text = cell.line.text
        if greeting := _GREETING.match(text, start, end):
            start = greeting.end()
        if forms := [form for form in _LEGAL_FORM.finditer(text, start, end) if form.start() > start]:
            end = forms[-1].end() if re.search(r"\d|^ [a-z]|^,", text[forms[-1].end() : end]) else end
        name = Span(cell.line, start, end)
        if re.search(r"[^\W\d]&?[^\W\d]", name.text) and len(name.text.split()) <= MAX_NAME_WORDS:
            yield (name,)
            below = next(cells_in_column(name, 1), None) if end == cell.end and not forms else None
            if below and _continues(name, rest := next(pieces_of(below), below)):
                yield (name, rest)


def _is_sentence(text: str) -> bool:
    count = len(text.split())
    return count > MAX_NAME_WORDS or (not _LEGAL_FORM.search(text) and count > (2 if text[:1].islower() else 5))


def _is_greeted(name: Span) -> bool:
    """Whether it follows words such as "Welcome to", in its own line or as the whole line above."""
    above = next(name.line.neighbours(-1), None)
    return bool(_GREETING.search(name.line.text[: name.start]) or (above and _GREETING.fullmatch(above.text)))


def _continues(name: Span, below: Span) -> bool:
    """Whether the cell below could be the second line of a name."""
    is_close = below.place.top - name.place.bottom < 0.8 * name.place.height
    is_like = 0.7 < below.place.height / name.place.height < 1.4
    has_ending = bool(_LEGAL_FORM.search(below.text)) or name.text.endswith("&") or below.text.startswith("&")
    is_short = len(name.words) + len(below.words) <= 3 and not re.search(r"\d", name.text + below.text)
    return is_close and is_like and _could_name(name.text) and (has_ending or is_short)


def _is_spaced_out(cells: list[Span]) -> bool:
    """Whether the cells are the words of one heading, set far apart."""
    gaps = (right.place.left - left.place.right for left, right in pairwise(cells))
    is_plain = not any(re.search(r"[\d:]", cell.text) for cell in cells)
    return 1 < len(cells) <= 4 and is_plain and max(gaps) < 2.5 * cells[0].place.height


def _could_name(text: str) -> bool:
    """A title such as "Tax invoice" has only words of the glossary."""
    concepts = concepts_in(text)
    has_own_word = any(concept.startswith(OWN_WORD) for concept in concepts) or not concepts
    words = plain_words(text)
    telling = (word for word in words if len(word) > 5 or word == words[-1])  # "Bill's Diner" is no bill.
    is_title = any("document" in concepts_in(word) for word in telling) and not _LEGAL_FORM.search(text)
    return has_own_word and not is_title and not _POLITE.search(text) and len(_letters(text)) > 2 - text.isupper()


def _letters(text: str) -> str:
    return "".join(plain_words(text))


def _share_a_stretch(name: str, domain: str) -> bool:
    longest = SequenceMatcher(None, name, domain, autojunk=False).find_longest_match().size
    return longest >= max(4, 0.5 * len(domain), 0.4 * len(name))
