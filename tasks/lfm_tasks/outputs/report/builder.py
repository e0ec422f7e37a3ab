"""Build one offline HTML page that shows a job's results."""

import base64
import hashlib
import io
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from importlib import resources
from pathlib import Path

from ...background import map_in_threads
from ...errors import ImageError, OutputError
from ...limits import MAX_JOB_PAGES
from ...media.files import read_source
from ...media.page import Page
from ...media.pdf import keeping_open
from ...media.readers import read_pages
from ..base import output_errors, replace_file
from ..rows import Row, confidence, path_of

SIGNATURE = '<meta name="generator" content="llm-lfm report">'
MANY_PICTURES = 2000
SIDE_PIXELS = 480  # A thumbnail's longer side. It is halved if there are more than MANY_PICTURES.
THREADS = 4  # Each holds a decoded picture, so their number does not follow the number of cores.
_SHOWN = (
    *("file", "page", "task", "value", "error", "probabilities", "closed", "model", "seconds", "width", "height"),
    *("checked", "needs_review", "problems"),
)


def write_report(rows: Iterable[Row], title: str, page: Path, on_progress: Callable[[int, int], object]) -> int:
    """Returns the number of rows."""
    uris: dict[str | None, dict[str, None]] = {}  # For each content hash, the files that had it, in order.
    numbers: dict[str | None, dict[int | None, int]] = {}  # For each content hash and page, its thumbnail's number.
    shown, count = [], 0
    for row in rows:
        uris.setdefault(row["sha256"], {})[row["uri"]] = None
        number = numbers.setdefault(row["sha256"], {}).setdefault(row["page"], count)
        count = max(count, number + 1)
        entry = {name: row.get(name) for name in _SHOWN} | {"picture": number, "confidence": confidence(row)}
        if row["model_value"] != row["value"]:
            entry["model_value"] = row["model_value"]
        shown.append(entry)
    side = SIDE_PIXELS // 2 if count > MANY_PICTURES else SIDE_PIXELS

    def pictures() -> Iterator[tuple[int, Page | None]]:
        for sha256, wanted in numbers.items():
            pages = _read_pages(sha256, uris[sha256])
            yield from ((number, pages.get(place or 1)) for place, number in wanted.items())

    def pieces() -> Generator[bytes, None, None]:
        before, after = _page_template().split("<!--data-->")
        yield before.encode()
        # With every "<" escaped, no text can end the element that holds it.
        data = json.dumps({"title": title, "rows": shown}).replace("<", "\\u003c")
        yield f'<script type="application/json" id="data">{data}</script>\n'.encode()
        thumbnails = map_in_threads(lambda item: (item[0], _thumbnail(item[1], side)), pictures(), THREADS)
        for done, (number, thumbnail) in enumerate(thumbnails, 1):
            if thumbnail:  # Each has its own element, so the browser parses only those that it shows.
                yield b'<script type="text/plain" id="picture-%d">%s</script>\n' % (number, base64.b64encode(thumbnail))
            on_progress(done, count)
        yield after.encode()

    with output_errors(page), keeping_open():
        if page.exists() and (not page.is_file() or (page.stat().st_size and not _is_a_report(page))):
            raise OutputError(f"{page} is not a report of llm-lfm, so it is left alone. Name another file.")
        with closing(pieces()) as content:  # After an error, this stops the threads before the last PDF is closed.
            replace_file(page, content)
    return len(shown)


def _is_a_report(page: Path) -> bool:
    with page.open("rb") as file:
        return SIGNATURE.encode() in file.read(500)


def _page_template() -> str:
    folder = resources.files(__package__)
    html, style, script = (folder.joinpath(f"page.{end}").read_text("utf-8") for end in ("html", "css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return html.replace("/*hash*/", digest).replace("/*style*/", style).replace("/*script*/", script)


def _read_pages(sha256: str | None, uris: Iterable[str]) -> dict[int, Page]:
    """Return the pages by number, from any of the files that still has the content that was answered."""
    for path in filter(os.path.isfile, map(path_of, uris)) if sha256 else ():
        with suppress(ImageError):
            data, name = read_source(path)
            if hashlib.sha256(data).hexdigest() == sha256:
                return dict(enumerate(read_pages(data, name, MAX_JOB_PAGES), 1))
    return {}


def _thumbnail(page: Page | None, side: int) -> bytes | None:
    if page is None:
        return None
    try:
        picture = page.render("The picture", (side, side))
    except ImageError:
        return None
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "WEBP", quality=60, method=2)
    return file.getvalue()
