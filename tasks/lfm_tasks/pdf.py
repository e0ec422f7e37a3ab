"""Render a PDF's pages as pictures."""

import io
import threading
from collections.abc import Iterator

from .errors import ImageError, first_line
from .limits import MAX_PDF_PAGES

LONG_SIDE_PIXELS = 2048  # The most that any supported model looks at.
_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents.


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n\0").startswith(b"%PDF-")


def render(data: bytes, name: str) -> list[bytes]:
    """Return each page as a PNG file, which keeps a long document small in memory."""
    try:
        import pypdfium2
    except ImportError:
        raise ImageError(f"{name} is a PDF, which needs an extra: pip install 'llm-lfm[pdf]'") from None
    with _pdfium_lock:
        try:
            return list(_pages(data, name))
        except pypdfium2.PdfiumError as error:
            raise ImageError(
                f"Cannot open the PDF {name}: {first_line(error)} Save a copy that is whole and has no password."
            ) from error


def _pages(data: bytes, name: str) -> Iterator[bytes]:
    import pypdfium2

    with pypdfium2.PdfDocument(data) as document:
        if not 0 < len(document) <= MAX_PDF_PAGES:
            raise ImageError(f"{name} has {len(document)} pages, and the limit is {MAX_PDF_PAGES}. Split it.")
        document.init_forms()  # Otherwise filled-in fields render blank.
        for page in document:
            bitmap = page.render(scale=LONG_SIDE_PIXELS / max(*page.get_size(), 1))
            file = io.BytesIO()
            bitmap.to_pil().save(file, "PNG", compress_level=1)
            bitmap.close()
            page.close()
            yield file.getvalue()
