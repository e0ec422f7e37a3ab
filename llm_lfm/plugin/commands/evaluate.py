"""The command that measures a task against labels."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import roster
from .terminal import Pairs, echo_table, printable

if TYPE_CHECKING:
    from lfm_tasks.evaluation.labels import Case
    from lfm_tasks.evaluation.metrics import Accuracy, Evaluation, FieldResult

THRESHOLDS = (0, 0.25, 0.5, 0.75, 0.9)
WORST_MISTAKES = 5


@click.command(name="eval")
@click.argument("arguments", nargs=-1, required=True, metavar="[TASK] LABELS")
@click.option("-m", "--model", "models", multiple=True, help="Any llm model; repeat it to compare. Default: lfm-vl")
@click.option("-p", "--param", "parameters", type=(str, str), multiple=True, help="A parameter of the task")
@click.option("-o", "--option", "options", type=(str, str), multiple=True, help="An option, as for llm")
@click.option("--prompt", help="With --schema, in place of TASK")
@click.option("--schema", help="JSON, a file, or llm's short form")
@click.option("--field", "renames", type=(str, str), multiple=True, metavar="FIELD LABEL", help="Pair these names")
@click.option("--limit", type=click.IntRange(1), help="Use only this many pictures")
@click.option("--tune", is_flag=True, help="Try each strategy and detail level")
@click.option("--save", is_flag=True, help="With --tune, make the winner the model's default")
def evaluate(
    arguments: Sequence[str],
    models: Sequence[str],
    parameters: Pairs,
    options: Pairs,
    prompt: str | None,
    schema: str | None,
    renames: Pairs,
    limit: int | None,
    tune: bool,
    save: bool,
) -> None:
    """Measure how often a task is right on labelled pictures

    LABELS is a CSV file with the column "file" and a column for each field, or "label" for a task with one answer.
    It can also be JSON lines like {"file": "a.jpg", "total": 4.9}.
    """
    from lfm_tasks import ImageError
    from lfm_tasks.evaluation.labels import read_cases
    from lfm_tasks.grammar import JsonSchema, as_grammar

    from .. import tuning
    from ..templates import inline_task, load_task, options_from_text, unique_pairs

    is_inline = prompt is not None or schema is not None
    if len(arguments) != (1 if is_inline else 2) or (is_inline and parameters):
        raise click.UsageError("Give a TASK and LABELS, or --prompt and --schema with LABELS alone.")
    if save and not tune:
        raise click.UsageError("--save keeps the winner of --tune. Add --tune.")
    path, given = Path(arguments[-1]), unique_pairs(parameters)
    if arguments[0].removeprefix("lfm:") == "classify" and "labels" not in given:
        given["labels"] = _labels_in(read_cases(path), dict(renames).get("label", "label"), path)
    task = inline_task(prompt, schema) if is_inline else load_task(arguments[0], given)
    grammar = as_grammar(task.schema)
    cases = read_cases(path, grammar.schema if isinstance(grammar, JsonSchema) else None, dict(renames))[:limit]
    models = models or [roster.DEFAULT_MODEL]
    trials = tuning.plan(task, cases, models, options_from_text(dict(options)), tune=tune, save=save)
    results = {}
    for trial in trials:
        click.echo(f"Running {trial.title} on {len(cases)} pictures", err=True)
        try:
            results[trial] = trial.run(task, cases, dict(renames))
        except ImageError as error:
            if trial.varied.get("strategy") != "grounded":
                raise
            click.echo(f"Left out, because it could read no picture. {printable(str(error))}", err=True)
    _print({trial.title: result for trial, result in results.items()})
    for trial in tuning.winners(results):
        if save:
            tuning.save_winner(trial, task)
        click.echo(f"\nBest: {trial.title}. " + (f"Saved in {roster.roster_path()}." if save else "--save keeps it."))


def _labels_in(cases: Sequence[Case], key: str, path: Path) -> list[str]:
    keys = list(dict.fromkeys(name for case in cases for name in case.labels))
    if key not in keys and len(keys) != 1:
        raise click.ClickException(f"{path} has no column {key}. Name the right one with: --field label COLUMN")
    key = key if key in keys else keys[0]
    return sorted({str(case.labels[key]) for case in cases if key in case.labels})


def _print(results: Mapping[str, Evaluation]) -> None:
    found = list(results.values())
    pairs = {field: name for result in found for field, name in result.pairs.items()}
    names = {field: field if field == name else f"{field} (as {name})" for field, name in pairs.items()}
    rows = [("Right (95% interval)", *results)]
    rows += [(f"  {name}", *(_accuracy(result.accuracy(field)) for result in found)) for field, name in names.items()]
    rows += [("  all fields", *(_accuracy(result.accuracy()) for result in found))] if len(names) > 1 else []
    rows.append(("Failed pictures", *(str(result.failures) for result in found)))
    rows.append(("Seconds per picture", *(f"{result.seconds_per_picture:.2f}" for result in found)))
    if any(mark.probability is not None for result in found for mark in result.results):
        rows += [("",) * len(rows[0]), ("Probability at least", *["right, of those kept"] * len(found))]
        rows += [(f"  {level:.2f}", *(_coverage(result, level) for result in found)) for level in THRESHOLDS]
    echo_table(rows)
    for title, result in results.items():
        if mistakes := result.worst(WORST_MISTAKES):
            click.echo(f"\nWorst mistakes of {title}")
            echo_table(list(map(_mistake, mistakes)), "  ")


def _mistake(field: FieldResult) -> tuple[str, ...]:
    probability = "" if field.probability is None else f"{field.probability:.2f}"
    return field.path.name, field.field, probability, f"{_short(field.answer)}, not {_short(field.label)}"


def _accuracy(accuracy: Accuracy) -> str:
    if not accuracy.count:
        return "-"
    low, high = accuracy.interval
    return f"{accuracy.share:.0%} ({accuracy.right}/{accuracy.count}; {100 * low:.0f}-{high:.0%})"


def _coverage(result: Evaluation, threshold: float) -> str:
    kept = result.above(threshold)
    return f"{kept.share:.0%} of {kept.count / len(result.results):.0%}" if kept.count else "-"


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else text[:97] + "..."
