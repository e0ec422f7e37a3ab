"""The pictures of a row's file, for the report and the review page."""

import hashlib
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...errors import ImageError
from ...limits import MAX_JOB_PAGES
from ...media.files import read_source
from ...media.page import Page
from ...media.readers import read_pages
from ..rows import path_of

if TYPE_CHECKING:
    import PIL.Image

SIDE_PIXELS = 480  # A thumbnail's longer side.
MAX_LARGE_SIDE_PIXELS = 4000


def answered_pages(uri: str, sha256: str | None) -> Sequence[Page]:
    """Return the file's pages. Raises `ImageError` unless it still has the content that was answered."""
    path, fix = path_of(uri), "Run the job again, so that its rows follow their files."
    if not sha256:
        raise ImageError("The job could not read this file, so there is no picture of it.")
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file may raise)
        raise ImageError(f"{path} is missing. It was moved or deleted, or its drive is not connected. {fix}")
    data, name = read_source(path)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise ImageError(f"{path} has changed since it was answered. {fix}")
    return read_pages(data, name, MAX_JOB_PAGES)


def side_for_area(page: Page, pixels: int) -> int:
    """Return the longer side that gives the page this area. A long receipt needs its width as much as A4 does."""
    return min(round(math.sqrt(pixels * max(page.size) / min(page.size))), MAX_LARGE_SIDE_PIXELS)


def scaled(page: Page, side: int) -> "PIL.Image.Image":
    picture = page.render("The picture", (side, side))
    picture.thumbnail((side, side))
    return picture
