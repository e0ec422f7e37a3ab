"""Read a page's words from its pixels, one page at a time. This module is quick to import."""

import ctypes
import importlib.util
import math
import os
import sys
import threading
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from ..background import stop_if_abandoned
from ..errors import ImageError, first_line
from . import large, pdf  # noqa: F401 (A fork takes locks in the reverse order of import, and must take ours first.)
from .page import Page
from .words import PageWords

if TYPE_CHECKING:
    from .ocr_networks import Networks

INSTALL = "pip install 'llm-lfm[ocr]'"
ENOUGH_PIXELS = 6_000_000  # A larger picture is decoded at a smaller size, down to this.
ENOUGH_WIDTH = 1000  # But a long receipt keeps this width.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A fork waits for the page, so the child inherits no lock inside the runtime.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def is_installed() -> bool:
    return importlib.util.find_spec("rapidocr") is not None


def read_words(page: Page, name: str, threads: int | None) -> PageWords:
    """`threads` defaults to the number of cores that this process may use."""
    if not is_installed():
        raise ImageError(f"Reading the words of {name} takes OCR, which needs an extra: {INSTALL}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with _lock:
        try:
            return _read(page, name, threads or cores or 1)
        finally:
            # glibc keeps what each thread has freed for that thread, so memory would grow with the number of threads.
            if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
                libc.malloc_trim(0)


def _read(page: Page, name: str, threads: int) -> PageWords:
    stop_if_abandoned()
    networks = _networks()
    import numpy as np

    from .ocr_lines import LineReader
    from .ocr_words import words_in

    width, height = page.size
    if isinstance(page, pdf.PdfPage) and min(width, height) < ENOUGH_WIDTH:
        scale = min(ENOUGH_WIDTH / min(width, height), math.sqrt(2 * ENOUGH_PIXELS / (width * height)))
        page = replace(page, size=(width := round(width * scale), height := round(height * scale)))
    scale = min(1, max(math.sqrt(ENOUGH_PIXELS / (width * height)), ENOUGH_WIDTH / min(width, height)))
    picture = page.render(name, (math.ceil(width * scale), math.ceil(height * scale)))
    size, pixels = picture.size, np.frombuffer(picture.tobytes("raw", "BGR"), np.uint8)
    del picture
    return words_in(LineReader(networks, pixels.reshape(size[1], size[0], 3), threads).read(), size)


@cache
def _networks() -> "Networks":
    try:
        from .ocr_networks import Networks
    except ImportError as error:
        advice = "If opencv-python is installed, replace it with opencv-python-headless. Otherwise run"
        raise ImageError(f"OCR cannot start ({first_line(error)}). {advice}: {INSTALL}") from error
    return Networks()
