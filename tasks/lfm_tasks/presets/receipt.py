import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from lfm_tasks import JsonTask

MONEY = {"type": "number", "multipleOf": 0.01}
LINE = {"properties": {"name": {"type": "string", "maxLength": 60}, "price": MONEY}, "required": ["name", "price"]}
LINES: dict[str, Any] = {"type": "array", "items": {"type": "object", **LINE}}


@dataclass(frozen=True)
class Line:
    name: str
    price: Decimal


@dataclass(frozen=True)
class ReceiptData:
    """`adds_up` says whether the items' prices add up to the total. It is None if there are no items or no total."""

    company: str | None
    date: datetime.date | None
    total: Decimal | None
    items: tuple[Line, ...]
    adds_up: bool | None


class Receipt:
    """Read a receipt's company, date and total, and with `items` its lines."""

    name = "receipt"
    needs_pictures = True
    reads_documents = True
    stock_prompt = "Read this receipt."

    def __init__(self, items: bool = False, month_first: bool = False) -> None:
        self.prompt = self.stock_prompt + (" Its date is written month first." if month_first else "")
        fields: dict[str, Any] = {
            "company": {"type": ["string", "null"], "maxLength": 120},
            "date": {"type": ["string", "null"], "format": "date"},
            "total": MONEY | {"type": ["number", "null"]},
        }
        if items:
            fields["items"] = LINES
        self.schema = {"type": "object", "properties": fields, "required": list(fields)}

    @property
    def generation_schema(self) -> Any:
        """A small model that writes the list itself goes on repeating a line, unless the schema forbids that."""
        schema: Any = self.schema
        if not isinstance(schema, dict) or schema.get("properties", {}).get("items") != LINES:
            return schema
        return schema | {"properties": schema["properties"] | {"items": LINES | {"uniqueItems": True, "maxItems": 40}}}

    def parse(self, raw: str) -> ReceiptData:
        found = JsonTask("", self.schema).parse(raw)
        date = found["date"] and datetime.date.fromisoformat(found["date"])
        total = None if found["total"] is None else _money(found["total"])
        lines = tuple(Line(line["name"], _money(line["price"])) for line in found.get("items", ()))
        adds_up = sum(line.price for line in lines) == total if lines and total is not None else None
        return ReceiptData(found["company"], date, total, lines, adds_up)


def _money(amount: float) -> Decimal:
    return Decimal(f"{Decimal(repr(amount)):.2f}")
