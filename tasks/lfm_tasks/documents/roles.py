"""What part an amount plays in a bill, going by the concepts of its label or of a field's name."""

from collections.abc import Sequence

from .glossary import OWN_WORD, is_general
from .subject import Subject

# The first of these concepts in a label decides, even beside "total": a "total discount" is a discount.
_DECIDING = ("change", "points", "exchange", "carried", "quantity", "discount", "tip", "shipping", "fee")
TOTALS = ("gross", "due", "total")  # The roles that may be the sum to pay.
PAYMENTS = ("cash", "card", "paid")
_NOT_MONEY = ("quantity", "points", "exchange", "carried", "tax_id")
# A name such as `order_total` or `total_eur` still means the sum to pay.
_FILLERS = {"document", "order", "~eur", "~usd", "~gbp", "~chf", "~euro", "~dolla", "~charg", "~money"}


def role_of(concepts: Sequence[str]) -> str | None:
    """Return "gross", "due", "total", "net", "subtotal", "tax", a way of paying, another concept, or None."""
    has = set(concepts)
    is_sum = bool(has & {"total", "amount", "subtotal"})
    if "tax" in has and has & {"including", "excluding"}:
        modifier = "excluding" if "excluding" in has else "including"
        if concepts.index(modifier) > concepts.index("tax") and not is_sum:
            return "tax"  # Such as "VAT inclusive".
        if modifier == "excluding":
            return "net"
        return "subtotal" if "subtotal" in has else "gross" if is_sum or "due" in has else "tax"
    if deciding := next((concept for concept in _DECIDING if concept in has), None):
        if deciding != "change" and is_sum and has & {"including", "excluding"}:  # Such as "total after discount".
            return "total" if "including" in has else "subtotal"
        return deciding
    if "tax" in has and "net" not in has and has != {"tax", "gross"}:
        return "tax_id" if "number" in has and not is_sum else "tax"
    if "subtotal" in has:
        return "subtotal"
    if "rounding" in has and "total" not in has:
        return "rounding"
    if "due" in has:
        return "due"
    for role in ("gross", "net", "cash", "card", "balance"):
        if role in has:
            return role
    if "paid" in has:
        return "total" if "total" in has else "paid"
    if "item" in has and "total" in has:
        return "subtotal" if concepts.index("item") < concepts.index("total") else "quantity"
    if "total" in has or has >= {"document", "amount"}:
        return "gross" if has & {"document", "rounding"} else "total"
    return "amount" if "amount" in has else None


def wanted_role(subject: Subject) -> str | None:
    """The part of a bill that the field asks for. None if it asks for some other number, such as a total weight."""
    concepts, described = subject.concepts, role_of(subject.described_concepts)
    role = "amount" if concepts == ("price",) else role_of(concepts)
    if role in ("amount", "total") and not all(is_general(concept) or concept in _FILLERS for concept in concepts):
        role = "paid" if "paid" in concepts else None if described in ("amount", "total") else described
    elif role in (None, "amount") or (role == "total" and described in ("net", "subtotal", "due")):
        role = described or role
    if role == "balance":
        return "due" if len(concepts) == 1 else None
    if role in _NOT_MONEY or "rate" in concepts:
        return None
    return "total" if role in ("gross", "amount") else role


def own_words_of(subject: Subject) -> set[str]:
    """The words that narrow a role, as "church" does in `church_tax`."""
    return {concept for concept in subject.concepts if concept.startswith(OWN_WORD)} - _FILLERS
