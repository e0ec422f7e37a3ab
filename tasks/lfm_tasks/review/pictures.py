"""The pictures and printed words of the files that rows name. A file is never sent as it is, only drawn."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..documents.document import Document, Line
from ..errors import ImageError
from ..media import ocr, page_words
from ..media.page import Page
from ..outputs.report.pictures import SIDE_PIXELS, answered_pages, scaled, side_for_area
from ..outputs.rows import Row, path_of

LARGE_PIXELS = 5_000_000  # The area of a page, which must stay readable when the user zooms in.
_drawing = threading.BoundedSemaphore(3)  # Each thread that draws holds a decoded picture.


@dataclass(frozen=True, slots=True)
class _File:
    """The key of the caches. A file that changes on disk gets another `stamp`, and so is checked again."""

    uri: str
    sha256: str | None
    stamp: tuple[int, ...]


def page_sizes(row: Row) -> list[tuple[int, int]]:
    with _drawing:
        return [page.size for page in _pages(_file_of(row))]


def picture(row: Row, number: int, *, is_large: bool) -> bytes:
    """Return a page as a JPEG file."""
    with _drawing:
        return (_large if is_large else _thumbnail)(_file_of(row), number)


def printed_words(row: Row, number: int) -> list[dict[str, Any]]:
    """Return a page's words in reading order, each with the amount or date that it is part of."""
    page = _page(_file_of(row), number)
    digest = page.digest()
    if page_words.own_words(page, row["file"], digest) is None and not ocr.is_installed():
        raise ImageError(f"To click the words of a scan or a photo, install OCR: {ocr.INSTALL}")
    lines = Document({number: page_words.read_words(page, row["file"], digest, None)}).lines
    return [word for line in lines for word in _words_of(line)]


def _words_of(line: Line) -> list[dict[str, Any]]:
    words = []
    for start, word in line.words:
        end = start + len(word.text)
        amounts = [f"{found.value:f}" for found in line.amounts if found.start < end and found.end > start]
        dates = [found.date.isoformat() for found in line.dates if found.start < end and found.end > start]
        cell = next(cell.start for cell in line.cells if cell.end >= end)
        words.append(
            {"text": word.text, "box": word.box, "line": line.index, "cell": f"{line.index} {cell}"}
            | {kind: values[0] for kind, values in (("number", amounts), ("date", dates)) if len(values) == 1}
        )
    return words


def _file_of(row: Row) -> _File:
    try:
        found = path_of(row["uri"]).stat()
    except (OSError, ValueError):
        return _File(row["uri"], row["sha256"], ())
    return _File(row["uri"], row["sha256"], (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


@lru_cache(maxsize=3)
def _pages(file: _File) -> Sequence[Page]:
    return answered_pages(file.uri, file.sha256)


def _page(file: _File, number: int) -> Page:
    if not 1 <= number <= len(pages := _pages(file)):
        raise ImageError(f"The file has no page {number}.")
    return pages[number - 1]


@lru_cache(maxsize=16)
def _large(file: _File, number: int) -> bytes:
    page = _page(file, number)
    return _jpeg(page, side_for_area(page, LARGE_PIXELS))


@lru_cache(maxsize=500)
def _thumbnail(file: _File, number: int) -> bytes:
    return _jpeg(_page(file, number), SIDE_PIXELS)


def _jpeg(page: Page, side: int) -> bytes:
    scaled(page, side).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
