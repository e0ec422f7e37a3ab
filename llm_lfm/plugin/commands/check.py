"""The command that shows whether a model works on this machine, and which strategy suits it."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from lfm_tasks.errors import first_line

from ... import roster
from .terminal import echo_table, printable

if TYPE_CHECKING:
    from ...engine.onnx_engine import OnnxEngine
    from ...engine.self_check import CheckResult
    from ..checking.trials import Trial


@click.command()
@click.argument("model", default=roster.DEFAULT_MODEL)
@click.option("--quick", is_flag=True, help="Do not compare the strategies, which takes a minute or more")
def check(model: str, quick: bool) -> None:
    """Test MODEL on drawings with known answers, find its best strategy, and print a block for a bug report

    Fails if wrong image features change no answer, because then the model is not using its pictures.
    """
    from ...engine.preparing import prepare
    from ...engine.self_check import run_check
    from ...engines import load
    from ..checking.bug_report import report_rows
    from ..checking.verdict import fp32_command

    prepare(roster.resolve(model), strict=True)
    engine = load(model, cache_mib=0)
    report = run_check(engine)
    has_vision = engine.traits.sees_pictures
    is_blind = has_vision and not report.looks_at_pictures
    click.echo(f"{engine.name}, revision {engine.revision}, {engine.precision}")
    _echo_quick_part(report, has_vision)
    if not is_blind:
        vision_note = "Wrong image features change the answers. " if has_vision else ""
        click.echo(f"\n{vision_note}{report.right} of {len(report.questions)} answers are as expected.")
    sets = [] if quick or is_blind else _compare_strategies(engine, model)
    click.echo("\nFor a bug report, paste this:\n```")
    echo_table([list(map(printable, row)) for row in report_rows(engine, report, sets)])
    click.echo("```")
    if is_blind:
        raise click.ClickException(
            "Wrong image features changed no answer, so this model is not using its pictures. "
            f"Check its files, or try: {fp32_command(model, is_in_roster=model in roster.read().models)}"
        )


def _echo_quick_part(report: "CheckResult", has_vision: bool) -> None:
    click.echo("\nAnswers")
    rows = [("picture" if has_vision else "told of", "question", "answer", "", "with wrong image features")]
    for item in report.questions:
        verdict = "as expected" if item.is_right else "NOT as expected"
        rows.append((item.picture, item.question, repr(item.answer), verdict, repr(item.shuffled_answer)))
    echo_table(rows if has_vision else [row[:-1] for row in rows], "  ")
    click.echo(f"\nTop {len(report.top_logits)} first-step logits ({report.questions[0].picture})")
    echo_table([(str(top.token), repr(top.text), f"{top.logit:.3f}") for top in report.top_logits], "  ")
    click.echo("\n  ".join(["\nDrift from fp32, measured during conversion", *report.drift_lines]))
    click.echo(f"\nSpeed\n  {report.speed}")


def _compare_strategies(engine: "OnnxEngine", model: str) -> "list[list[Trial]]":
    from lfm_tasks.engine import capabilities

    from ..checking.cases import drawn_sets
    from ..checking.trials import plan
    from ..checking.verdict import command_for, judge

    can, sets, winners = capabilities(engine), [], []
    for drawn in drawn_sets(can.forms, finds_boxes=bool(can.boxes)):
        click.echo(
            f"\n{'Strategies' if drawn.strategy_key else 'Wordings'} on {len(drawn.drawings)} drawn {drawn.name}"
        )
        trials = [trial if trial.skip_reason else _measure(engine, trial) for trial in plan(engine, drawn)]
        _echo_trials(trials)
        verdict = judge(trials)
        click.echo(textwrap.indent(verdict.text, "  "))
        sets.append(trials)
        winners += [verdict.best] if verdict.best else []
    click.echo("\nA few clean drawings show only large differences. To measure your own files, use llm lfm eval.")
    if command := command_for(model, winners, is_in_roster=model in roster.read().models):
        scope = " (input_forms applies to all its tasks)" if any(trial.is_reworded for trial in winners) else ""
        click.echo(f"To make the highest scorers this model's defaults{scope}, run:\n  {command}")
    return sets


def _measure(engine: "OnnxEngine", trial: "Trial") -> "Trial":
    from ..checking.trials import measure

    click.echo(f"  Trying {trial.title} ", nl=False, err=True)
    trial = measure(engine, trial, lambda: click.echo(".", nl=False, err=True))
    click.echo(err=True)
    return trial


def _echo_trials(trials: "Sequence[Trial]") -> None:
    rows = [("", "values right", "seconds each", "")]
    for trial in trials:
        title = trial.title + " (default)" * trial.is_default
        if trial.answered:
            score = f"{trial.accuracy.right} of {trial.accuracy.count}"
            rows.append((title, score, f"{trial.seconds:.1f}", trial.remarks))
        else:
            rows.append((title, "skipped", "", trial.remarks))
    echo_table(rows, "  ")
    for trial in trials:
        if trial.errors:
            click.echo(f"  The first error of {trial.title}: {printable(first_line(trial.errors[0]))}")
