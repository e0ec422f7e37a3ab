"""A single picture, such as a JPEG file or a Pillow image, as a page."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import jpeg

if TYPE_CHECKING:
    import PIL.Image


@dataclass(frozen=True, slots=True)
class PicturePage:
    content: "bytes | PIL.Image.Image"
    size: tuple[int, int]
    orientation: int | None = None  # If it is set, it replaces the orientation tag in `content`.
    number = None

    def digest(self) -> str:
        data = self.content if isinstance(self.content, bytes) else self.content.tobytes()
        turned = f"-orientation{self.orientation}" if self.orientation else ""
        return f"{hashlib.sha256(data).hexdigest()}-{self.size[0]}x{self.size[1]}{turned}"

    def render(self, name: str, at_least: tuple[int, int] | None) -> "PIL.Image.Image":
        from . import pixels

        if isinstance(self.content, bytes):
            return pixels.decode(self.content, name, at_least, self.orientation)
        return self.content.copy()


def read_pages(data: bytes, name: str, max_pages: int) -> list[PicturePage]:
    from . import pixels

    if data.startswith(pixels.JPEG_START):
        data = jpeg.with_end_marker(data, name)
    return [PicturePage(data, pixels.measure(data, name))]
