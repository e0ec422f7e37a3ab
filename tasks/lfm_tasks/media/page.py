"""The contract between the file readers and everything that looks at pictures."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import PIL.Image


class Page(Protocol):
    """One picture in a file. It is measured when the file is read, and decoded only when its pixels are needed."""

    @property
    def number(self) -> int | None:
        """Its place in the file, from 1. None if the format holds a single picture."""

    @property
    def size(self) -> tuple[int, int]:
        """Its upright width and height, in pixels."""

    def digest(self) -> str:
        """A hash of its content. Caches use it as a key."""

    def render(self, name: str, at_least: tuple[int, int] | None) -> "PIL.Image.Image":
        """Return new upright sRGB pixels, at `size` or any smaller size down to `at_least`. `name` is for errors."""
