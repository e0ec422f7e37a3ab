"""The command that writes a run's results to XMP sidecars."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import unquote

import click

from .terminal import printable

if TYPE_CHECKING:
    from lfm_tasks.outputs.rows import Row
    from lfm_tasks.outputs.xmp import Change

_NAME_HELP = "full: x.jpg.xmp (digiKam, darktable, Immich). stem: x.xmp (Lightroom, for RAW files)"


@click.command()
@click.argument("results")
@click.option("--sidecar-name", type=click.Choice(["full", "stem"]), default="full", show_default=True, help=_NAME_HELP)
@click.option("--dry-run", is_flag=True, help="Only say what would be written")
def xmp(results: str, sidecar_name: Literal["full", "stem"], dry_run: bool) -> None:
    """Add the tags and descriptions in RESULTS to XMP sidecars

    Pictures are never touched. A later run updates what this one wrote, and never what a person wrote.
    """
    from lfm_tasks.outputs.xmp import write_sidecars

    counts: Counter[str] = Counter()
    for change in write_sidecars(_rows_outside_bins(results), sidecar_name, dry_run=dry_run, results=Path(results)):
        name = click.format_filename(change.sidecar)
        if change.problem:
            click.echo(printable(f"{name} is left alone: {change.problem}."), err=True)
            counts["left alone"] += 1
        elif change.is_written:
            click.echo(printable(f"{name}: {_describe(change, dry_run)}"))
            counts["changed"] += 1
        else:
            counts["up to date"] += 1
        counts["kept"] += change.kept_description
    kept = f" {counts['kept']:,} keep the description that they had." if counts["kept"] else ""
    click.echo(
        f"Sidecars: {counts['changed']:,} {'to write' if dry_run else 'written'}, {counts['up to date']:,} up to date, "
        f"{counts['left alone']:,} left alone.{kept}",
        err=True,
    )
    sys.exit(bool(counts["left alone"]))


def _rows_outside_bins(results: str) -> Iterator["Row"]:
    """Older results may have rows for bins and thumbnail caches. A folder that holds all the rows was chosen."""
    from lfm_tasks import read_results
    from lfm_tasks.jobs.ignored import is_ignored_file, is_ignored_folder

    rows, skipped = list(read_results(results)), set()
    shared = len(os.path.commonprefix([row["uri"].split("/") for row in rows]))  # noqa: RUF071 (whole parts)
    for row in rows:
        *folders, name = map(unquote, row["uri"].split("/")[min(shared, row["uri"].count("/")) - 1 :])
        if is_ignored_file(name) or any(starmap(is_ignored_folder, pairwise(folders))):
            skipped.add(row["uri"])
        else:
            yield row
    if skipped:
        click.echo(f"Pictures in bins and thumbnail caches get no sidecar: {len(skipped):,} skipped.", err=True)


def _describe(change: "Change", dry_run: bool) -> str:
    phrases = []
    for verb, tags, has_description in (
        ("would add" if dry_run else "added", change.tags, change.description),
        ("would remove" if dry_run else "removed", change.removed_tags, change.removed_description),
    ):
        if items := [f"tag {tag!r}" for tag in tags] + (["the description"] if has_description else []):
            phrases.append(f"{verb} {', '.join(items)}")
    return "; ".join(phrases) or f"{'would record' if dry_run else 'recorded'} changes that were made elsewhere"
