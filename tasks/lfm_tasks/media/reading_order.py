"""A page's words as text, in the order in which a person reads them."""

from collections.abc import Iterator, Sequence

from .words import Cell, PageWords, TextRow

MIN_COLUMN_ROWS = 3
MIN_PROSE_CHARACTERS = 20  # A shorter cell is a label, a value or the end of a paragraph.
MIN_PROSE_SHARE = 0.7  # Of a column's characters.
MAX_GAP_HEIGHTS = 2  # A wider gap across the whole page ends its columns.


def reading_order(words: PageWords) -> str:
    """Read running text column by column, and all else row by row, with two spaces between cells."""
    return "\n".join(row.text for row in _ordered(words))


def _ordered(rows: Sequence[TextRow]) -> Iterator[TextRow]:
    while rows:
        # Columns need not start at the same height, so the gutter may first show a few rows down.
        cells = [cell for row in rows[:MIN_COLUMN_ROWS] for cell in row.cells if _is_prose(cell)]
        for gutter in sorted(cell.place.left - cell.place.height / 2 for cell in cells):
            block = list(_beside(gutter, rows))
            left, right = _side(block, gutter, is_left=True), _side(block, gutter, is_left=False)
            if _is_column(left) and _is_column(right):
                yield from _ordered(left)
                yield from _ordered(right)
                rows = rows[len(block) :]
                break
        else:
            yield rows[0]
            rows = rows[1:]


def _beside(gutter: float, rows: Sequence[TextRow]) -> Iterator[TextRow]:
    """Yield rows until one crosses the gutter, lies far below the last, or has a number in a cell as a table does."""
    bottom = rows[0].place.top
    for row in rows:
        place = row.place
        if place.top - bottom > MAX_GAP_HEIGHTS * place.height:
            return
        # An indented line starts right of the gutter, so the others may start a little left of it.
        if any(cell.place.left < gutter - 2 * place.height and cell.place.right > gutter for cell in row.cells):
            return
        if any(2 * sum(map(str.isdigit, cell.text)) >= len(cell.text) for cell in row.cells):
            return
        bottom = place.bottom
        yield row


def _side(rows: list[TextRow], gutter: float, *, is_left: bool) -> list[TextRow]:
    parts = (tuple(cell for cell in row.cells if (cell.place.right <= gutter) == is_left) for row in rows)
    return [TextRow(cells) for cells in parts if cells]


def _is_prose(cell: Cell) -> bool:
    return len(cell.text) >= MIN_PROSE_CHARACTERS


def _is_column(rows: list[TextRow]) -> bool:
    cells = [cell for row in rows for cell in row.cells]
    prose = sum(len(cell.text) for cell in cells if _is_prose(cell))
    return len(rows) >= MIN_COLUMN_ROWS and prose >= MIN_PROSE_SHARE * sum(len(cell.text) for cell in cells)
