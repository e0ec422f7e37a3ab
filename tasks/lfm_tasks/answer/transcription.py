"""Read the words of a request's pages, and give them as an answer."""

import statistics
from collections.abc import Mapping

from ..engine import Engine, capabilities
from ..image import Image, page_number, words_of
from ..media.pdf import keeping_open
from ..media.reading_order import reading_order
from ..media.words import PageWords
from ..request import Request
from ..result import WHOLE_ANSWER, Result


def transcribe(engine: Engine, request: Request) -> Result:
    """Return the text in reading order, with a blank line between pages. The model is not asked."""
    pages, can = read_words(engine, document_pages(request)).values(), capabilities(engine)
    confidences = [word.confidence for rows in pages for row in rows for cell in row.cells for word in cell.words]
    return Result(
        text="\n\n".join(filter(None, map(reading_order, pages))),
        model=can.name,
        revision=can.revision,
        probabilities={WHOLE_ANSWER: statistics.fmean(confidences)} if confidences else {},
    )


def document_pages(request: Request) -> dict[int, Image]:
    """Return the latest turn's pictures by page number. Those of earlier turns are examples, or other documents."""
    images = next((turn.images for turn in reversed(request.messages) if turn.images), [])
    numbers = [page_number(image) or 0 for image in images]
    is_one_file = 0 not in numbers and numbers == sorted(set(numbers))
    return dict(zip(numbers, images, strict=True) if is_one_file else enumerate(images, 1))


def read_words(engine: Engine, pages: Mapping[int, Image]) -> dict[int, PageWords]:
    with keeping_open():
        return {number: words_of(page, capabilities(engine).threads) for number, page in pages.items()}
