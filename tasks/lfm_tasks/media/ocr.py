"""Read a page's words from its pixels, one page at a time. This module is quick to import."""

import importlib.util
import os
import threading

from ..errors import ImageError
from . import large, pdf  # noqa: F401 (A fork takes locks in the reverse order of import, and ours must come first.)
from .page import Page
from .words import PageWords

INSTALL = "pip install 'llm-lfm[ocr]'"
MAX_PIXELS = 6_000_000  # A larger picture may be decoded at a smaller size, down to this.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A fork waits for the page, so the child inherits no lock inside the runtime.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def is_installed() -> bool:
    return importlib.util.find_spec("rapidocr") is not None


def read_words(page: Page, name: str, threads: int | None) -> PageWords:
    if not is_installed():
        raise ImageError(f"Reading the words of {name} takes OCR, which needs an extra: {INSTALL}")
    width, height = page.size
    scale = min(1, (MAX_PIXELS / (width * height)) ** 0.5)
    with _lock:
        from .ocr_page import read_picture

        picture = page.render(name, (max(1, int(width * scale)), max(1, int(height * scale))))
        return read_picture(picture, threads or os.cpu_count() or 1)
