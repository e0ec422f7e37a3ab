"""One labelled picture. An example in a file holds only its path, so that thousands can be sent to workers."""

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..errors import ImageError, RequestError
from ..image import Image
from ..limits import MAX_EXAMPLES, MAX_JOB_PAGES
from ..media.files import read_source
from ..media.readers import read_pages


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    label: str
    name: str  # For messages.
    sha256: str  # Of the whole file.
    page: int | None
    source: Path | Image

    @property
    def content(self) -> tuple[str, int]:
        """It is the same for every copy of the picture."""
        return self.sha256, self.page or 0

    def conflict_with(self, copy: "Example") -> RequestError:
        return RequestError(
            f"One picture is an example of two labels: {self.name} is {self.label!r}, and {copy.name} is "
            f"{copy.label!r}. Remove or correct one of them."
        )

    def open(self) -> Image:
        if isinstance(self.source, Image):
            return self.source
        try:
            data, _ = read_source(self.source)
        except ImageError:
            raise ImageError(
                f"Cannot read the example {self.name} any more. Put it back. "
                "A cluster's workers need the examples at the same paths as this machine."
            ) from None
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise ImageError(f"The example {self.name} has changed since the task was made. Start again.")
        page = next(page for page in read_pages(data, self.name, MAX_JOB_PAGES) if page.number == self.page)
        return Image(page, page.size, self.name)


def examples_in_file(label: str, path: Path, name: str) -> list[Example]:
    """Return an example for each page. Raises `ImageError` if the file is no picture."""
    try:
        path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 (a link keeps its own name)
        info = path.stat()
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ImageError(f"Cannot read the example {name}: {reason}. Give the path of a picture file.") from None
    sha256, pages = _contents(path, name, (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
    return [
        Example(label=label, name=f"{name}, page {page}" if page else name, sha256=sha256, page=page, source=path)
        for page in pages
    ]


@lru_cache(maxsize=MAX_EXAMPLES)
def _contents(path: Path, name: str, version: tuple[int, ...]) -> tuple[str, list[int | None]]:
    """Return the file's hash and page numbers. A program that calls `classify` in a loop reads each version once."""
    data, _ = read_source(path)
    pages = read_pages(data, f"The example {name}", MAX_JOB_PAGES)
    return hashlib.sha256(data).hexdigest(), [page.number for page in pages]
