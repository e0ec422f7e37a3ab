"""Print aligned columns."""

from collections.abc import Sequence

import click


def echo_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo((indent + "  ".join(map(str.ljust, row, widths))).rstrip())
