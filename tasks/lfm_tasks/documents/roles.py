"""What part an amount plays in a bill, going by the concepts of its label or of a field's name."""

from collections.abc import Sequence

# The first of these concepts in a label decides, even beside "total": a "total discount" is a discount.
_DECIDING = ("change", "points", "exchange", "carried", "quantity", "discount", "tip", "shipping", "fee")
TOTALS = ("gross", "due", "total")  # The roles that may be the sum to pay.
PAYMENTS = ("cash", "card", "paid")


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
