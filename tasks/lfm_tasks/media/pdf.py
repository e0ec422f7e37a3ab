"""A PDF's pages as pictures. They are measured at once, and rendered only when a model needs their pixels."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import ImageError, first_line

if TYPE_CHECKING:
    import PIL.Image

# PDFium allows 1,024 bytes before the header, such as a printer's or a web server's. After such bytes an object must
# follow, so that neither a text that mentions the header nor an archive of PDFs is taken for one.
SIGNATURE = rb"[\xef\xbb\xbf \t\r\n\0]{0,1024}%PDF-|(?!PK\x03\x04|.{257}ustar).{0,1024}%PDF-\d\.\d.{0,512}?\d\s{1,2}obj"
LONG_SIDE_PIXELS = 2048  # No supported model uses more pixels than this.
_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents.
if hasattr(os, "register_at_fork"):  # A child that inherited the lock while it was held would wait forever.
    _release = _pdfium_lock.release
    os.register_at_fork(before=_pdfium_lock.acquire, after_in_parent=_release, after_in_child=_release)
# Inside `keeping_open`, this holds the bytes and the handle of the document that was used last.
_kept: ContextVar[dict[bytes, Any] | None] = ContextVar("kept", default=None)


@dataclass(frozen=True, slots=True)
class PdfPage:
    document: bytes
    document_digest: str
    number: int
    size: tuple[int, int]

    def digest(self) -> str:
        return f"{self.document_digest}-page{self.number - 1}"

    def render(self, name: str, at_least: tuple[int, int] | None) -> PIL.Image.Image:
        with opened(self.document, name) as document, closing(document[self.number - 1]) as page:
            bitmap = page.render(scale=max(self.size) / max(*page.get_size(), 1))
            picture: PIL.Image.Image = bitmap.to_pil().convert("RGB").resize(self.size)
            bitmap.close()
            return picture


def read_pages(data: bytes, name: str, max_pages: int) -> list[PdfPage]:
    with opened(data, name) as document:
        if not 0 < len(document) <= max_pages:
            raise ImageError(f"{name} has {len(document)} pages, and the limit is {max_pages:,}. Split it.")
        sizes = [document.get_page_size(index) for index in range(len(document))]
    digest = hashlib.sha256(data).hexdigest()
    return [PdfPage(data, digest, number, _in_pixels(*size)) for number, size in enumerate(sizes, 1)]


def _in_pixels(width: float, height: float) -> tuple[int, int]:
    scale = LONG_SIDE_PIXELS / max(width, height, 1)
    return max(1, round(width * scale)), max(1, round(height * scale))


@contextmanager
def keeping_open() -> Iterator[None]:
    """Keep a document open from one page to the next. Opening it takes time in proportion to its number of pages."""
    kept: dict[bytes, Any] = {}
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        with _pdfium_lock:
            _close(kept)


def _close(documents: dict[bytes, Any]) -> None:
    while documents:
        documents.popitem()[1].close()


@contextmanager
def opened(data: bytes, name: str) -> Iterator[Any]:
    """Hold PDFium's lock, and give the open document."""
    try:
        import pypdfium2
    except ImportError:
        raise ImageError(f"{name} is a PDF, which needs an extra: pip install 'llm-lfm[pdf]'") from None
    try:
        with _pdfium_lock:
            if (kept := _kept.get()) is None:
                with pypdfium2.PdfDocument(data) as document:
                    document.init_forms()  # Otherwise filled-in fields are blank.
                    yield document
                return
            if data not in kept:
                _close(kept)
                kept[data] = pypdfium2.PdfDocument(data)
                kept[data].init_forms()
            yield kept[data]
    except pypdfium2.PdfiumError as error:
        if "password" in str(error):
            raise ImageError(f"{name} is a PDF that is encrypted with a password. Save a copy without it.") from error
        raise ImageError(f"{name} is a damaged PDF: {first_line(error)} Download or save it again.") from error
