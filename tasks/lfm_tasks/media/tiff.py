"""A TIFF's pages. The file is a chain of directories, each of which describes a page, a smaller copy or a mask."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import ImageError
from ..limits import MAX_FILE_BYTES
from . import picture, raw
from .page import Page

if TYPE_CHECKING:
    import PIL.Image

SIGNATURE = rb"II[*+]\0|MM\0[*+]"
SUBFILE_TYPE, OLD_SUBFILE_TYPE, WIDTH, HEIGHT, PHOTOMETRIC, MAKE = 254, 255, 256, 257, 262, 271
PAGE_NUMBER, TILE_WIDTH, SUBDIRECTORIES, DNG_VERSION = 297, 322, 330, 50706
REDUCED, PAGE, MASK = 1, 2, 4  # The bits of SUBFILE_TYPE.
OLD_REDUCED = 2
SENSOR_DATA = (32803, 34892)  # Values of PHOTOMETRIC.
THUMBNAIL_PIXELS = 256
MIN_DIRECTORY_BYTES = 62  # Five tags, which is enough to reach the width and the height.
Tags = Mapping[int, Any]


@dataclass(frozen=True, slots=True)
class TiffPage:
    document: bytes
    document_digest: str
    offset: int  # Of its directory.
    number: int | None
    size: tuple[int, int]

    def digest(self) -> str:
        return f"{self.document_digest}-directory{self.offset}-{self.size[0]}x{self.size[1]}"

    def render(self, name: str, at_least: tuple[int, int] | None) -> PIL.Image.Image:
        from . import pixels

        return pixels.decode(_StartingAt(self.document, self.offset), name, at_least)


class _StartingAt(io.BytesIO):
    """A TIFF whose header points at the given directory. Pillow's `seek` would read every directory before it."""

    def __init__(self, data: bytes, offset: int) -> None:
        super().__init__(data)
        half = len(_header(data)) // 2
        self._header = data[:half] + offset.to_bytes(half, "little" if data.startswith(b"II") else "big")

    def read(self, size: int | None = -1) -> bytes:
        start, data = self.tell(), super().read(size)
        changed = self._header[start : start + len(data)]
        return changed + data[len(changed) :]


def read_pages(data: bytes, name: str, max_pages: int) -> Sequence[Page]:
    from . import pixels

    with pixels.decoding(name):
        offsets: list[int] = []
        first: Tags | None = None
        previous: Tags = {}
        for offset, tags in _directories(data):
            first = tags if first is None else first
            # A TIFF that was developed from a DNG may still have its tags.
            is_dng = DNG_VERSION in tags and (SUBDIRECTORIES in tags or not _is_full_picture(tags))
            if is_dng or tags.get(PHOTOMETRIC) in SENSOR_DATA:
                return raw.read_pages(data, name, max_pages)
            # A directory that was cut off still counts as a page, so that its loss gives an error.
            if (not tags and offsets) or (_is_full_picture(tags) and not _is_smaller_copy(tags, previous)):
                offsets.append(offset)
                previous = tags
            if len(offsets) > max_pages:
                raise ImageError(f"{name} has more than the limit of {max_pages:,} pages. Split it.")
        # Most cameras put a thumbnail first, and the sensor's data in a subdirectory.
        if first and not _is_full_picture(first) and (SUBDIRECTORIES in first or (MAKE in first and not offsets)):
            return raw.read_pages(data, name, max_pages)
    if not offsets:
        return picture.read_pages(data, name, max_pages)
    digest, pages = hashlib.sha256(data).hexdigest(), []
    for number, offset in enumerate(offsets, 1):
        try:
            size = pixels.measure(_StartingAt(data, offset), name)
        except ImageError:
            if number == 1:
                raise
            size = (1, 1)  # Rendering this page raises the error, and the other pages can still be answered.
        pages.append(TiffPage(data, digest, offset, number if len(offsets) > 1 else None, size))
    return pages


def _header(data: bytes) -> bytes:
    return data[:16] if b"+" in data[2:4] else data[:8]  # BigTIFF has wider offsets.


def _directories(data: bytes) -> Iterator[tuple[int, Tags]]:
    """Yield each directory's offset and tags. One that lies past the end of the file has no tags."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file, seen = io.BytesIO(data), {0}
    offset = ImageFileDirectory_v2(_header(data)).next
    while offset not in seen and offset < MAX_FILE_BYTES:  # Some scanners end the chain with a random number.
        seen.add(offset)
        if offset + MIN_DIRECTORY_BYTES > len(data):
            yield offset, {}
            return
        tags = ImageFileDirectory_v2(_header(data))
        tags.next = 0
        file.seek(offset)
        tags.load(file)
        if tags:
            yield offset, tags
        offset = tags.next


def _is_full_picture(tags: Tags) -> bool:
    is_marked = _subfile_type(tags) & (REDUCED | MASK) or tags.get(OLD_SUBFILE_TYPE) == OLD_REDUCED
    return not is_marked and isinstance(tags.get(WIDTH), int) and isinstance(tags.get(HEIGHT), int)


def _subfile_type(tags: Tags) -> int:
    return kind if isinstance(kind := tags.get(SUBFILE_TYPE), int) else 0


def _is_smaller_copy(tags: Tags, page: Tags) -> bool:
    """Recognise a pyramid level or a thumbnail that is not marked as one. In doubt, it is a page."""
    if not page or _subfile_type(tags) & PAGE or PAGE_NUMBER in tags or not tags[WIDTH]:
        return False
    scale = page[WIDTH] / tags[WIDTH]
    has_same_shape = abs(page[HEIGHT] - scale * tags[HEIGHT]) <= 2 * scale
    is_thumbnail = max(tags[WIDTH], tags[HEIGHT]) <= THUMBNAIL_PIXELS and scale >= 4
    return bool(has_same_shape and (is_thumbnail or (TILE_WIDTH in tags and scale > 1.9)))
