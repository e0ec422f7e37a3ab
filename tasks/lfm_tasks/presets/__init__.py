"""The built-in tasks. Each file stands alone, and can be copied as the start of a new task."""

from .alt_text import AltText
from .caption import Caption
from .classify import Classify
from .detect import Box, Detect
from .image_analysis import Analysis, ImageAnalysis
from .invoice import Invoice, InvoiceData
from .ocr import Ocr
from .receipt import Receipt, ReceiptData
from .tags import Tags

PRESETS: dict[str, type] = {
    task.name: task for task in (ImageAnalysis, Caption, AltText, Tags, Classify, Ocr, Receipt, Invoice, Detect)
}

__all__ = [
    "AltText", "Analysis", "Box", "Caption", "Classify", "Detect", "ImageAnalysis", "Invoice", "InvoiceData", "Ocr",
    "Receipt", "ReceiptData", "Tags",
]  # fmt: skip
