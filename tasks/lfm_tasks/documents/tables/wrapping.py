"""Tell the second line of a wrapped text from a note under it."""

import re

from ..document import Line, Span


def gap_between(one: Line, other: Line) -> float:
    """The empty space between two lines, in heights of their text."""
    height = min(one.cells[0].place.height, other.cells[0].place.height)
    return max(one.place.top - other.place.bottom, other.place.top - one.place.bottom) / max(height, 1e-6)


def wraps(first: Span, second: Span, right: float) -> bool:
    """Whether `second` continues `first`, in a column that ends at `right`."""
    above, below = first.place, second.place
    indent = below.left - above.left
    is_lined_up = -0.6 * above.height < indent < 0.6 * above.height or below.left == first.line.place.left
    is_note = re.match(r"[-*•+>]|[^:]{2,40}:\s|\d{5}", second.text) or below.height < 0.8 * above.height
    if not is_lined_up or is_note or any(date.start < second.end for date in second.line.dates):
        return False
    word = second.words[0].place
    is_full = above.right + 0.3 * above.height + word.right - word.left > right
    return is_full or bool(re.search(r"[,&/+-]$|\([^)]*$", first.text))
