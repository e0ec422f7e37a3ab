"""Find which of a bill's printed amounts add up to others. Nothing here makes an amount that is not printed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations

from .roles import PAYMENTS, TOTALS

MAX_TERMS = 4  # Of each sort. With more, some subset would add up by chance.
MAX_TAX_RATE = Decimal("0.29")
MAX_UNLABELLED = 60
CENT = Decimal("0.01")

RoleAndValue = tuple[str | None, Decimal]


@dataclass(frozen=True, slots=True)
class Addition:
    """`base`, the `taxes` and any charges or discounts add up to `total`."""

    base: Decimal
    taxes: tuple[Decimal, ...]
    total: Decimal


class Arithmetic:
    """`amounts` are those outside the table of items, in their printed order. `prices` are those in it."""

    def __init__(self, amounts: Sequence[RoleAndValue], prices: Sequence[Decimal]) -> None:
        self._amounts = amounts
        self._places = {value: place for place, (_, value) in reversed(list(enumerate(amounts)))}  # The first of each.
        self.sum_of_items = sum(prices, Decimal()) if prices else None
        self.roundings = {Decimal(), *(sign * value for value in self._with_role("rounding")[:2] for sign in (1, -1))}
        self.additions = list(dict.fromkeys(self._labelled_additions()))
        self.taxed_pairs = list(self._unlabelled_additions())
        payments, changes = self._with_role(*PAYMENTS), self._with_role("change")
        self.paid = {abs(given) - abs(change) for given in payments for change in changes}
        self.paid |= {abs(given) for given in self._with_role("card", *([] if changes else ["cash"]))}
        self.has_change = any(changes) and bool(payments)
        deposits = [abs(value) for value in self._with_role("paid") if value]
        self.balances = {total - deposit for total in self._with_role(*TOTALS) for deposit in deposits}
        # If these are printed and no sum holds, one of the amounts was misread.
        self.expects_addition = any(self._with_role("tax")) and any(self._with_role("subtotal", "net"))

    def confirms_total(self, value: Decimal) -> bool:
        return any(addition.total == value for addition in self.additions)

    def is_base(self, value: Decimal) -> bool:
        """Whether something is added to this amount to give a further one."""
        return any(addition.base == value != addition.total for addition in self.additions)

    def _with_role(self, *roles: str | None) -> list[Decimal]:
        return list(dict.fromkeys(value for role, value in self._amounts if role in roles))

    def _labelled_additions(self) -> Iterable[Addition]:
        bases = self._with_role("subtotal", "net", "amount", "total", "gross")[-3 * MAX_TERMS :]
        bases += [self.sum_of_items] if self.sum_of_items else []
        taxes = [value for role, value in self._amounts if role == "tax" and value][-MAX_TERMS - 1 :]
        extras = [value for value in self._with_role("shipping", "fee") if value]
        extras += [-abs(value) for value in self._with_role("discount") if value]
        totals = set(self._with_role(*TOTALS, *PAYMENTS, "net", "amount", "balance", None))
        for some_taxes in _subsets(taxes):
            for extra in {
                sum(some) + rounding for some in _subsets(extras[-MAX_TERMS:]) for rounding in self.roundings
            }:
                for base in bases:
                    total = base + sum(some_taxes) + extra
                    if total == base or total not in totals or abs(sum(some_taxes, Decimal())) >= abs(base):
                        continue
                    # Rounding may be printed without its sign, so only the order tells which amount was rounded.
                    if some_taxes or self._places.get(base, -1) < self._places[total]:
                        yield Addition(base, some_taxes, total)
        # A summary of taxes has a gross amount for each rate.
        for parts in _subsets(self._with_role("gross")[-MAX_TERMS:]):
            if len(parts) > 1 and sum(parts) in self._with_role(*TOTALS):
                yield from (Addition(part, (), sum(parts, Decimal())) for part in parts if all(parts))
        # A tip is part of the total only if the bill itself calls the sum a total.
        for tip in self._with_role("tip")[-MAX_TERMS:]:
            yield from (
                Addition(base, (), base + tip) for base in bases if tip and base + tip in self._with_role(*TOTALS)
            )

    def _unlabelled_additions(self) -> Iterable[Addition]:
        """An amount and a share of it that could be tax, whose sum is printed. This needs no known language."""
        values = [value for _, value in self._amounts if value.as_tuple().exponent in (-2, -3)][-MAX_UNLABELLED:]
        for tax, base in combinations(sorted(set(values), key=abs), 2):
            if base and 2 * CENT < tax / base < MAX_TAX_RATE and base + tax in self._places:
                yield Addition(base, (tax,), base + tax)


def _subsets(values: Sequence[Decimal]) -> list[tuple[Decimal, ...]]:
    return [subset for size in range(len(values) + 1) for subset in combinations(values, size)]
