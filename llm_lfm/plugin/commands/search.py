"""The command that finds rows by their words."""

import sys
from collections.abc import Sequence

import click

from .terminal import printable

SHOWN_CHARACTERS = 200


# A word such as -12.50 is text, and not an option.
@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("results")
@click.argument("words", nargs=-1, required=True)
def search(results: str, words: Sequence[str]) -> None:
    """List the rows of RESULTS that have all the WORDS

    It looks in values, your corrections, your own columns and file names, and ignores case and accents. Quotes and
    hyphens are text. Each line has a file, its page, the task and the value, with tabs between them. Exits with 1 if
    no row has the words.
    """
    from lfm_tasks import read_results
    from lfm_tasks.outputs import rows
    from lfm_tasks.outputs.search import matcher, matching_rows

    if not (wanted := " ".join(words).split()):
        raise click.UsageError("The words are empty. Give at least one word to look for.")
    found, tests = matching_rows(read_results(results), wanted), [matcher([word]) for word in wanted]
    for row in found:
        # A long value is cut, so the parts that have the words come first.
        parts = sorted(rows.words(row["value"]).splitlines(), key=lambda part: not any(has(part) for has in tests))
        value = " | ".join(parts) or row["error"] or ""
        value = value if len(value) <= SHOWN_CHARACTERS else value[: SHOWN_CHARACTERS - 3] + "..."
        click.echo("\t".join(map(printable, (row["file"], str(row["page"] or ""), row["task"], value))))
    if not found:
        click.echo(printable(f"No row of {results} has all of these words: {' '.join(wanted)}"), err=True)
        sys.exit(1)
