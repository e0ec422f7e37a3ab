"""The command that measures a task against labels."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import roster
from .terminal import Pairs, printable

if TYPE_CHECKING:
    from lfm_tasks.evaluation.job import Job
    from lfm_tasks.evaluation.labels import Case

    from ..labelled_task import LabelledTask

SHOWN_LEFT_OUT = 20
ERROR_RATES = (0.001, 0.5)  # A lower rate would need thousands of labels, and a higher one promises nothing of use.


def _error_rate(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        rate = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        if ERROR_RATES[0] <= rate <= ERROR_RATES[1]:
            return round(rate, 8)
    raise click.BadParameter(f"Give a share from {ERROR_RATES[0]} to {ERROR_RATES[1]}, such as 0.05 or 5%.")


@click.command(name="eval")
@click.argument("arguments", nargs=-1, required=True, metavar="[TASK] LABELS_OR_RESULTS")
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    help="Any llm model; repeat it to compare. Default: the local model that made the results, or lfm-vl",
)
@click.option("-p", "--param", "parameters", type=(str, str), multiple=True, help="A parameter of the task")
@click.option("--labels", help="Short for -p labels. Default: those of the results or the label file")
@click.option("--examples", help="Short for -p examples")
@click.option("-o", "--option", "options", type=(str, str), multiple=True, help="An option, as for llm")
@click.option("--detail", type=click.Choice(["auto", "low", "high"]), help="Short for -o detail")
@click.option("--prompt", help="With --schema, in place of TASK")
@click.option("--schema", help="JSON, a file, or llm's short form")
@click.option("--pages", default="all", show_default=True, help="Of each PDF or TIFF, as for run")
@click.option("--per", type=click.Choice(["page", "document"]), help="As for run. Default: as in the results")
@click.option("--field", "renames", type=(str, str), multiple=True, metavar="FIELD LABEL", help="Pair these names")
@click.option("--limit", type=click.IntRange(1), help="Use only this many pictures")
@click.option("--rerun", is_flag=True, help="Ask the model again, even where the results hold its answer")
@click.option("--tune", is_flag=True, help="Try each strategy and detail level")
@click.option(
    "--max-error",
    callback=_error_rate,
    metavar="SHARE",
    help="Find the threshold whose accepted rows are wrong at most this often, such as 0.05",
)
@click.option("--save", is_flag=True, help="Keep the winner of --tune, or the threshold of --max-error, for later runs")
def evaluate(
    arguments: Sequence[str],
    models: Sequence[str],
    parameters: Pairs,
    labels: str | None,
    examples: str | None,
    options: Pairs,
    detail: str | None,
    prompt: str | None,
    schema: str | None,
    pages: str,
    per: str | None,
    renames: Pairs,
    limit: int | None,
    rerun: bool,
    tune: bool,
    max_error: float | None,
    save: bool,
) -> None:
    """Measure how often a task is right on labelled pictures

    Give a results file with checked rows, or a CSV file with the column "file" and a column for each field ("label"
    for a task with one answer), or JSON lines like {"file": "a.jpg", "total": 4.9}.
    Exits with 1 if --max-error finds no threshold.
    """
    from lfm_tasks import ImageError

    from .. import tuning
    from ..labelled_task import load_with_labels, with_labels
    from ..templates import inline_task, options_from_text, unique_pairs
    from . import error_rate, evaluation_tables
    from .run import parse_pages

    short = {"labels": labels, "examples": examples}
    given = unique_pairs([*parameters, *((name, text) for name, text in short.items() if text is not None)])
    is_inline = prompt is not None or schema is not None
    if len(arguments) != (1 if is_inline else 2) or (is_inline and given):
        raise click.UsageError("Give a TASK and LABELS, or --prompt and --schema with LABELS alone.")
    if save and not (tune or max_error):
        raise click.UsageError("--save keeps the winner of --tune, or the threshold of --max-error. Add one of them.")
    if max_error:
        error_rate.refuse_choices(is_tuning=tune, is_limited=bool(limit), model_count=len(set(models)))
    path, wanted_pages = Path(arguments[-1]), parse_pages(pages)
    chosen = options_from_text(unique_pairs([*dict(options).items(), *([("detail", detail)] if detail else [])]))
    if is_inline:
        labelled = with_labels("prompt", inline_task(prompt, schema), path, dict(renames))
    else:
        labelled = load_with_labels(arguments[0], given, path, dict(renames))
    cases = _wanted_cases(labelled, wanted_pages, is_tuning=tune)
    settings: dict[str, Any] = {"per": per or (labelled.results and labelled.results.per), "pages": wanted_pages}
    trials = tuning.plan(
        labelled.task, cases[:limit], models or [_default_model(labelled)], chosen, tune=tune, save=save and tune
    )
    if max_error:
        error_rate.require_usable(trials[0], labelled, save=save)
    results = {}
    for trial in trials:
        job = trial.job(labelled.name, labelled.task, rerun=rerun, **settings)
        cases = _untaught(cases, job, path, is_tuning=tune)[:limit]
        if max_error or per:
            job.require_same_pages(cases)
        if len(trials) == 1 and (source := labelled.results) and job.hash not in source.jobs:
            _say(_another_job(path, source.model, job, given.get("examples")))
        _say(f"Running {trial.title} on {len(cases)} pictures")
        try:
            results[trial] = trial.run(job, cases, dict(renames))
        except ImageError as error:
            if trial.varied.get("strategy") != "grounded":
                raise
            _say(f"Left out, because it could read no picture. {error}")
    evaluation_tables.echo({trial.title: result for trial, result in results.items()}, labelled.results)
    for best in tuning.winners(results):
        if save:
            tuning.save_winner(best, labelled.task)
        click.echo(f"\nBest: {best.title}. " + (f"Saved in {roster.roster_path()}." if save else "--save keeps it."))
    if max_error and not error_rate.report(job, results[trial], labelled, path, max_error, save=save):
        sys.exit(1)


def _default_model(labelled: LabelledTask) -> str:
    """Pictures go to a hosted model only if the user names it, so only a model of the roster is taken from results."""
    is_local = labelled.results and labelled.results.model in roster.read().models
    return labelled.results.model if labelled.results and is_local else roster.DEFAULT_MODEL


def _wanted_cases(labelled: LabelledTask, pages: Collection[int] | None, *, is_tuning: bool) -> list[Case]:
    cases = [case for case in labelled.cases if not (pages and case.row and case.row["page"] not in (None, *pages))]
    if left_out := labelled.results.left_out if labelled.results else []:
        _say(f"Rows that are left out: {len(left_out):,}.", *(f"  {line}" for line in left_out[:SHOWN_LEFT_OUT]))
    if is_tuning and (audited := sum(bool(case.row and case.row["audit"]) for case in cases)):
        _say(f"Rows of the audit sample: {audited:,}. They are held back from --tune, so that they can measure it.")
        cases = [case for case in cases if not (case.row and case.row["audit"])]
    if labelled.results and not any(case.labels for case in cases):
        raise click.ClickException("No checked row is left to measure with. Put the files back, or check other rows.")
    return cases


def _untaught(cases: Sequence[Case], job: Job, path: Path, *, is_tuning: bool) -> list[Case]:
    kept = [case for case in cases if not job.taught or case.sha256() not in job.taught]
    if len(kept) < len(cases):
        _say(f"Pictures that are left out, because they are among the examples: {len(cases) - len(kept):,}.")
        if not any(case.labels for case in kept):
            can_audit = cases[0].row and not is_tuning
            fix = f"Check its audit sample with: llm lfm review {path}" if can_audit else "Label other pictures."
            raise click.ClickException(f"Every labelled picture of {path} is an example, so none can measure. {fix}")
    return kept


def _another_job(path: Path, model: str, job: Job, examples: str | None) -> str:
    cause = f"by {model}" if model != job.model else "with other settings, examples or weights"
    hint = "Did you repeat the run's flags?"
    if model == job.model and examples and os.path.realpath(examples) == os.path.realpath(path):
        hint = "That is usual after a review, which changes the examples. The next run with these flags is that job."
    return f"{path} was made {cause}, so this measures another job. {hint}"


def _say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)), err=True)
