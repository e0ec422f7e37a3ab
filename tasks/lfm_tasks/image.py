"""A picture in a request. It is checked and measured at once, and decoded only when a model needs its pixels."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from .background import cached_property
from .errors import ImageError, warn
from .limits import MAX_IMAGES, MAX_JOB_PAGES, check_count
from .media.files import read_source
from .media.page import Page
from .media.picture import PicturePage
from .media.readers import PDF, read_pages, reader_for

if TYPE_CHECKING:
    import PIL.Image

    from .media.words import PageWords

ImageSource: TypeAlias = "Image | str | os.PathLike[str] | bytes | BinaryIO | PIL.Image.Image"


class Image:
    """One picture. Make it with `Image.open`. `size` is its upright (width, height)."""

    _words: PageWords | None = None

    def __init__(self, content: Any, size: tuple[int, int], name: str) -> None:
        """`content` is a `Page`, or else the bytes or the Pillow image of a single picture."""
        self._page: Page = content if hasattr(content, "render") else PicturePage(content, size)
        self.size = size
        self.name = name

    @classmethod
    def open(cls, source: ImageSource, *, name: str | None = None) -> Image:
        """Take a path, bytes, a binary file, a data URL or a Pillow image. A string is never fetched as a URL."""
        if isinstance(source, Image):
            return source
        import PIL.Image

        from .media import pixels

        if isinstance(source, PIL.Image.Image):
            name = name or "The picture"
            picture = pixels.upright_copy(source, name)
            return cls(picture, picture.size, name)
        data, found_name = read_source(source)
        name = name or found_name
        if reader_for(data) is PDF:
            raise ImageError(
                f"{name} is a PDF, not one picture. Open it with lfm_tasks.open_pages, or convert a page to PNG."
            )
        first, *others = read_pages(data, name, MAX_JOB_PAGES)
        if others:
            warn(f"{name} has {len(others) + 1:,} pages, and only the first is used. lfm_tasks.open_pages reads all.")
        return cls(first, first.size, name)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, for caches."""
        return self._page.digest()

    def to_pil(self, at_least: tuple[int, int] | None = None) -> PIL.Image.Image:
        """Decode to upright sRGB on white. A large picture may be scaled down, but not below `at_least`.

        A photo of more than 120 MP is at most half its `size`, and a quarter if `at_least` is None.
        """
        return self._page.render(self.name, at_least)

    def __repr__(self) -> str:
        return f"<Image {self.name!r} {self.size[0]}x{self.size[1]}>"


def open_pages(source: ImageSource, *, name: str | None = None) -> list[Image]:
    """Like `Image.open`, but a PDF or a TIFF gives one picture per page."""
    if isinstance(source, Image) or hasattr(source, "getbands"):  # Pillow is not imported just to recognise its images.
        return [Image.open(source, name=name)]
    data, found_name = read_source(source)
    name = name or found_name
    pages = read_pages(data, name)
    return [Image(page, page.size, f"{name}, page {page.number}" if page.number else name) for page in pages]


def open_all(sources: Iterable[ImageSource | list[ImageSource] | tuple[ImageSource, ...]]) -> list[Image]:
    """Open pictures that were given one by one, or in lists."""
    flat = [item for source in sources for item in (source if isinstance(source, list | tuple) else [source])]
    check_count(len(flat), MAX_IMAGES, "pictures")
    return [page for source in flat for page in open_pages(source)]


def page_number(image: Image) -> int | None:
    """The page's place in its file, from 1. None if the format holds a single picture."""
    return image._page.number


def words_of(image: Image, threads: int | None = None) -> PageWords:
    """Return the page's words: a PDF's own text where that is sound, and otherwise what OCR reads with `threads`.

    A page is read once, however many threads ask. Raises `ImageError` if it needs OCR and that is not installed.
    """
    from .media import page_words

    if image._words is None:
        image._words = page_words.read_words(image._page, image.name, image.digest, threads)
    return image._words


def has_readable_words(image: Image) -> bool:
    """Tell whether `words_of` can read this page with what is installed. It never runs or imports OCR."""
    from .media import ocr, page_words

    if ocr.is_installed():
        return True
    if image._words is None:
        image._words = page_words.own_words(image._page, image.name, image.digest)
    return image._words is not None


def forget_words() -> None:
    """Empty the cache of recent pages' words. An `Image` that has been read keeps its own."""
    from .media import page_words

    page_words.forget()
