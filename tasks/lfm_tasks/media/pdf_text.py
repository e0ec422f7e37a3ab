"""The words that a PDF page holds as text."""

from contextlib import closing

from .layout import in_rows
from .pdf import PdfPage, _opened
from .words import Box, PageWords, Word, enclosing


def read_words(source: PdfPage, name: str) -> PageWords | None:
    """Return the page's words, or None if only OCR can tell what it shows."""
    with _opened(source.document, name) as document, closing(document[source.number - 1]) as page:
        width, height = page.get_size()
        with closing(page.get_textpage()) as text:
            words, letters, boxes = [], "", []
            for index, letter in enumerate(text.get_text_range() + " "):
                if not letter.isspace():
                    left, bottom, right, top = text.get_charbox(index, loose=True)
                    letters += letter
                    boxes.append(Box(left, height - top, right, height - bottom))
                elif letters:
                    at = enclosing(boxes)
                    box = Box(at.left / width, at.top / height, at.right / width, at.bottom / height)
                    words.append([Word(letters, box, at)])
                    letters, boxes = "", []
        return in_rows(words) if words or not any(page.get_objects()) else None
