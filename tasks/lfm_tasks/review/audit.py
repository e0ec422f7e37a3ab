"""Mix a random sample of the rows into the queue, so that the checked ones can measure the error rate.

Rows are drawn in the order of a hash of their content, whatever their confidence and whether or not they are checked.
Leaving out the checked ones would leave out the least sure, and make the model look better than it is.
"""

import json
import threading
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

from ..errors import RequestError
from .entries import Query
from .queue import Item, Queue

TURNS = 4  # The last of every so many turns goes to the audit.


class Cursor(NamedTuple):
    """How far a listing has come in each of its two orders."""

    place: str = ""
    draw: str = ""
    turn: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            place, draw, turn = json.loads(text) if text else cls()
            return cls(str(place), str(draw), int(turn))
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise RequestError(f"{text[:60]!r} is not the cursor of an entry. Reload the page.") from None


class Turn(NamedTuple):
    item: Item
    cursor: Cursor
    is_drawn: bool = False


class Audit:
    """Remembers which rows have had their turn. Rows that a run added since then are not flagged with them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._drawn: dict[str, Item] = {}  # By `draw`, those that were not flagged when their turn came.
        self._offered: dict[str, Item] = {}  # By id, the drawn rows that were shown as such.

    def mixed(self, queue: Queue, task: str | None, cursor: Cursor) -> Iterator[Turn]:
        """Yield each row to check once, the least sure first."""
        drawn = self._draw(queue.by_draw(task, cursor.draw))
        for item in queue.by_place(Query(task=task), cursor.place):
            if cursor.turn % TURNS == TURNS - 1:
                next_drawn = next(drawn, None)
                cursor = Cursor(cursor.place, next_drawn.draw if next_drawn else cursor.draw, cursor.turn + 1)
                # A row whose place has been passed was already listed as an unsure one.
                if next_drawn and next_drawn.place > cursor.place and not next_drawn.state.is_done:
                    yield self._offer(next_drawn, cursor)
            if item.draw > cursor.draw or item.id not in self._offered:
                cursor = Cursor(item.place, cursor.draw, cursor.turn + 1)
                yield Turn(item, cursor)

    def alone(self, queue: Queue, task: str | None, cursor: Cursor) -> Iterator[Turn]:
        for item in self._draw(queue.by_draw(task, cursor.draw)):
            if not item.state.is_done:
                yield self._offer(item, Cursor(draw=item.draw))

    def flagged_by(self, saved: Collection[str]) -> list[str]:
        """Saving a drawn row flags it and all that were drawn before it, so skipping a hard one does not hide it."""
        with self._lock:
            shown = sorted((self._offered[id] for id in saved if id in self._offered), key=attrgetter("draw"))
            last = {item.task: item.draw for item in shown}
            return [item.id for item in self._drawn.values() if item.draw <= last.get(item.task, "")]

    def forget(self, flagged: Collection[str]) -> None:
        with self._lock:
            self._drawn = {draw: item for draw, item in self._drawn.items() if item.id not in flagged}

    def _draw(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield one row for each content. A flagged row is drawn again until somebody checks it."""
        for _, group in groupby(items, attrgetter("draw")):
            *copies, item = sorted(group, key=lambda copy: (copy.state.is_flagged, copy.state.is_done, copy.id))
            with self._lock:
                for copy in copies:
                    self._offered.pop(copy.id, None)
                if not item.state.is_flagged:
                    self._drawn[item.draw] = item
            if not (item.state.is_flagged and item.state.is_done):
                yield item

    def _offer(self, item: Item, cursor: Cursor) -> Turn:
        with self._lock:
            self._offered[item.id] = item
        return Turn(item, cursor, is_drawn=True)
