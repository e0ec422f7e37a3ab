"""The amounts that a number field might mean, judged by their labels and by the document's arithmetic."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from .addresses import is_address
from .arithmetic import Arithmetic
from .candidates import Candidate
from .document import Line, Printed
from .glossary import concepts_in
from .labelled_amounts import LabelledAmount, labelled_amounts, looks_like_money
from .labels import Label, header_of, label_clues, label_of
from .roles import TOTALS, own_words_of, wanted_role
from .subject import Subject
from .tables import LineItems
from .values import as_json_number

# For the role of a field, how well each role of a label suits it. Any other role suits it by -0.5.
_SUM_TO_PAY = {"gross": 1.0, "due": 0.9, "total": 0.85, "balance": 0.4, "card": 0.4, "paid": 0.3, "amount": 0.3}
_SUM_TO_PAY |= {"net": 0.25, "subtotal": 0.1, "cash": 0.1}
SUITS = {
    "total": _SUM_TO_PAY,
    "due": _SUM_TO_PAY | {"due": 1.3, "balance": 1.2},
    "paid": _SUM_TO_PAY | {"paid": 1.1, "card": 0.7},
    "net": {"net": 1.0, "subtotal": 0.85, "amount": 0.2, "total": 0.1},
    "subtotal": {"subtotal": 1.1, "net": 0.85, "amount": 0.2, "total": 0.1},
    "cash": {"cash": 1.0, "paid": 0.6},
}


class Amounts:
    """All the amounts of one document."""

    def __init__(self, lines: Sequence[Line], items: LineItems | None) -> None:
        table = items.lines if items else set()
        self._all = [found for line in lines for found in labelled_amounts(line, line.index in table)]
        self._prints_cents = (
            sum(looks_like_money(one.amount) + bool(one.amount.currency and one.amount.decimals) for one in self._all)
            >= 2
        )
        summary = [
            one
            for one in self._all
            if not (one.is_in_table or one.is_in_sentence or one.amount.is_percent)
            and (looks_like_money(one.amount) or (one.role and one.is_last and (one.is_sum or not self._prints_cents)))
        ]
        roles = [(one.role if one.is_last else None, one.amount.value) for one in summary]
        self._arithmetic = Arithmetic(roles, items.prices if items else [])
        not_handed_over = (one for one in summary if one.role in (*TOTALS, "net", "subtotal", "amount", None))
        self._largest = max(
            (abs(one.amount.value) for one in not_handed_over if looks_like_money(one.amount)), default=None
        )
        self._largest_total = max((abs(one.amount.value) for one in summary if one.role in TOTALS), default=Decimal())
        taxed_lines = {one.span.line for one in summary if one.role in ("tax", "net")}
        self._rates = {one.value for line in taxed_lines for one in line.amounts if one.is_percent and one.value}

    def candidates(self, subject: Subject) -> Iterator[Candidate]:
        role = wanted_role(subject)
        total = self._likeliest_total() if role in ("net", "subtotal", "tax") else None
        for one in self._all:
            if subject.kind == "integer" and one.amount.value != one.amount.value.to_integral_value():
                continue
            value = one.span.text if subject.kind == "text" else as_json_number(one.amount.value, subject.kind)
            clues = self._money_clues(one, role, total) if role else self._other_clues(one, subject)
            clues["in a sentence"] = one.is_in_sentence
            if role and (own_words := own_words_of(subject)):
                is_named = bool(own_words & set(one.label.concepts))
                clues |= {"own word": is_named, "own word missing": not is_named}
            yield Candidate(Printed(value, (one.span,), one.amount.certainty), clues, self._doubt(one, role, clues))

    def _likeliest_total(self) -> Decimal | None:
        def score(one: LabelledAmount) -> float:
            return Candidate(Printed(None, ()), self._money_clues(one, "total", None)).score

        return max(self._all, key=score).amount.value if self._all else None

    def _other_clues(self, one: LabelledAmount, subject: Subject) -> dict[str, float]:
        wanted = subject.wanted
        unit = concepts_in(" ".join(one.span.line.text[one.span.end :].split("  ")[0].split()[:1]))
        beside, above = label_of(one.span, wanted), header_of(one.span, may_skip_values=True)
        shared_above = (concept for concept in above.concepts if concept in wanted)  # A column names its values too.
        clues = label_clues(
            wanted, Label(tuple(dict.fromkeys((*beside.concepts, *shared_above, *unit))), beside.is_adjacent)
        )
        cell = next(cell for cell in one.span.line.cells if cell.end > one.span.start)
        return clues | {
            "number": 1,
            "looks like money": subject.kind == "number" and bool(one.amount.currency) and not clues["label"],
            "is an address": is_address(cell.text) and not clues["label"],
            "wrong unit": "rate" in wanted and not one.amount.is_percent and not one.amount.currency,
        }

    def _money_clues(self, one: LabelledAmount, role: str, total: Decimal | None) -> dict[str, float]:
        value = one.amount.value
        suits = SUITS.get(role, {role: 1.0})
        clues: dict[str, float] = {
            "money": 1,
            "role": suits.get(one.role, -0.5) if one.role else 0,
            "wrong unit": one.amount.is_percent,
            "no cents": (self._prints_cents and not looks_like_money(one.amount)) / (2 if one.is_sum else 1),
            "in the table": one.is_in_table,
            "not last": not one.is_last,
        }
        if role in ("total", "due", "paid"):
            return clues | self._total_clues(value, role)
        if total is not None:
            return clues | self._part_clues(one, role, total)
        return clues | {"optional charge": 1}

    def _total_clues(self, value: Decimal, role: str) -> dict[str, float]:
        sums = self._arithmetic
        is_balance = value in sums.balances
        return {
            "sum holds": sums.confirms_total(value) or (is_balance and role == "due"),
            "could be a taxed sum": any(pair.total == value for pair in sums.taxed_pairs),
            "was paid": abs(value) in sums.paid,
            "sum of the items": value == sums.sum_of_items,
            "more is added": sums.is_base(value),
            "left after a deposit": is_balance and role != "due",
            "largest": abs(value) == self._largest,
            "far smaller": role != "due" and 0 < 4 * abs(value) < self._largest_total,
            "zero": not value and role != "due",
        }

    def _part_clues(self, part: LabelledAmount, role: str, total: Decimal) -> dict[str, float]:
        """Judge a net amount or a tax by whether it leads to the total."""
        sums, value, beside = self._arithmetic, part.amount.value, part.span.line.amounts
        additions = [
            one for one in (*sums.additions, *sums.taxed_pairs) if one.taxes and one.total - total in sums.roundings
        ]
        if role == "tax":
            is_part = any(sum(one.taxes) == value for one in additions)
            is_partial = any(value in one.taxes for one in additions)
        elif role == "net":
            is_part = any(one.total - sum(one.taxes) - value in sums.roundings for one in additions)
            is_partial = any(one.taxes for one in sums.additions if one.total == total)
        else:
            is_part, is_partial = any(one.base == value for one in additions), False
        parts_of_total = {one.base for one in sums.additions if one.total == total and not one.taxes} - {value}
        is_for_one_rate = any(
            one.value in parts_of_total or (one.is_percent and len(self._rates) > 1) for one in beside
        )
        return {
            "part of the total": is_part,
            "beside the total": is_part and any(one.value == total for one in beside),
            "one of several": not is_part and (is_partial or is_for_one_rate),
            "too large": role == "tax" and abs(value) * 2 > abs(total),
            "optional charge": role != "tax",
        }

    def _doubt(self, one: LabelledAmount, role: str | None, clues: dict[str, float]) -> float:
        """A sum that should hold and does not means that some amount was misread, perhaps this one."""
        sums = self._arithmetic
        if role and clues.get("own word missing"):  # The field may mean another tax or total than the usual one.
            return 0.4
        if role not in ("total", "due", "paid", "net", "subtotal", "tax"):
            return 0.0
        checks = ("sum holds", "was paid", "could be a taxed sum", "part of the total")
        if any(clues.get(name) for name in checks):
            return 0.0
        is_expected = sums.expects_addition or (sums.has_change and "was paid" in clues)
        return 0.35 if is_expected else 0.0 if clues.get("sum of the items") else 0.05
