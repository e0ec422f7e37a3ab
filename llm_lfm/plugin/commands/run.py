"""The command that runs tasks over files and folders."""

import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click

from ... import roster
from .terminal import Pairs, progress_bar

INTERRUPTED = 130  # The shell's exit code for Ctrl-C.
_COUNT = click.IntRange(1, 1024)


@click.command()
@click.argument("arguments", nargs=-1, metavar="[TASK] PATH...")
@click.option("-m", "--model", default=roster.DEFAULT_MODEL, show_default=True, help="Any llm model")
@click.option("--escalate", metavar="MODEL", help="Send the unsure rows to this second model, local or hosted")
@click.option("--out", help="A .jsonl, .csv or .db file. Running again resumes it. Default: JSON lines on stdout")
@click.option("-p", "--param", "parameters", type=(str, str), multiple=True, help="A parameter of the task")
@click.option("--labels", help="Short for -p labels: a,b,c, or a text, CSV, JSON or YAML file")
@click.option("--examples", help="Short for -p examples: a folder for each label, or results with checked rows")
@click.option("-o", "--option", "options", type=(str, str), multiple=True, help="An option, as for llm")
@click.option("--detail", type=click.Choice(["auto", "low", "high"]), help="Short for -o detail")
@click.option("--prompt", help="With or without --schema, in place of TASK")
@click.option("--schema", help="JSON, a file, or llm's short form")
@click.option("--files-from", type=click.File("rb"), help="A file that lists paths, or - for stdin")
@click.option("-0", "--null", "null_separated", is_flag=True, help="The list has NUL between its paths")
@click.option("-r", "--recursive/--no-recursive", default=True, show_default=True, help="Look in subfolders too")
@click.option("--pages", default="all", show_default=True, help="Of each PDF or TIFF, such as 1 or 1-3,7")
@click.option("--per", type=click.Choice(["page", "document"]), help="What a row describes. Default: the task's choice")
@click.option("--limit", type=click.IntRange(1), help="Use only this many files")
@click.option("--retry-failed", is_flag=True, help="Also redo the rows that hold an error")
@click.option("--watch", is_flag=True, help="Keep looking for new files, until Ctrl-C")
@click.option("--skip-similar", is_flag=True, help="A near-identical frame gets the answer of the one before")
@click.option("--threads", type=_COUNT, help="CPU threads for each engine")
@click.option("--concurrency", type=_COUNT, help="Pictures at once. Default: 16, or 4 for a hosted model")
@click.option("--workers", type=_COUNT, help="Use this many local processes")
@click.option("--cluster", metavar="ADDRESS", help="Use the Dask cluster whose scheduler is here")
def run(
    arguments: Sequence[str],
    model: str,
    escalate: str | None,
    parameters: Pairs,
    labels: str | None,
    examples: str | None,
    options: Pairs,
    detail: str | None,
    prompt: str | None,
    schema: str | None,
    files_from: BinaryIO | None,
    null_separated: bool,
    pages: str,
    threads: int | None,
    **job: Any,
) -> None:
    """Run TASK on every picture, PDF and TIFF in PATH, which may be files, folders or patterns

    TASK is one from `llm lfm tasks`, your own as file.py:Name, or several with commas between them.
    Exits with 1 as long as the results hold an error row, or a correction that breaks the schema.
    """
    from lfm_tasks import TaskWarning, run_folder
    from lfm_tasks.grammar import as_grammar
    from lfm_tasks.outputs.rows import dumps

    from ...engines import check_grammar
    from ..llm_engine import engine_loader, local_spec
    from ..templates import inline_task, load_tasks, options_from_text, unique_pairs
    from .run_summary import print_summary

    short = {"labels": labels, "examples": examples}
    given = unique_pairs([*parameters, *((name, text) for name, text in short.items() if text is not None)])
    is_inline = prompt is not None or schema is not None
    paths = arguments if is_inline else arguments[1:]
    if not (is_inline or arguments) or (not paths and files_from is None):
        raise click.UsageError("Give a TASK (or --prompt and --schema) and a PATH (or --files-from).")
    if is_inline and given:
        raise click.UsageError("-p, --labels and --examples are for a TASK, not for --prompt or --schema.")
    if null_separated and files_from is None:
        raise click.UsageError("-0 describes the list of --files-from. Give one.")
    if job["watch"] and files_from is not None:
        raise click.UsageError("--files-from is read once, so it cannot be watched. Watch a folder or a pattern.")
    if job["retry_failed"] and not job["out"]:
        raise click.UsageError("--retry-failed needs the earlier results. Give --out.")
    tasks = {"prompt": inline_task(prompt, schema)} if is_inline else load_tasks(arguments[0], given)
    for task in tasks.values():
        check_grammar(as_grammar(task.schema))
    job |= options_from_text(unique_pairs([*options, *([("detail", detail)] if detail else [])]))
    job |= {"pages": parse_pages(pages), "files": _listed(files_from, null_separated)}
    if escalate is not None:
        from ..second_model import second_model

        job["escalate"] = second_model(escalate, model, threads, job["workers"])
        threads = None if local_spec(escalate) and not local_spec(model) else threads  # They may be for the second.
    if not job["out"]:
        job["on_row"] = lambda row: click.echo(dumps(row).encode())
    warnings.filterwarnings("once", category=TaskWarning)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    # Rows that are printed to the terminal would break up the bar, and they show the progress anyway.
    with progress_bar("file", is_wanted=bool(job["out"]) or not sys.stdout.isatty()) as show:
        job["on_progress"] = lambda counts: show(
            counts.done_files + counts.escalated + counts.escalation_failures, counts.total_files + counts.unsure
        )
        summary = run_folder(tasks, engine_loader(model, threads, job["workers"]), paths, **job)
    is_unfinished = summary.interrupted and not job["watch"]
    print_summary(summary, list(tasks), job["out"], escalate, is_unfinished=is_unfinished)
    sys.exit(INTERRUPTED if is_unfinished else bool(summary.errors or summary.unused_corrections))


def parse_pages(text: str) -> set[int] | None:
    from lfm_tasks.limits import MAX_JOB_PAGES

    if text == "all":
        return None
    try:
        spans = [[int(end) for end in span.split("-", 1)] for span in text.split(",")]
    except ValueError:
        spans = [[0]]  # This fails the check below.
    if not all(1 <= span[0] <= span[-1] <= MAX_JOB_PAGES for span in spans):
        raise click.UsageError(
            f"--pages takes all, or numbers from 1 to {MAX_JOB_PAGES:,} such as 1-3,7; got {text!r}."
        )
    return {page for span in spans for page in range(span[0], span[-1] + 1)}


def _listed(file: BinaryIO | None, null_separated: bool) -> Iterable[str]:
    from lfm_tasks.jobs.inputs import read_list

    if file is None:
        return ()
    return read_list(file.read(), Path(str(getattr(file, "name", ""))).parent, null_separated=null_separated)
