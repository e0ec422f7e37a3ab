"""Get a page's words from its own text or else by OCR, and remember those of the latest pages."""

from collections import OrderedDict

from ..background import ProcessLock
from . import ocr
from .page import Page
from .pdf import PdfPage
from .words import PageWords

MAX_CACHED_PAGES = 128
_recent: OrderedDict[str, PageWords] = OrderedDict()
_recent_lock = ProcessLock()
_ocr_lock = ProcessLock()


def own_words(page: Page, name: str, digest: str) -> PageWords | None:
    """Return the words that can be had without OCR, if there are any."""
    if not isinstance(page, PdfPage):
        return None
    from . import pdf_text

    with _recent_lock:
        if (words := _recall(digest)) is None and (words := pdf_text.read_words(page, name)) is not None:
            _remember(digest, words)
        return words


def read_words(page: Page, name: str, digest: str, threads: int | None) -> PageWords:
    if (words := own_words(page, name, digest)) is not None or (words := _recall(digest)) is not None:
        return words
    with _ocr_lock:  # OCR reads one page at a time anyway.
        if (words := _recall(digest)) is None:  # Another thread may have read it while this one waited.
            _remember(digest, words := ocr.read_words(page, name, threads))
        return words


def forget() -> None:
    with _recent_lock:
        _recent.clear()


def _recall(digest: str) -> PageWords | None:
    with _recent_lock:
        if digest in _recent:
            _recent.move_to_end(digest)
        return _recent.get(digest)


def _remember(digest: str, words: PageWords) -> None:
    with _recent_lock:
        _recent[digest] = words
        if len(_recent) > MAX_CACHED_PAGES:
            _recent.popitem(last=False)
