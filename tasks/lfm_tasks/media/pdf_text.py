"""The words that a PDF page holds as text. They count only if they are what a person sees on the page."""

import ctypes
import math
import re
from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pypdfium2 import raw

from .layout import in_rows_by_direction
from .pdf import PdfPage, opened
from .pdf_characters import WHITE, PdfWord, in_runs, upright, words_in
from .words import Box, Cell, PageWords, TextRow, Word

CHECK_PIXELS = 900  # The long side of the rendering that shows which words can be seen.
MIN_CONTRAST = 12  # In levels of grey, out of 255.
MIN_HEIGHT_PIXELS = 2.5  # Smaller text is a speck.
MAX_OTHER_INK = 2  # A page is read as a picture if it has this many times more ink outside its words than in them.
FRAME_INK = 20  # The corners of a frame do not make an empty page a picture.
# Control characters, private-use characters and the replacement character show a font with no usable encoding.
_UNREADABLE = re.compile("[\0-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff\U000f0000-\U0010ffff]")


def read_words(source: PdfPage, name: str) -> PageWords | None:
    """Return the page's words, or None if only OCR can tell what it shows."""
    with opened(source.document, name) as document:
        _merge_annotations(document, source.number - 1)
        with closing(document[source.number - 1]) as page, closing(page.get_textpage()) as text:
            grey = _in_grey(page)
            height, width = grey.shape
            words = [] if _ends_with_a_scan(page) else words_in(page, text.raw, (width, height))
    # One unreadable glyph on its own is a bullet or an icon.
    words = [word for word in words if not word.is_transparent and not _UNREADABLE.fullmatch(word.text)]
    words, is_picture = _seen(words, grey)
    if is_picture or any(_UNREADABLE.search(word.text) for word in words):
        return None
    runs: dict[int, list[list[Word]]] = {}
    for run in in_runs(words):
        runs.setdefault(run[0].degrees, []).append([_as_word(word, width, height) for word in run])
    rows = in_rows_by_direction(runs.values())
    stacked = [(a, b) for row in rows for cell in row.cells for a, b in pairwise(cell.words) if _overlap(a, b)]
    if any(a.text != b.text and min(len(a.text), len(b.text)) > 1 for a, b in stacked):
        return None  # One of the two is hidden, such as an amount that was covered and typed over.
    copies = {id(b) for a, b in stacked if a.text == b.text}  # They give a bold look or a shadow.
    return tuple(
        TextRow(tuple(Cell(tuple(word for word in cell.words if id(word) not in copies)) for cell in row.cells))
        for row in rows
    )


def _merge_annotations(document: Any, index: int) -> None:
    """Make filled fields and typed notes part of the page's text. This changes only the copy in memory."""
    with closing(document[index]) as page:
        if raw.FPDFPage_GetAnnotCount(page):
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)


def _ends_with_a_scan(page: Any) -> bool:
    """Some scanners hide the text that they read under the picture."""
    for index in reversed(range(raw.FPDFPage_CountObjects(page))):
        item = raw.FPDFPage_GetObject(page, index)
        if (kind := raw.FPDFPageObj_GetType(item)) == raw.FPDF_PAGEOBJ_TEXT:
            break
        if kind == raw.FPDF_PAGEOBJ_IMAGE:
            left, bottom, right, top = edges = [ctypes.c_float() for _ in range(4)]
            raw.FPDFPageObj_GetBounds(item, *edges)
            if (right.value - left.value) * (top.value - bottom.value) > 0.8 * math.prod(page.get_size()):
                return True
    return False


def _in_grey(page: Any) -> NDArray[np.int16]:
    with closing(page.render(scale=CHECK_PIXELS / max(*page.get_size(), 1), grayscale=True)) as bitmap:
        return np.array(bitmap.to_numpy().reshape(bitmap.height, bitmap.width), np.int16)


def _seen(words: list[PdfWord], grey: NDArray[np.int16]) -> tuple[list[PdfWord], bool]:
    """Return the words that leave ink, and whether the page is mostly something else.

    Text leaves no ink if it is off the page, covered, clipped or in the colour of its background.
    """
    # Only corners and curves count as ink. Letters are full of them, while rules and plain fills have none.
    ink = np.pad(np.abs(np.diff(np.diff(grey, axis=0), axis=1)) > MIN_CONTRAST, (1, 0))
    seen, other = [], ink.copy()
    for word in words:
        left, top, right, bottom = word.box
        is_on_page = 0 <= (left + right) / 2 < ink.shape[1] and 0 <= (top + bottom) / 2 < ink.shape[0]
        area = np.s_[int(max(top, 0)) : int(bottom) + 1, int(max(left, 0)) : int(right) + 2]
        if (
            is_on_page
            and upright(word).height >= MIN_HEIGHT_PIXELS
            and np.count_nonzero(ink[area]) >= max(1, sum(map(str.isalnum, word.text)))
            and not (word.is_white and np.median(grey[area]) > WHITE)  # It may cut through a rule or other text.
        ):
            seen.append(word)
            other[area] = False
    outside = np.count_nonzero(other)
    return seen, bool(outside > MAX_OTHER_INK * (np.count_nonzero(ink) - outside) + FRAME_INK)


def _as_word(word: PdfWord, width: int, height: int) -> Word:
    left, top, right, bottom = word.box
    box = Box(max(left / width, 0), max(top / height, 0), min(right / width, 1), min(bottom / height, 1))
    return Word(word.text, box, upright(word))


def _overlap(first: Word, second: Word) -> bool:
    a, b = first.place, second.place
    return b.left < a.right and a.shared_width(b) > 0.5 * min(a.right - a.left, b.right - b.left)
