"""Fill a list's fields from the bill's purchases, or else from the table whose header suits them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

from ..document import Document, Printed, Span, text_of
from ..glossary import concepts_in, is_general, plain_words
from ..roles import PAYMENTS, role_of
from ..subject import Subject
from .fields import field_roles, named_columns, value_in
from .grid import Grid, find_grid
from .header import Header
from .items import Item, items_of
from .purchases import Purchases, find_purchases

_OWN_ROLES = ("name", "quantity", "unit_price", "price")  # An item has these even where there is no header.
_PURCHASE_WORDS = {"lines", "purchases", "purchased", "bought", "ordered", "dishes", "services", "charges", "positions"}


@dataclass(frozen=True, slots=True)
class Table:
    """A row has no key where nothing is printed. `probability` is the chance that no row is missing or spurious."""

    rows: list[dict[str, Printed]]
    probability: float


@dataclass(frozen=True, slots=True)
class LineItems:
    """`lines` has the indices of the document's lines that the purchases and their headers occupy."""

    prices: list[Decimal]
    lines: set[int]


@lru_cache(maxsize=1)  # A document's totals and each of its lists ask for the same purchases.
def _bill(document: Document) -> tuple[Purchases, list[Item]] | None:
    purchases = find_purchases(document)
    return (purchases, items_of(purchases)) if purchases else None


def line_items(document: Document) -> LineItems | None:
    if not (bill := _bill(document)):
        return None
    _, items = bill
    lines = {line.index for item in items for line in item.lines}
    lines |= {line.index for item in items if item.entry.header for line in item.entry.header.lines}
    return LineItems([item.entry.price.value for item in items], lines)


def read_table(document: Document, columns: Mapping[str, Subject], name: str = "") -> Table | None:
    """`columns` are the fields of the list's objects, and `name` is the list's own name and description."""
    roles = field_roles(columns)
    bill = _bill(document) if _may_be_purchases(roles, name) else None
    grid = find_grid(document, columns, name)
    if bill and not (grid and _suits_better(grid, bill[0], columns, name)):
        return _purchase_table(*bill, columns, roles)
    return Table(grid.rows, 0.5 + 0.35 * grid.named / len(columns)) if grid else None


def _names_purchases(name: str) -> bool:
    return "item" in concepts_in(name) or bool(_PURCHASE_WORDS & set(plain_words(name)))


def _may_be_purchases(roles: dict[str, str | None], name: str) -> bool:
    has_numbers = any(role in _OWN_ROLES[1:] for role in roles.values())
    if _names_purchases(name):
        return has_numbers or len(roles) == 1 or "name" in roles.values()
    return has_numbers and role_of(concepts_in(name)) not in ("tax", "discount", *PAYMENTS)


def _suits_better(grid: Grid, purchases: Purchases, fields: Mapping[str, Subject], name: str) -> bool:
    header, roles = purchases.header, grid.header.roles
    if {"balance", "credit"} & set(roles) and "unit_price" not in roles:  # It is an account's statement.
        return True
    is_other_table = not header or header.lines[-1] not in grid.header.lines
    is_unsure = not header and not purchases.adds_up
    if is_other_table and (grid.is_titled or is_unsure) and not _names_purchases(name):
        return True
    wanted = field_roles(fields)
    if not header and "price" not in wanted.values() and grid.named > 1:  # A delivery note's weights are no prices.
        return True
    known = {key for key, role in wanted.items() if role in _OWN_ROLES}
    return grid.named > len(known.union(named_columns(fields, header) if header else ()))


def _purchase_table(
    purchases: Purchases, items: list[Item], fields: Mapping[str, Subject], roles: dict[str, str | None]
) -> Table | None:
    named = named_columns(fields, purchases.header) if purchases.header else {}
    if "name" not in roles.values():  # The first text that is nothing else, such as "dish", is the name.
        texts = [key for key, field in fields.items() if field.kind == "text" and not roles[key]]
        roles = roles | dict.fromkeys([key for key in texts if key not in named][:1] or texts[:1], "name")
    own = _own_fields(fields, roles, named, purchases.header)
    adds_up, rows = purchases.adds_up, []
    for item in items:
        row: dict[str, Printed] = {}
        for key, field in fields.items():
            if key in own:
                value = _own_value(item, roles[key], field, adds_up=adds_up)
            else:
                value = _other_value(item, named.get(key), roles[key], field)
            if value and field.accepts(value.value):
                row[key] = value
        rows += [row] if row else []
    probability = (0.97 if len(rows) > 1 else 0.9) if adds_up else 0.65 if purchases.header else 0.4
    return Table(rows, probability) if rows else None


def _own_fields(
    fields: Mapping[str, Subject], roles: dict[str, str | None], named: dict[str, int], header: Header | None
) -> set[str]:
    """Choose one field for each of an item's own values. A field such as "gross" keeps to the column of that name."""
    own: dict[str | None, str] = {}
    for key in sorted(fields, key=lambda key: not (header and key in named and header.roles[named[key]] == roles[key])):
        heading = header.headings[named[key]] if header and key in named else None
        words = {concept for concept in fields[key].concepts if not is_general(concept)}
        is_elsewhere = heading and heading.role != roles[key] and words & set(concepts_in(heading.text))
        if roles[key] in _OWN_ROLES and not is_elsewhere:
            own.setdefault(roles[key], key)
    return set(own.values())


def _own_value(item: Item, role: str | None, field: Subject, *, adds_up: bool) -> Printed | None:
    if role == "name":
        certainty = 0.93 if len(item.name) == len(item.lines) == 1 else 0.8
        return Printed(text_of(item.name), tuple(item.name), certainty) if item.name else None
    span = {"quantity": item.quantity, "unit_price": item.unit_price}.get(role or "", item.entry.span)
    if not span or not (value := value_in(span, field)):
        return None
    if item.is_product or (adds_up and role == "price"):
        return replace(value, certainty=0.99)
    return replace(value, certainty=value.certainty * (0.5 if item.quantity and item.unit_price else 0.85))


def _other_value(item: Item, column: int | None, role: str | None, field: Subject) -> Printed | None:
    """Read a field such as a code or a tax rate from its column, or else by its form."""
    header = item.entry.header
    forms = {"tax_rate": r"[\d.,]+ ?%", "code": r"\b\d{5,}\b(?![.,]\d)", "date": r".+"}
    for line in item.lines:
        span, certainty = header.split(line).get(column) if header and column is not None else None, 0.9
        if column is None and role in forms and (role != "date" or field.kind != "text"):
            found = [Span(line, *one.span()) for one in re.finditer(forms[role], line.text)]
            in_name = [(name.start, name.end) for name in item.name if name.line is line]
            outside = (one for one in found if not any(start <= one.start and one.end <= end for start, end in in_name))
            span, certainty = next(outside, None), 0.7
        if span and (value := value_in(span, field)):
            return replace(value, certainty=value.certainty * certainty)
    return None
