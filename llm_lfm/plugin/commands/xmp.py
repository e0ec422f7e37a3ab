"""The command that writes a run's results to XMP sidecars."""

import sys
from collections import Counter
from typing import Literal

import click

_NAME_HELP = "full: x.jpg.xmp (digiKam, darktable, Immich). stem: x.xmp (Lightroom, Capture One)"


@click.command()
@click.argument("results")
@click.option("--sidecar-name", type=click.Choice(["full", "stem"]), default="full", show_default=True, help=_NAME_HELP)
@click.option("--dry-run", is_flag=True, help="Only say what would be written")
def xmp(results: str, sidecar_name: Literal["full", "stem"], dry_run: bool) -> None:
    """Add the tags and descriptions in RESULTS to XMP sidecars

    Originals are never touched, and nothing is removed from a sidecar.
    """
    from lfm_tasks import read_results
    from lfm_tasks.outputs.xmp import write_sidecars

    counts: Counter[str] = Counter()
    for change in write_sidecars(read_results(results), sidecar_name, dry_run=dry_run):
        name = click.format_filename(change.sidecar)
        additions = [f"tag {tag!r}" for tag in change.tags] + (["the description"] if change.description else [])
        if change.problem:
            click.echo(f"{name} is left alone: {change.problem}.", err=True)
            counts["left alone"] += 1
        elif additions:
            click.echo(f"{name}: {'would add' if dry_run else 'added'} {', '.join(additions)}")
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
