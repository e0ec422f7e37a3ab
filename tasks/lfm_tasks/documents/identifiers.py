"""Text with a form of its own: reference numbers, phone numbers, email and web addresses, and currencies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ..notation.currencies import find_currencies
from .candidates import Candidate
from .document import Line, Printed, Span
from .glossary import OWN_WORD, concepts_in, is_general
from .labels import PARTIES, best_label_clues, label_clues, label_of, party_of
from .roles import TOTALS, role_of
from .subject import Subject

# A field with one of these concepts asks for a code.
CODES = frozenset(("number", "account", "bic", "registration", "tax_id", "phone", "fax", "email", "website"))
_TOKEN = r"(?>(?:[^\W_][\w./+-]*)?\d(?:[\w./-]*[^\W_])?)"
# Codes are often printed in groups, and a country or a series may come first.
_CODE = re.compile(rf"(?<![\w./-])(?:[A-Z]{{1,3}} )?{_TOKEN}(?:(?: | ?[/-] ?)(?:[A-Z]{{4}} (?=\d))?{_TOKEN})*")
_GLUED_LABEL = re.compile(r"(?i)(?:[^\W\d]+[.-]?)?(?:no|nr|num|id|ref)\.(?=\w)|(?:no|nr|n[°º])\s?(?=\d)")
_FORMS = {
    "email": re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"),
    "website": re.compile(r"(?i)(?:https?://|www\.)[\w./-]*\w|(?<![\w@.])[\w-]{3,}\.(?:com|net|org)\b"),
    "phone": re.compile(r"(?<![\w/-])\+?\(?\d{1,4}\)?(?:[ ./-]{0,2}\(?\d{1,8}\)?){2,6}(?<=\d)(?![\w,])"),
    "bic": re.compile(r"\b[A-Z]{6}[A-Z\d]{2}(?:[A-Z\d]{3})?\b"),
    "iban": re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){2,7}(?: ?\d{1,3})?\b"),
}


def identifier_candidates(lines: Sequence[Line], subject: Subject, table: set[int]) -> Iterator[Candidate]:
    wanted = _with_tax_id(subject.wanted)
    if all(map(is_general, wanted)):  # A bare "number" is the document's own.
        wanted = (*wanted, "document")
    form = (
        "iban"
        if "iban" in subject.name
        else "phone"
        if "fax" in wanted
        else next((name for name in _FORMS if name in wanted), None)
    )
    is_own = "document" in wanted
    for line in lines:
        for cell in line.cells:
            for span in _codes(cell, form):
                clues = _label_clues(span, wanted)
                digits = sum(map(str.isdigit, span.text))
                if form and form != "bic" and (form != "phone" or (digits >= 9 and "fax" not in wanted)):
                    clues |= {"own form": 1, "qualifier missing": 0}
                clues |= {
                    "identifier": 1,
                    "in the table": line.index in table,
                    "few digits": not form and digits < 3,
                    "in brackets": line.text[span.start - 1 : span.end + 1] == f"({span.text})",
                    "near the title": is_own and not clues["other label"] and _is_near_title(line),
                    "later page": line.page != lines[0].page and not form,
                }
                yield Candidate(Printed(span.text, (span,)), clues)


def currency_candidates(lines: Sequence[Line], subject: Subject) -> Iterator[Candidate]:
    """The value is the ISO code. If the schema does not take that, it is the printed sign."""
    for line in lines:
        for currency in find_currencies(line.text, line.document.conventions):
            span = Span(line, currency.start, currency.end)
            value = currency.code if subject.accepts(currency.code) else span.text
            clues = {
                "currency": 1.0,
                "label": "currency" in (label := label_of(span).concepts),
                "other label": "exchange" in label,
                "beside the total": role_of(label) in TOTALS,
                "currency code": span.text == currency.code,
                "beside an amount": any(one.start <= span.start < one.end for one in line.amounts),
            }
            yield Candidate(Printed(value, (span,), 0.8 if span.text in ("$", "kr", "¥") else 1.0), clues)


def _label_clues(span: Span, wanted: tuple[str, ...]) -> dict[str, float]:
    """A code's label is completed by the heading of its block, so that a customer's VAT number is told from others."""
    label, party = label_of(span, wanted), party_of(span)
    concepts = _with_tax_id(label.concepts)
    wanted_party = next((one for one in PARTIES if one in wanted), None)
    if party and (wanted_party or (concepts and all(map(is_general, concepts)))):
        concepts = (*concepts, party)
    elif wanted_party == "seller" and "customer" not in concepts:  # Most details are the issuer's own.
        concepts = (*concepts, "seller")
    if concepts == label.concepts and not wanted_party:
        return best_label_clues(span, wanted)
    return label_clues(wanted, replace(label, concepts=concepts)) | {
        "other party": bool(wanted_party) and wanted_party not in concepts
    }


def _is_near_title(line: Line) -> bool:
    """Whether a word such as "Invoice" stands in the code's line or in one of the two above it."""
    texts = [cell.text for one in (line, *islice(line.neighbours(-1), 2)) for cell in one.cells]
    return any(set(concepts_in(text)) == {"document"} for text in texts)


def _codes(cell: Span, form: str | None) -> Iterator[Span]:
    line = cell.line
    text = line.text[: cell.end]
    taken = [(date.start, date.time_end) for date in line.dates]
    money = (one for one in line.amounts if one.currency or one.is_percent or _is_price(line.text[one.start : one.end]))
    taken += [(one.start, one.end) for one in money if not re.match(r"[A-Z/-]", line.text[one.end :])]
    for start, end in taken:
        text = text[:start] + "|" * len(text[start:end]) + text[end:]
    for found in (_FORMS[form] if form else _CODE).finditer(text, cell.start):
        start, first_word = found.start(), found[0].split()[0]
        if not form and (glued := _GLUED_LABEL.match(found[0])):
            start += glued.end()
        elif not form and first_word.isalpha() and any(c[0] != OWN_WORD for c in concepts_in(first_word)):
            start += len(first_word) + 1  # It is a label such as "VAT".
        if form != "phone" or sum(map(str.isdigit, found[0])) >= 7:
            yield Span(line, start, found.end())


def _is_price(text: str) -> bool:
    return bool(re.search(r",\d\d$|^\d{1,3}\.\d\d$", text))


def _with_tax_id(concepts: tuple[str, ...]) -> tuple[str, ...]:
    """Before a code, "VAT" alone means a tax number."""
    if not {"tax", "tax_id"} & set(concepts) or "document" in concepts:
        return concepts
    return ("tax_id", *(concept for concept in concepts if concept not in ("tax", "tax_id", "registration")))
