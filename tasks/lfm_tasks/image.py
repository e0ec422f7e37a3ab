"""A picture as a request carries it: checked and measured, decoded only when a model needs its pixels."""

from __future__ import annotations

import base64
import binascii
import hashlib
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias
from urllib.parse import unquote_to_bytes

from .errors import ImageError
from .limits import MAX_FILE_BYTES, MAX_IMAGES, check_count
from .media import pdf

if TYPE_CHECKING:
    import PIL.Image

ImageSource: TypeAlias = "Image | str | os.PathLike[str] | bytes | BinaryIO | PIL.Image.Image"


class Image:
    """One picture. Make it with `Image.open`. `size` is its upright (width, height)."""

    def __init__(self, content: bytes | pdf.Page | PIL.Image.Image, size: tuple[int, int], name: str) -> None:
        self._content = content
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
            picture = pixels.flatten(source, name)
            return cls(picture, picture.size, name)
        data, found_name = read_source(source)
        name = name or found_name
        return cls(data, pixels.measure(data, name), name)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, for caches."""
        if isinstance(self._content, pdf.Page):
            return f"{self._content.document_digest}-page{self._content.index}"
        data = self._content if isinstance(self._content, bytes) else self._content.tobytes()
        return f"{hashlib.sha256(data).hexdigest()}-{self.size[0]}x{self.size[1]}"

    def to_pil(self, at_least: tuple[int, int] | None = None) -> PIL.Image.Image:
        """Decode to upright sRGB on white. With `at_least`, a large JPEG may come back smaller, but not below it."""
        from .media import pixels

        if isinstance(self._content, bytes):
            return pixels.decode(self._content, self.name, at_least)
        return self._content.render(self.name) if isinstance(self._content, pdf.Page) else self._content.copy()

    def __repr__(self) -> str:
        return f"<Image {self.name!r} {self.size[0]}x{self.size[1]}>"


def open_pages(source: ImageSource, *, name: str | None = None) -> list[Image]:
    """Like `Image.open`, but a PDF gives one picture per page."""
    if isinstance(source, Image) or hasattr(source, "getbands"):  # Pillow is not imported just to recognise its images.
        return [Image.open(source, name=name)]
    data, found_name = read_source(source)
    name = name or found_name
    if not pdf.is_pdf(data):
        return [Image.open(data, name=name)]
    return [Image(page, page.size, f"{name}, page {page.index + 1}") for page in pdf.pages(data, name)]


def open_all(sources: Iterable[ImageSource | list[ImageSource] | tuple[ImageSource, ...]]) -> list[Image]:
    """Open pictures that were given one by one, or in lists."""
    flat = [item for source in sources for item in (source if isinstance(source, list | tuple) else [source])]
    check_count(len(flat), MAX_IMAGES, "pictures")
    return [page for source in flat for page in open_pages(source)]


def read_source(source: object, max_bytes: int = MAX_FILE_BYTES) -> tuple[bytes, str]:
    """Return the bytes of a source, and a name for it in errors."""
    name = "The picture"
    if isinstance(source, bytes | bytearray | memoryview):
        check_file_size(len(source), name)
        return bytes(source), name
    if isinstance(source, str) and source[:5].lower() == "data:":
        return _read_data_url(source), "The data URL"
    if isinstance(source, str) and re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", source):
        raise ImageError(f"{source[:200]} is a URL, and URLs are not fetched here. Download it and pass the bytes.")
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), max_bytes), os.fspath(source)
    data = source.read(MAX_FILE_BYTES + 1) if hasattr(source, "read") else None
    if not isinstance(data, bytes):
        raise ImageError(
            f"Cannot read a picture from {type(source).__name__}. Pass a path, bytes, a binary file or a Pillow image."
        )
    check_file_size(len(data), name)
    return data, name


def decode_base64(text: str, name: str) -> bytes:
    check_file_size(len(text) * 3 // 4, name)
    compact = re.sub(r"\s+", "", text).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise ImageError(f"{name} is not valid base64. Encode the file's bytes again.") from None


def check_file_size(size: int, name: str, max_bytes: int = MAX_FILE_BYTES) -> None:
    if size > max_bytes:
        raise ImageError(f"{name} is larger than the limit of {max_bytes / 2**20:.4g} MiB. Save a smaller copy.")


def _read_data_url(url: str) -> bytes:
    header, _, body = url.partition(",")
    if header.lower().endswith(";base64"):
        return decode_base64(body, "The data URL")
    check_file_size(len(body), "The data URL")
    return unquote_to_bytes(body)


def _read_file(path: Path, max_bytes: int) -> bytes:
    try:
        path = path.expanduser()
        check_file_size(path.stat().st_size, str(path), max_bytes)
        with path.open("rb") as file:
            # Pipes and devices report no size, so the read is bounded too.
            data = file.read(path.stat().st_size or max_bytes + 1)
    except ImageError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ImageError(f"Cannot read {str(path)[:300]}: {reason}. Give the path of a picture file.") from None
    check_file_size(len(data), str(path), max_bytes)
    return data
