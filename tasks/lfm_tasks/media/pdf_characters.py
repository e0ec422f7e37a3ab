"""Group the characters that PDFium finds on a page into words, and those into runs along one line."""

import ctypes
import math
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pypdfium2 import raw

from .layout import CELL_GAP_HEIGHTS
from .words import Box, enclosing

SPACE_HEIGHTS = 0.1  # A narrower gap is not a space.
MIN_SPACED_LETTERS = 4
WHITE = 245  # A lighter level of colour passes for paper.
LINE_END_HYPHEN, SOFT_HYPHEN, UNKNOWN = 2, 0xAD, 0xFFFD  # The first is PDFium's own mark.
_SPACES = [9, 10, 13, 0x20, 0xA0, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
_PLAIN = {
    LINE_END_HYPHEN: "-",
    SOFT_HYPHEN: "-",  # One that has a width is drawn, and may be a minus sign.
    **dict.fromkeys([0x2010, 0x2011], "-"),
    **dict.fromkeys([0x200B, 0x200C, 0x200D, 0x200E, 0x200F, 0x2060, 0xFEFF], ""),
    **{ligature: unicodedata.normalize("NFKC", chr(ligature)) for ligature in range(0xFB00, 0xFB07)},
}


class PdfWord(NamedTuple):
    text: str
    box: Box  # On the displayed page.
    degrees: int  # The direction of writing there, clockwise.
    is_transparent: bool
    is_white: bool
    follows_space: bool  # A typed space comes before it, and not just a gap.


def words_in(page: Any, text: Any, size: tuple[int, int]) -> list[PdfWord]:
    """Return the words in the order in which they are drawn, with the page scaled to this width and height."""
    every = range(raw.FPDFText_CountChars(text))
    codes = np.array([raw.FPDFText_GetUnicode(text, index) for index in every], int).clip(max=0x10FFFF)
    is_space = np.isin(codes, _SPACES)
    # PDFium adds spaces of its own at gaps, some of them inside words.
    typed = [index for index in np.flatnonzero(is_space).tolist() if not raw.FPDFText_IsGenerated(text, index)]
    drawn = np.flatnonzero(~is_space).tolist()
    codes[[index for index in drawn if raw.FPDFText_HasUnicodeMapError(text, index)]] = UNKNOWN
    boxes = _boxes(page, text, drawn, size)
    if not (kept := ~_is_extra(codes[drawn], boxes)).any():
        return []
    indices, boxes = np.array(drawn)[kept], boxes[kept]
    codes, is_typed = codes[indices], np.diff(np.searchsorted(typed, indices), prepend=-1) > 0
    starts = np.flatnonzero(is_typed | _follows_gap(codes, boxes, np.diff(np.cumsum(is_space)[indices]) > 0))
    corners = np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])
    characters, turn = "".join(map(chr, codes.tolist())), page.get_rotation()
    words, last_object, style = [], None, (0, False, False)
    for (start, end), box in zip(pairwise([*starts.tolist(), len(codes)]), corners.tolist(), strict=True):
        index = int(indices[start])
        if (text_object := bytes(raw.FPDFText_GetTextObject(text, index))) != last_object:
            last_object, style = text_object, (_degrees(text, index, turn), *_paint(text, index))
        words.append(PdfWord(_plain(characters[start:end]), Box(*box), *style, bool(is_typed[start])))
    return [word for word in words if word.text]


def _boxes(page: Any, text: Any, indices: list[int], size: tuple[int, int]) -> NDArray[Any]:
    """Return [characters, 4]: each one's left, top, right and bottom."""
    rectangles = (raw.FS_RECTF * len(indices))()
    for index, rectangle in zip(indices, rectangles, strict=True):
        raw.FPDFText_GetLooseCharBox(text, index, rectangle)
    corners = np.nan_to_num(np.frombuffer(rectangles, np.float32).reshape(-1, 2, 2)).astype(float)
    left, bottom, right, top = page.get_bbox()
    x, y = (corners[..., 0] - left) / (right - left or 1), (top - corners[..., 1]) / (top - bottom or 1)
    for _ in range(page.get_rotation() // 90):
        x, y = 1 - y, x
    x, y = x * size[0], y * size[1]
    return np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)


def _is_extra(codes: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any]:
    """Mark each soft hyphen that is not drawn, and each letter that is drawn a second time to look bold."""
    sides = boxes[:, 2:] - boxes[:, :2]
    shifts = np.abs(np.diff(boxes[:, :2], axis=0, prepend=0)).sum(axis=1)  # A ligature's letters share one box.
    is_copy = (np.diff(codes, prepend=-1) == 0) & (shifts > 0) & (shifts < 0.08 * sides.max(axis=1))
    return np.asarray(is_copy | (codes == SOFT_HYPHEN) & (sides.min(axis=1) == 0))


