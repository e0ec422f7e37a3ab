"""Match the fields of a list's objects with the columns of a table."""

from collections.abc import Mapping

from ..document import Printed, Span
from ..glossary import concepts_in, is_general, plain_words
from ..subject import Subject
from ..values import values_in
from .header import Header, Heading, column_role

NUMBERS = ("number", "integer")


def field_roles(fields: Mapping[str, Subject]) -> dict[str, str | None]:
    """Say what each field holds. "Price" is the line's amount, unless another field is."""
    roles = {key: column_role(field.name) or column_role(field.description) for key, field in fields.items()}
    for key, field in fields.items():
        is_per_unit = {"unit", "rate"} & {*field.concepts, *field.described_concepts} or "per" in field.name.split()
        if field.kind in ("date", "date-time"):
            roles[key] = "date"
        elif field.kind in NUMBERS and roles[key] in ("unit", "name", "code") and "sku" not in field.concepts:
            roles[key] = "quantity" if roles[key] == "unit" or "of" in field.name.split() else None
        elif roles[key] == "unit_price" and not is_per_unit and "price" not in roles.values():
            roles[key] = "price"
    keys = {role: key for key, role in reversed(roles.items())}
    if "price" in keys and "quantity" not in keys:  # In "amount" and "price", an integer amount counts the pieces.
        amounts = [key for key, role in roles.items() if role == "price" and fields[key].kind == "integer"]
        if amounts and "unit_price" in keys and fields[keys["unit_price"]].kind == "number":
            roles[amounts[0]], roles[keys["unit_price"]] = "quantity", "price"
    return roles


def named_columns(fields: Mapping[str, Subject], header: Header) -> dict[str, int]:
    """Give each field the column whose heading is most like it, if any is. No column serves two fields."""
    roles = field_roles(fields)
    scores = [
        (_likeness(field, roles[key], heading), key, column)
        for key, field in fields.items()
        for column, heading in enumerate(header.headings)
    ]
    columns: dict[str, int] = {}
    for score, key, column in sorted(scores, key=lambda one: -one[0]):
        if score >= 0.5 and key not in columns and column not in columns.values():
            columns[key] = column
    return columns


def _likeness(field: Subject, role: str | None, heading: Heading) -> float:
    printed = set(concepts_in(heading.text))
    shared = sum(0.5 if is_general(concept) else 1 for concept in printed & set(field.concepts))
    described = sum(0.25 if is_general(concept) else 0.5 for concept in printed & set(field.described_concepts))
    is_same_word = bool(set(plain_words(field.name)) & set(plain_words(heading.text)))
    is_other_role = bool(role and heading.role and {role, heading.role} - {"price", "amount", "unit_price"})
    same_role = 1.0 if role and role == heading.role else -0.5 * is_other_role
    if role == "price" and heading.role == "debit":
        same_role = 0.6  # One amount stands for a statement's debits and credits.
    return shared + described + is_same_word + same_role - 0.01 * len(printed) * (shared > 0.5)


def value_in(span: Span, field: Subject) -> Printed | None:
    return next((value for value in values_in(span, field.kind) if field.accepts(value.value)), None)
