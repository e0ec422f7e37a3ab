"""The command that shows a run's results as a web page or an Excel workbook."""

import os
from pathlib import Path

import click

from .terminal import printable, progress_bar

# Any other ending but .xlsx gets the page.
OTHER_FORMATS = (
    ".xls .xlsb .xlsm .ods .numbers .csv .tsv .pdf .doc .docx .odt .json .jsonl .ndjson .db .sqlite .sqlite3"
)


@click.command()
@click.argument("results")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The page (.html) or workbook (.xlsx) to write. Default: RESULTS, ending in .html",
)
def report(results: str, out: Path | None) -> None:
    """Show RESULTS as one offline web page, or as an Excel workbook"""
    from lfm_tasks import OutputError, read_results

    path = Path(os.path.expanduser(out or os.path.splitext(results)[0] + ".html"))  # noqa: PTH111, PTH122 (never raise)
    if (ending := path.suffix.lower()) in OTHER_FORMATS.split():
        raise OutputError(f"A report cannot be a {ending} file, so {path} is left alone. End it in .html or .xlsx.")
    if ending == ".xlsx":
        from lfm_tasks.outputs.report.workbook import write_workbook

        count = write_workbook(results, path)
    else:
        from lfm_tasks.outputs.report.builder import write_report

        with progress_bar("picture") as show:
            count = write_report(read_results(results), Path(results).name, path, show)
    click.echo(f"Wrote {count:,} rows to {printable(str(path))}.", err=True)
