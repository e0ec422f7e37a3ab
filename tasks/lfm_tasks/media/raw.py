"""A camera RAW file as a page. Its embedded preview is used, unless that is missing or too small."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..errors import ImageError, first_line
from ..limits import MAX_PIXELS
from .page import Page
from .picture import PicturePage

if TYPE_CHECKING:
    import PIL.Image

# The other RAW formats start like any TIFF, so the TIFF reader recognises them by their tags.
SIGNATURE = (
    rb"II\*\0....(CR\x02|IIII)|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD-RAW|(IIR[OS]|MMOR)(\x08\0\0\0|\0\0\0\x08)|"
    rb"IIU\0|\0MRM|FOVb"
)
INSTALL = "pip install 'llm-lfm[raw]'"
MIN_PREVIEW_PIXELS = 1000  # On the long side.
HALF_SIZE_PIXELS = 4000  # A sensor with a longer side is developed at half size, which is much quicker.
ORIENTATIONS = (None, 2, 4, 3, 5, 8, 6, 7)  # The orientation tag for each of LibRaw's `flip` values.


@dataclass(frozen=True, slots=True)
class SensorPage:
    """A RAW file with no usable preview. LibRaw develops it from the sensor's data."""

    content: bytes
    size: tuple[int, int]
    half_size: bool
    number = None

    def digest(self) -> str:
        return f"{hashlib.sha256(self.content).hexdigest()}-developed"

    def render(self, name: str, at_least: tuple[int, int] | None) -> PIL.Image.Image:
        import PIL.Image

        from .large import one_at_a_time

        def develop() -> PIL.Image.Image:
            with _opened(self.content, name) as file:
                upright = file.postprocess(half_size=self.half_size, use_camera_wb=True)
                return PIL.Image.fromarray(upright.squeeze()).convert("RGB").resize(self.size)

        return one_at_a_time(develop)


def is_supported() -> bool:
    return find_spec("rawpy") is not None


def read_pages(data: bytes, name: str, max_pages: int) -> list[Page]:
    from . import pixels

    with _opened(data, name) as file:
        sizes, (preview, preview_size) = file.sizes, _preview(file, name)
    orientation = ORIENTATIONS[sizes.flip & 7]
    width, height = round(sizes.width * sizes.pixel_aspect), sizes.height
    if preview and max(preview_size) >= min(MIN_PREVIEW_PIXELS, max(width, height) / 2):
        if orientation in pixels.SIDEWAYS and (preview_size[0] - preview_size[1]) * (width - height) < 0:
            orientation = 1  # The preview was stored upright.
        return [PicturePage(preview, pixels.measure(preview, name, orientation), orientation)]
    if sizes.raw_width * sizes.raw_height > MAX_PIXELS:
        raise ImageError(f"{name} has no preview, and more than {MAX_PIXELS // 10**6} million pixels. Export a JPEG.")
    if half_size := max(width, height) > HALF_SIZE_PIXELS:
        width, height = (width + 1) // 2, (height + 1) // 2
    return [SensorPage(data, (height, width) if orientation in pixels.SIDEWAYS else (width, height), half_size)]


def _preview(file: Any, name: str) -> tuple[bytes | None, tuple[int, int]]:
    """Return the largest preview as a picture file, and its size as it is stored."""
    import PIL.Image
    import rawpy

    from . import pixels

    try:
        preview = file.extract_thumb().data
        if not isinstance(preview, bytes):
            PIL.Image.fromarray(preview.squeeze()).save(bitmap := io.BytesIO(), "PPM")
            preview = bitmap.getvalue()
        return preview, pixels.measure(preview, name, 1)
    except (rawpy.LibRawError, ImageError):
        return None, (0, 0)


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Any]:
    try:
        import rawpy
    except ImportError:
        raise ImageError(f"{name} is a camera RAW file, which needs an extra: {INSTALL}") from None
    try:
        with rawpy.RawPy() as file:
            file.open_buffer(io.BytesIO(data))
            yield file
    except (rawpy.LibRawError, OSError, ValueError, MemoryError) as error:
        cause = error.args[0].decode() if error.args and isinstance(error.args[0], bytes) else first_line(error)
        message = f"{name} is a camera RAW file that cannot be read ({cause}). Copy it again, or export it as JPEG."
        raise ImageError(message) from error
