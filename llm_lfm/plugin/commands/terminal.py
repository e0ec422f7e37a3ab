"""What the commands share: repeated flags, tables and a progress bar."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

Pairs = Sequence[tuple[str, str]]  # The values of a repeated flag, such as -p NAME VALUE.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape the characters that a terminal would obey, such as the colour codes in a file's name."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def echo_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo((indent + "  ".join(map(str.ljust, row, widths))).rstrip())


@contextmanager
def progress_bar(unit: str, *, is_wanted: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yield a function `show(done, total)`. The bar appears at its first call, and only on a terminal."""
    from tqdm import tqdm

    bars: list[Any] = []

    def show(done: int, total: int) -> None:
        if not bars and total and is_wanted and sys.stderr.isatty():
            # Batches finish in bursts, so smoothing=0 shows the average rate of the whole run.
            bars.append(stack.enter_context(tqdm(total=total, unit=unit, smoothing=0, miniters=1, dynamic_ncols=True)))
        for bar in bars:
            bar.total = total
            bar.update(done - bar.n)

    with ExitStack() as stack:
        yield show
