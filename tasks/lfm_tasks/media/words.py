"""The words of a page, grouped into cells and rows. A PDF's own text and OCR both give this form."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def shared_width(self, other: "Box") -> float:
        """The width that the two boxes have in common. It is negative if there is a gap between them."""
        return min(self.right, other.right) - max(self.left, other.left)


def enclosing(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


@dataclass(frozen=True, slots=True)
class Word:
    """Text with no space in it.

    `box` is in fractions of the page as it is displayed. `place` is where the word lies once the text has been turned
    upright and straightened, in a unit that is the same for both axes. Only `place` is fit for comparing words.
    """

    text: str
    box: Box
    place: Box
    confidence: float = 1.0  # The chance that it was read rightly.


@dataclass(frozen=True, slots=True)
class Cell:
    """Words with ordinary spaces between them. A wider gap, as between a table's columns, starts another cell."""

    words: tuple[Word, ...]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def place(self) -> Box:
        return enclosing(word.place for word in self.words)


@dataclass(frozen=True, slots=True)
class TextRow:
    """The cells at one height of the page, from left to right."""

    cells: tuple[Cell, ...]

    @property
    def text(self) -> str:
        return "  ".join(cell.text for cell in self.cells)

    @property
    def place(self) -> Box:
        return enclosing(cell.place for cell in self.cells)


PageWords = tuple[TextRow, ...]  # From top to bottom.
