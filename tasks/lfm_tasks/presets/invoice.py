import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from lfm_tasks import JsonTask

NUMBER = {"type": ["number", "null"]}
DATE = {"type": ["string", "null"], "format": "date"}
ITEM = {"name": {"type": "string", "maxLength": 300}, "quantity": NUMBER, "unit_price": NUMBER, "price": NUMBER}
FIELDS = {
    "company": {"type": ["string", "null"], "maxLength": 120, "description": "The supplier"},
    "invoice_number": {"type": ["string", "null"], "maxLength": 60},
    "date": DATE,
    "due_date": DATE,
    "currency": {"type": ["string", "null"], "pattern": "^[A-Z]{3}$"},
    "net": NUMBER,
    "tax": NUMBER,
    "total": NUMBER,
}


@dataclass(frozen=True)
class Item:
    name: str
    quantity: Decimal | None
    unit_price: Decimal | None
    price: Decimal | None


@dataclass(frozen=True)
class InvoiceData:
    """A value that is not printed is None.

    `adds_up` says whether net and tax give the total, and whether the items' prices give the net amount or the total.
    It is None if too little is printed for either check.
    """

    company: str | None
    invoice_number: str | None
    date: datetime.date | None
    due_date: datetime.date | None
    currency: str | None
    net: Decimal | None
    tax: Decimal | None
    total: Decimal | None
    items: tuple[Item, ...]
    adds_up: bool | None


class Invoice:
    """Read an invoice's supplier, number, dates, amounts and line items, from all its pages."""

    name = "invoice"
    needs_pictures = True
    reads_documents = True
    per = "document"
    prompt = stock_prompt = "Read this invoice."

    def __init__(self) -> None:
        self.schema: dict[str, Any] = _record(FIELDS | {"items": {"type": "array", "items": _record(ITEM)}})

    @property
    def generation_schema(self) -> dict[str, Any]:
        """A small model that writes the list itself goes on repeating a line, unless the schema forbids that."""
        fields = dict(self.schema["properties"])
        if "items" in fields:
            fields["items"] = fields["items"] | {"uniqueItems": True, "maxItems": 40}
        return self.schema | {"properties": fields}

    def parse(self, raw: str) -> InvoiceData:
        found = JsonTask("", self.schema).parse(raw)
        date, due_date = (found[key] and datetime.date.fromisoformat(found[key]) for key in ("date", "due_date"))
        net, tax, total = (_money(found[key]) for key in ("net", "tax", "total"))
        items = tuple(
            Item(item["name"], _decimal(item["quantity"]), _money(item["unit_price"]), _money(item["price"]))
            for item in found["items"]
        )
        adds_up = _adds_up(items, net, tax, total)
        return InvoiceData(
            found["company"],
            found["invoice_number"],
            date,
            due_date,
            found["currency"],
            net,
            tax,
            total,
            items,
            adds_up,
        )


def _adds_up(items: tuple[Item, ...], net: Decimal | None, tax: Decimal | None, total: Decimal | None) -> bool | None:
    if total is None:
        return None
    checks = [net + tax == total] if net is not None and tax is not None else []
    if prices := [item.price for item in items if item.price is not None]:
        checks.append(sum(prices) in (net, total, total - (tax or 0)))
    return all(checks) if checks else None


def _record(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields)}


def _decimal(number: float | None) -> Decimal | None:
    return None if number is None else Decimal(f"{Decimal(repr(number)).normalize():f}")


def _money(amount: float | None) -> Decimal | None:
    """Show two decimals, or more if more are printed."""
    number = _decimal(amount)
    return None if number is None else number + Decimal("0.00")
