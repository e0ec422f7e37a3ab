"""A single picture, such as a JPEG file or a Pillow image, as a page."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import PIL.Image


@dataclass(frozen=True, slots=True)
class PicturePage:
    content: "bytes | PIL.Image.Image"
    size: tuple[int, int]
    number = None

    def digest(self) -> str:
        data = self.content if isinstance(self.content, bytes) else self.content.tobytes()
        return f"{hashlib.sha256(data).hexdigest()}-{self.size[0]}x{self.size[1]}"

    def render(self, name: str, at_least: tuple[int, int] | None) -> "PIL.Image.Image":
        from . import pixels

        return pixels.decode(self.content, name, at_least) if isinstance(self.content, bytes) else self.content.copy()


def read_pages(data: bytes, name: str, max_pages: int) -> list[PicturePage]:
    from . import pixels

    return [PicturePage(data, pixels.measure(data, name))]
