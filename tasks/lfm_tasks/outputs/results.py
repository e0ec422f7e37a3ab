"""Open a results file. Its ending chooses the format."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ..errors import OutputError, warn
from .base import Output, output_errors
from .current_rows import CurrentRows
from .jsonl import JsonlOutput
from .rows import Row, place_of, without_corrected_evidence
from .spreadsheet import CsvOutput

SHOWN_PROBLEMS = 20


def output_for(path: str | os.PathLike[str]) -> Output:
    given = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser may raise)
    ending, real = given.suffix.lower(), Path(os.path.realpath(given))
    if real.exists() and not real.is_file():
        raise OutputError(f"{given} is not a regular file. Name a file, such as results.jsonl.")
    if ending in (".jsonl", ".ndjson"):
        return JsonlOutput(real)
    if ending == ".csv":
        return CsvOutput(real)
    if ending in (".db", ".sqlite", ".sqlite3"):
        from .sqlite import SqliteOutput

        return SqliteOutput(real)
    raise OutputError(f"Results are .jsonl, .csv or .db files, and {given} is none of those. Change its ending.")


def existing_output(path: str | os.PathLike[str]) -> Output:
    output = output_for(path)
    if not output.path.exists():
        raise OutputError(f"{path} does not exist. Make it with: llm lfm run TASK PATH --out {path}")
    return output


def read_results(path: str | os.PathLike[str]) -> Iterator[Row]:
    """The rows of a results file, with the corrections that people made in it. A run may be writing to it meanwhile."""
    output = existing_output(path)
    with output_errors(output.path, "read"), CurrentRows(output) as index:
        for row in islice(index.rows("has_problem"), SHOWN_PROBLEMS):
            warn(f"{path}: the {row['task']} row of {place_of(row)!r} needs review. {' '.join(row['problems'])}")
        yield from map(without_corrected_evidence, index.rows())
