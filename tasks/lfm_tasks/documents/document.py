"""The rows of all of a document's pages, and stretches of their text that know where they are printed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..background import cached_property
from ..media.words import Box, PageWords, TextRow, Word, enclosing
from ..notation.amounts import Amount, find_amounts
from ..notation.conventions import conventions_for
from ..notation.dates import PrintedDate, find_dates
from ..result import Evidence


class Document:
    """`pages` maps page numbers to their words. `instructions` is what the user wrote, which may state a date order."""

    def __init__(self, pages: Mapping[int, PageWords], *, locale: str | None = None, instructions: str = "") -> None:
        rows = [(number, row) for number, words in pages.items() for row in words]
        self.lines = [Line(self, index, number, row) for index, (number, row) in enumerate(rows)]
        text = "\n".join(line.text for line in self.lines)
        self.conventions = conventions_for(text, locale=locale, instructions=instructions)


class Line:
    """One row of a page. In its `text`, two spaces separate the cells."""

    def __init__(self, document: Document, index: int, page: int, row: TextRow) -> None:
        self.document = document
        self.index = index  # In `document.lines`.
        self.page = page
        self.text = row.text
        self.place = row.place
        self.words: list[tuple[int, Word]] = []  # Each word, with its offset in `text`.
        self.cells: list[Span] = []
        offset = 0
        for cell in row.cells:
            start = offset
            for word in cell.words:
                self.words.append((offset, word))
                offset += len(word.text) + 1
            self.cells.append(Span(self, start, offset - 1))
            offset += 1

    @cached_property
    def amounts(self) -> list[Amount]:
        return find_amounts(self.text, self.document.conventions)

    @cached_property
    def dates(self) -> list[PrintedDate]:
        return find_dates(self.text, self.document.conventions)

    def neighbours(self, step: int) -> Iterator["Line"]:
        """Yield the lines of the same page, going down for a step of 1 and up for -1."""
        lines, index = self.document.lines, self.index + step
        while 0 <= index < len(lines) and lines[index].page == self.page:
            yield lines[index]
            index += step


@dataclass(frozen=True, slots=True)
class Span:
    """The characters of a line from `start` to `end`. It may begin or end inside a word."""

    line: Line
    start: int
    end: int

    @property
    def text(self) -> str:
        return " ".join(self.line.text[self.start : self.end].split())

    @property
    def words(self) -> list[Word]:
        return [word for _, word in self._words()]

    @property
    def place(self) -> Box:
        """Where it lies on the straightened page. Inside a word, the letters are taken to be equally wide."""
        boxes = []
        for offset, word in self._words():
            left, top, right, bottom = word.place
            letter = (right - left) / len(word.text)
            first, last = max(self.start - offset, 0), min(self.end - offset, len(word.text))
            boxes.append(Box(left + first * letter, top, left + last * letter, bottom))
        return enclosing(boxes)

    def _words(self) -> list[tuple[int, Word]]:
        return [(at, word) for at, word in self.line.words if at < self.end and at + len(word.text) > self.start]


@dataclass(frozen=True, slots=True)
class Printed:
    """A JSON value, and the spans that it was read from. `certainty` is the chance that they mean this value."""

    value: Any
    spans: tuple[Span, ...]
    certainty: float = 1.0

    @property
    def legibility(self) -> float:
        """The chance that OCR read it rightly, going by its least sure word. OCR is right more often than it says."""
        return math.sqrt(min(word.confidence for span in self.spans for word in span.words))

    @property
    def evidence(self) -> Evidence:
        """A box is on one page, so text that runs on to the next page is shown by its start."""
        page = self.spans[0].line.page
        box = enclosing(word.box for span in self.spans if span.line.page == page for word in span.words)
        return Evidence(page, (box.left, box.top, box.right, box.bottom), text_of(self.spans))


def text_of(spans: Sequence[Span]) -> str:
    return " ".join(span.text for span in spans)