def _follows_gap(codes: NDArray[Any], boxes: NDArray[Any], is_spaced: NDArray[Any]) -> NDArray[Any]:
    before, after = boxes[:-1], boxes[1:]
    gaps = np.hstack([after[:, :2] - before[:, 2:], before[:, :2] - after[:, 2:]]).max(axis=1)
    sizes = (before[:, 2:] - before[:, :2]).max(axis=1)
    is_wide = gaps > sizes * np.where(is_spaced, SPACE_HEIGHTS, CELL_GAP_HEIGHTS)
    # Lines may touch, so a move to the next one need not leave a gap.
    overlaps = np.minimum(before[:, 2:], after[:, 2:]) - np.maximum(before[:, :2], after[:, :2])
    is_off_line = is_spaced & (overlaps.max(axis=1) < 0.6 * sizes)
    return np.append(True, is_wide | is_off_line | (codes[:-1] == LINE_END_HYPHEN))


def _plain(characters: str) -> str:
    if characters.isascii() and characters.isprintable():
        return characters
    # PDFium gives a character beyond U+FFFF as two halves.
    whole = characters.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", whole).translate(_PLAIN)


def _degrees(text: Any, index: int, page_turn: int) -> int:
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(text, index, matrix)
    sign = math.copysign(1, raw.FPDFText_GetFontSize(text, index))
    return round(page_turn - math.degrees(math.atan2(sign * matrix.b, sign * matrix.a))) % 360


def _paint(text: Any, index: int) -> tuple[bool, bool]:
    """Tell whether a character is transparent, and whether it is plain white."""
    red, green, blue, alpha = (ctypes.c_uint(255) for _ in range(4))
    raw.FPDFText_GetFillColor(text, index, red, green, blue, alpha)
    mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(text, index))
    is_transparent = alpha.value == 0 or mode in (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
    return is_transparent, mode == raw.FPDF_TEXTRENDERMODE_FILL and min(red.value, green.value, blue.value) > WHITE


def upright(word: PdfWord) -> Box:
    """Return the word's box, on a page that is turned so that the word runs from left to right."""
    if not word.degrees:
        return word.box
    left, top, right, bottom = word.box
    cos, sin = math.cos(math.radians(word.degrees)), math.sin(math.radians(word.degrees))
    corners = [(x * cos + y * sin, y * cos - x * sin) for x in (left, right) for y in (top, bottom)]
    return enclosing(Box(x, y, x, y) for x, y in corners)


def in_runs(words: list[PdfWord]) -> Iterator[list[PdfWord]]:
    """Split the words wherever the next one does not follow closely on the same line."""
    places = [upright(word) for word in words]
    starts = [
        index
        for index, (a, b) in enumerate(pairwise(places), 1)
        if words[index].degrees != words[index - 1].degrees
        or abs(b.top - a.top) + abs(b.bottom - a.bottom) > 0.4 * b.height
        or not 0 < b.left - a.right < 2 * b.height
    ]
    for start, end in pairwise([0, *starts, len(words)] if words else []):
        yield list(_join_spaced_letters(words[start:end]))


def _join_spaced_letters(run: list[PdfWord]) -> Iterator[PdfWord]:
    """Make one word of a heading such as I N V O I C E. Digits with typed spaces, and lines of dots, stay apart."""
    if sum(len(word.text) == 1 for word in run) < MIN_SPACED_LETTERS:
        yield from run
        return
    starts = [
        index
        for index, (a, b) in enumerate(pairwise(run), 1)
        if len(a.text + b.text) > 2 or (b.follows_space and not (a.text + b.text).isalpha())
    ]
    for start, end in pairwise([0, *starts, len(run)]):
        letters = run[start:end]
        if len(letters) < MIN_SPACED_LETTERS or 2 * sum(one.text.isalnum() for one in letters) < len(letters):
            yield from letters
            continue
        gaps = [(b.left - a.right) / b.height for a, b in pairwise(map(upright, letters))]
        widest = median(gaps) + 1.5 * SPACE_HEIGHTS if median(gaps) < CELL_GAP_HEIGHTS else 0
        for first, last in pairwise([0, *(index for index, gap in enumerate(gaps, 1) if gap > widest), len(letters)]):
            part = letters[first:last]
            yield part[0]._replace(text="".join(one.text for one in part), box=enclosing(one.box for one in part))
