"""Read a list of objects from a document's table."""

from .table import LineItems, Table, line_items, read_table

__all__ = ["LineItems", "Table", "line_items", "read_table"]
