"""The command that shows a run's results as a web page."""

import os
from pathlib import Path

import click

from .terminal import progress_bar


@click.command()
@click.argument("results")
@click.option("--out", type=click.Path(path_type=Path), help="The page to write. Default: RESULTS, ending in .html")
def report(results: str, out: Path | None) -> None:
    """Show RESULTS as one offline web page, with thumbnails, search and filters"""
    from lfm_tasks import read_results
    from lfm_tasks.outputs.report.builder import write_report

    page = Path(os.path.expanduser(out or os.path.splitext(results)[0] + ".html"))  # noqa: PTH111, PTH122 (never raise)
    with progress_bar("picture") as show:
        count = write_report(read_results(results), Path(results).name, page, show)
    click.echo(f"Wrote {count:,} rows to {page}.", err=True)
