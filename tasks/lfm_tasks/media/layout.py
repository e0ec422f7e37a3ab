"""Group a page's words into rows and cells, by where they lie."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from .words import Box, Cell, PageWords, TextRow, Word, enclosing

# A gap starts a new cell if it is wider than both of these. The second allows for the spaces of a fixed-width font.
CELL_GAP_HEIGHTS = 0.7
CELL_GAP_CHARACTERS = 1.7
ROW_OFFSET_HEIGHTS = 0.5  # How far apart the middles of two neighbours in one row may be.
RECENT_ROWS = 4  # Runs are placed from the top down, so only the last few rows can take another.

_Row = list[tuple[Box, Sequence[Word]]]


def in_rows_by_direction(groups: Iterable[Sequence[Sequence[Word]]]) -> PageWords:
    """Arrange the runs of each direction of writing apart. The direction with the most text comes first.

    The others, such as a note up the margin or a slanted stamp, are placed below it, where they disturb no row.
    """
    rows: PageWords = ()
    for runs in sorted(groups, key=lambda runs: -sum(len(word.text) for run in runs for word in run)):
        if rows and (places := [word.place for run in runs for word in run]):
            above, own = enclosing(row.place for row in rows), enclosing(places)
            right, down = above.left - own.left, above.bottom + 3 * rows[-1].place.height - own.top
            runs = [[_moved(word, right, down) for word in run] for run in runs]
        rows += in_rows(runs)
    return rows


def _moved(word: Word, right: float, down: float) -> Word:
    at = word.place
    return replace(word, place=Box(at.left + right, at.top + down, at.right + right, at.bottom + down))


def in_rows(runs: Iterable[Sequence[Word]]) -> PageWords:
    """Arrange runs of words, each of which is known to lie in one row."""
    placed = [(enclosing(word.place for word in run), run) for run in runs if run]
    rows: list[_Row] = []
    for place, run in sorted(placed, key=lambda item: _middle(item[0])):
        offset, row = min(((_offset(place, row), row) for row in rows[-RECENT_ROWS:]), default=(1, []), key=_first)
        if offset > ROW_OFFSET_HEIGHTS:
            rows.append(row := [])
        row.append((place, run))
    return tuple(_in_cells([word for _, run in row for word in run]) for row in rows)


def _first(pair: tuple[float, _Row]) -> float:
    return pair[0]


def _middle(box: Box) -> float:
    return (box.top + box.bottom) / 2


def _offset(place: Box, row: _Row) -> float:
    """How far `place` lies below its nearest neighbour in the row, in heights. It is 1 if it lies under a part."""
    nearest = max((other for other, _ in row), key=place.shared_width)
    below = (_middle(place) - _middle(nearest)) / max(min(place.height, nearest.height), 1e-6)
    return 1 if place.shared_width(nearest) > place.height and below > 0.25 else below


def _in_cells(words: list[Word]) -> TextRow:
    words.sort(key=lambda word: word.place.left)
    cells = [[words[0]]]
    for before, word in pairwise(words):
        widths = before.place.right - before.place.left + word.place.right - word.place.left
        character = widths / (len(before.text) + len(word.text))
        height = min(before.place.height, word.place.height)
        if word.place.left - before.place.right > max(CELL_GAP_HEIGHTS * height, CELL_GAP_CHARACTERS * character):
            cells.append([])
        cells[-1].append(word)
    return TextRow(tuple(Cell(tuple(cell)) for cell in cells))
