"""What `llm lfm run` says when it ends."""

import shlex
from collections.abc import Iterable

import click

from lfm_tasks import Summary
from lfm_tasks.jobs.doubts import percent
from lfm_tasks.outputs.report.readings import UNSURE_BELOW

from .terminal import printable


def print_summary(
    summary: Summary, tasks: Iterable[str], out: str | None, second_model: str | None, *, is_unfinished: bool
) -> None:
    lines = [*_count_lines(summary), *_threshold_lines(summary), *_escalation_lines(summary, second_model, tasks)]
    lines += _problem_lines(summary, out)
    if is_unfinished:
        lines.append("Interrupted." + (" Every finished row is kept: run the same command to go on." if out else ""))
    click.echo("\n".join(map(printable, lines)), err=True)


def _count_lines(summary: Summary) -> list[str]:
    counts = {
        "answered": summary.answered,
        "copied from a like picture": max(0, summary.copied - summary.moved),
        "moved with their files": summary.moved,
        "failed": summary.failed,
        "in place of older rows": summary.replaced,
    }
    rows = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what == "answered")
    lines = [
        f"Rows: {rows}. Files: {summary.up_to_date_files:,} already done, "
        f"{summary.skipped_files:,} skipped as not pictures. {summary.seconds:,.1f} s."
    ]
    if summary.ignored_paths:
        lines.append(f"Bins, thumbnail caches and snapshots: {summary.ignored_paths:,} skipped. Name one to read it.")
    return lines


def _threshold_lines(summary: Summary) -> list[str]:

    levels = " and ".join(f"{percent(level)} for {task}" for task, level in summary.thresholds.items())
    return [f"Rows accepted by the saved threshold, {levels}: {summary.accepted:,}."] if levels else []


def _escalation_lines(summary: Summary, model: str | None, tasks: Iterable[str]) -> list[str]:

    if model is None:
        return []
    bars = [
        f"below the saved threshold for {task}"
        if task in summary.thresholds
        else f"below {percent(UNSURE_BELOW)} for {task}, which has no saved threshold"
        for task in tasks
    ]
    lines = [
        f"Unsure rows for {model}: {summary.unsure:,} ({'; '.join(bars)}). "
        f"Answered: {summary.escalated:,}. Confirmed by it: {summary.confirmed:,}."
    ]
    if summary.escalation_failures:
        lines.append(
            f"Rows that {model} did not answer: {summary.escalation_failures:,}. "
            "They keep their first answers, and the next run tries them again."
        )
    return lines


def _problem_lines(summary: Summary, out: str | None) -> list[str]:
    lines = []
    if summary.checked or summary.needs_review or summary.thresholds:
        lines.append(f"Rows that a person checked: {summary.checked:,}. Rows to review: {summary.needs_review:,}.")
        lines += [f"  {place!r}: {problem}" for place, problem in summary.first_problems]
    if summary.needs_review and out:
        lines.append(f"Review them with: llm lfm review {shlex.quote(out)}")
    if summary.errors:
        retry = " --retry-failed tries them again, given their task and files." if out else ""
        lines.append(f"Errors in {out or 'the output'}: {summary.errors:,}.{retry}")
        lines += [f"  {file!r}: {error}" for file, error in summary.first_errors]
    return lines
