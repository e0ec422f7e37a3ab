"""Decide what sort of value a field asks for, and list the document's candidates for it."""

from collections.abc import Iterable
from typing import Literal

from ..background import cached_property
from .addresses import ADDRESS_PARTS, address_candidates
from .amounts import Amounts
from .candidates import Candidate, likeliest
from .dates import date_candidates
from .document import Document, Printed
from .glossary import OWN_WORD, concepts_in, is_general
from .identifiers import CODES, currency_candidates, identifier_candidates
from .names import Names, name_candidates
from .pages import lines_that_matter
from .roles import wanted_role
from .subject import Subject
from .tables import line_items
from .texts import text_candidates

Sort = Literal["amount", "date", "identifier", "currency", "name", "address", "text"]
WORDS = ("name", "address", "text")  # Values of these sorts cannot all be listed, so the model may quote another.


class Search:
    """`subjects` are all the fields that will be searched for. They decide which pages of a long document count."""

    def __init__(self, document: Document, subjects: Iterable[Subject]) -> None:
        self.document = document
        self._items = line_items(document)
        self._table = self._items.lines if self._items else set()
        self.lines = lines_that_matter(document.lines, subjects, self._table)

    def candidates(self, subject: Subject, quoted: Printed | None = None) -> list[Candidate]:
        """Return the likeliest values that fit the field's schema, best first. `quoted` is considered too."""
        found = list(self._all(subject))
        # A small model often quotes half a name, so its words count only where nothing else was found.
        if quoted and not any(one.score > 0 and _overlap(one.printed, quoted) for one in found):
            found.append(self._quoted(subject, quoted))
        ranked = sorted(found, key=lambda candidate: -candidate.score)[:500]  # Checking a schema is slow.
        return likeliest(candidate for candidate in ranked if subject.accepts(candidate.printed.value))

    @cached_property
    def _amounts(self) -> Amounts:
        return Amounts(self.lines, self._items)

    def _all(self, subject: Subject) -> Iterable[Candidate]:
        lines, table = self.lines, self._table
        match sort_of(subject):
            case "amount":
                return self._amounts.candidates(subject)
            case "date":
                is_time = "time" in subject.wanted and "date" not in subject.wanted
                kind = subject.kind if subject.kind != "text" else "time" if is_time else "date"
                return date_candidates(lines, subject, kind, table)
            case "identifier":
                return identifier_candidates(lines, subject, table)
            case "currency":
                return currency_candidates(lines, subject)
            case "name":
                return name_candidates(lines, _party(subject))
            case "address":
                return address_candidates(lines, _party(subject), next(iter(ADDRESS_PARTS & set(subject.wanted)), None))
        return text_candidates(lines, subject)

    def _quoted(self, subject: Subject, quoted: Printed) -> Candidate:
        if sort_of(subject) == "name":
            return Names(self.lines, _party(subject)).candidate(quoted.spans)
        [*_, last] = quoted.spans
        is_label = last.line.text[last.end - 1 : last.end + 1].count(":") or set(concepts_in(quoted.value)) & set(
            subject.concepts
        )
        return Candidate(
            quoted,
            {"text": 1, "own word missing": subject.may_be_absent / 2, "is a label": bool(is_label) / 2},
            doubt=0.35,
        )


def sort_of(subject: Subject) -> Sort:
    """A text field's name may ask for a date, an amount or a code, which is then given as it is printed."""
    if subject.kind != "text":
        return "amount" if subject.kind in ("number", "integer") else "date"
    wanted = set(subject.wanted)
    if wanted & {"date", "time"} and not wanted & {"name", "number"}:
        return "date"
    if "currency" in wanted and not wanted & {"total", "amount"}:
        return "currency"
    if wanted & CODES and not wanted & {"name", "postcode"}:
        return "identifier"
    if wanted & ADDRESS_PARTS or "address" in wanted:
        return "address"
    has_own_word = any(concept.startswith(OWN_WORD) for concept in subject.concepts)
    parties = wanted & {"seller", "customer"}
    if parties and (not has_own_word or "name" in wanted or not parties & set(subject.concepts)):
        return "name"
    is_sum = any(map(is_general, wanted)) or wanted <= {"tax", "subtotal", "net", "discount", "tip", "change"}
    return "amount" if is_sum and not has_own_word and wanted_role(subject) else "text"


def _overlap(one: Printed, other: Printed) -> bool:
    return any(a.line is b.line and a.start < b.end and b.start < a.end for a in one.spans for b in other.spans)


def _party(subject: Subject) -> str:
    return "customer" if "customer" in subject.wanted or "delivery" in subject.wanted else "seller"
