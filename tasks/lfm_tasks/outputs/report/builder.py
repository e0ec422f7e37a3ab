"""Build one offline HTML page that shows a job's results."""

import base64
import hashlib
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from ...background import map_in_threads
from ...errors import ImageError, OutputError
from ...media.page import Page
from ...media.pdf import keeping_open
from ..base import output_errors, replace_file
from ..rows import Row, confidence
from .pictures import SIDE_PIXELS, answered_pages, scaled, side_for_area
from .readings import UNSURE_BELOW, fails_to_add_up
from .shown_rows import script_json, shown_row

SIGNATURE = '<meta name="generator" content="llm-lfm report">'
MANY_PICTURES = 2000  # With more than this, a thumbnail's sides are halved.
LARGE_PIXELS = 1_600_000  # The area of a page that must be readable.
MAX_LARGE_PAGES = 1000
THREADS = 4  # Each holds a decoded picture, so their number does not follow the number of cores.


@dataclass(frozen=True, slots=True)
class _Wanted:
    page: int
    is_large: bool


class _Pictures:
    """The pictures that the report needs. Rows about the same page of the same content share one."""

    def __init__(self) -> None:
        self.count = self._large_count = 0
        self._uris: dict[str | None, dict[str, None]] = {}  # For each content hash, the files that had it, in order.
        self._numbers: dict[str | None, dict[_Wanted, int]] = {}

    def number(self, row: Row, page: int, *, is_large: bool) -> int:
        """Return the picture's number. When there are enough large pictures, any further one is a thumbnail."""
        self._uris.setdefault(row["sha256"], {})[row["uri"]] = None
        numbers, key = self._numbers.setdefault(row["sha256"], {}), _Wanted(page, is_large)
        if key not in numbers:
            if is_large and self._large_count >= MAX_LARGE_PAGES:
                return self.number(row, page, is_large=False)
            numbers[key], self.count, self._large_count = self.count, self.count + 1, self._large_count + is_large
        return numbers[key]

    def is_large(self, row: Row, page: int) -> bool:
        return _Wanted(page, True) in self._numbers[row["sha256"]]

    def encoded(self) -> Iterator[tuple[int, bytes | None]]:
        """Yield each picture's number and its WebP file. Each input file is read once."""
        small_side = SIDE_PIXELS // 2 if self.count - self._large_count > MANY_PICTURES else SIDE_PIXELS

        def wanted() -> Iterator[tuple[int, Page | None, int]]:
            for sha256, numbers in self._numbers.items():
                pages = _read_pages(sha256, self._uris[sha256])
                for key, number in numbers.items():
                    page = pages.get(key.page)
                    yield number, page, side_for_area(page, LARGE_PIXELS) if page and key.is_large else small_side

        yield from map_in_threads(lambda item: (item[0], _thumbnail(*item[1:])), wanted(), THREADS)


def write_report(rows: Iterable[Row], title: str, page: Path, on_progress: Callable[[int, int], object]) -> int:
    """Returns the number of rows."""
    pictures = _Pictures()
    # The rows that most need a look come first, so that theirs are the large pictures.
    shown = [_entry(row, pictures) for row in sorted(rows, key=_review_order)]

    def pieces() -> Generator[bytes, None, None]:
        before, after = _page_template().split("<!--data-->")
        yield before.encode()
        data = script_json({"title": title, "unsureBelow": UNSURE_BELOW, "rows": shown})
        yield f'<script type="application/json" id="data">{data}</script>\n'.encode()
        for done, (number, picture) in enumerate(pictures.encoded(), 1):
            if picture:  # Each has its own element, so the browser parses only those that it shows.
                yield b'<script type="text/plain" id="picture-%d">%s</script>\n' % (number, base64.b64encode(picture))
            on_progress(done, pictures.count)
        yield after.encode()

    with output_errors(page), keeping_open():
        if page.exists() and (not page.is_file() or (page.stat().st_size and not _is_a_report(page))):
            raise OutputError(f"{page} is not a report of llm-lfm, so it is left alone. Name another file.")
        with closing(pieces()) as content:  # After an error, this stops the threads before the last PDF is closed.
            replace_file(page, content)
    return len(shown)


def _review_order(row: Row) -> tuple[bool, bool, bool, float]:
    lowest = confidence(row)
    return not row["needs_review"], row["checked"], not fails_to_add_up(row), 1 if lowest is None else lowest


def _entry(row: Row, pictures: _Pictures) -> dict[str, Any]:
    """Return the row as the page's script takes it."""
    entry = shown_row(row)
    pages = sorted({reading["page"] for reading in entry["readings"].values() if "page" in reading})
    first = pages[0] if pages else row["page"] or 1
    entry["picture"] = pictures.number(row, first, is_large=False)
    if pages or row["evidence"] or (row["page"] is None and (row["pages"] or 1) > 1):
        entry["shown_pages"] = [
            {
                "number": page,
                "picture": pictures.number(row, page, is_large=True),
                "large": pictures.is_large(row, page),
            }
            for page in pages or [first]
        ]
    return entry


def _is_a_report(page: Path) -> bool:
    with page.open("rb") as file:
        return SIGNATURE.encode() in file.read(500)


def _page_template() -> str:
    folder = resources.files(__package__)

    def joined(*names: str) -> str:
        return "\n".join(folder.joinpath(name).read_text("utf-8") for name in names)

    html, style = joined("page.html"), joined("theme.css", "answer.css", "page.css")
    script = re.sub(r"(?m)^import .*\n", "", joined("answer.js", "page.js"))  # The two modules become one.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return html.replace("/*hash*/", digest).replace("/*style*/", style).replace("/*script*/", script)


def _read_pages(sha256: str | None, uris: Iterable[str]) -> dict[int, Page]:
    """Return the pages by number, from any of the files that still has the content that was answered."""
    for uri in uris:
        with suppress(ImageError):
            return dict(enumerate(answered_pages(uri, sha256), 1))
    return {}


def _thumbnail(page: Page | None, side: int) -> bytes | None:
    if page is None:
        return None
    try:
        picture = scaled(page, side)
    except ImageError:
        return None
    picture.save(file := io.BytesIO(), "WEBP", quality=60, method=2)
    return file.getvalue()
