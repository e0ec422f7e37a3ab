"""Build one offline HTML page that shows a job's results."""

import base64
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from pathlib import Path

from ...background import map_in_threads
from ...errors import ImageError, OutputError
from ...limits import MAX_JOB_PAGES
from ...media.files import read_source
from ...media.readers import read_pages
from ..base import output_errors, replace_file
from ..rows import Row, confidence, path_of

SIGNATURE = '<meta name="generator" content="llm-lfm report">'
MANY_PICTURES = 2000
SIDE_PIXELS = 480  # A thumbnail's longer side. It is halved if there are more than MANY_PICTURES.
_SHOWN = ("file", "page", "task", "value", "error", "probabilities", "closed", "model", "seconds", "width", "height")


def write_report(rows: Iterable[Row], title: str, page: Path, on_progress: Callable[[int, int], object]) -> int:
    """Returns the number of rows."""
    uris: dict[tuple[str | None, int | None], list[str]] = {}
    numbers: dict[tuple[str | None, int | None], int] = {}
    shown = []
    for row in rows:
        uris.setdefault(key := (row["sha256"], row["page"]), []).append(row["uri"])
        extra = {"picture": numbers.setdefault(key, len(numbers)), "confidence": confidence(row)}
        shown.append({name: row.get(name) for name in _SHOWN} | extra)
    side = SIDE_PIXELS // 2 if len(uris) > MANY_PICTURES else SIDE_PIXELS

    def pieces() -> Iterator[bytes]:
        before, after = _page_template().split("<!--data-->")
        yield before.encode()
        # With every "<" escaped, no text can end the element that holds it.
        data = json.dumps({"title": title, "rows": shown}).replace("<", "\\u003c")
        yield f'<script type="application/json" id="data">{data}</script>\n'.encode()
        workers = os.cpu_count() or 1
        thumbnails = map_in_threads(lambda key: _thumbnail(*key, uris[key], side), uris, workers)
        for number, thumbnail in enumerate(thumbnails):
            if thumbnail:  # Each has its own element, so the browser parses only those that it shows.
                yield b'<script type="text/plain" id="picture-%d">%s</script>\n' % (number, base64.b64encode(thumbnail))
            on_progress(number + 1, len(uris))
        yield after.encode()

    with output_errors(page):
        if page.exists() and (not page.is_file() or (page.stat().st_size and not _is_a_report(page))):
            raise OutputError(f"{page} is not a report of llm-lfm, so it is left alone. Name another file.")
        replace_file(page.resolve(), pieces())
    return len(shown)


def _is_a_report(page: Path) -> bool:
    with page.open("rb") as file:
        return SIGNATURE.encode() in file.read(500)


def _page_template() -> str:
    folder = resources.files(__package__)
    html, style, script = (folder.joinpath(f"page.{end}").read_text("utf-8") for end in ("html", "css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return html.replace("/*hash*/", digest).replace("/*style*/", style).replace("/*script*/", script)


def _thumbnail(sha256: str | None, page: int | None, uris: list[str], side: int) -> bytes | None:
    """Make a thumbnail from any of the files that still has the content that was answered."""
    for path in filter(os.path.isfile, map(path_of, dict.fromkeys(uris))) if sha256 else ():
        try:
            data, name = read_source(path)
            if hashlib.sha256(data).hexdigest() != sha256:
                continue
            picture = read_pages(data, name, MAX_JOB_PAGES)[(page or 1) - 1].render(name, (side, side))
        except ImageError:
            continue
        picture.thumbnail((side, side))
        picture.save(file := io.BytesIO(), "WEBP", quality=60, method=2)
        return file.getvalue()
    return None
