"""What `llm lfm eval --max-error` refuses, prints and saves."""

import datetime
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from lfm_tasks import RequestError, capabilities
from lfm_tasks.evaluation import error_bound
from lfm_tasks.evaluation.error_bound import Verdict
from lfm_tasks.evaluation.job import Job
from lfm_tasks.evaluation.metrics import Evaluation
from lfm_tasks.thresholds import Threshold, save_threshold, saved_thresholds, thresholds_path

from ..labelled_task import LabelledTask
from ..tuning import Trial
from .evaluation_tables import echo_paragraph

_CONFIDENCE = f"{1 - error_bound.RISK:.0%} confidence"


def refuse_choices(*, is_tuning: bool, is_limited: bool, model_count: int) -> None:
    """Labels that have helped to choose a job make it look better than it is."""
    if is_tuning:
        raise click.UsageError("--max-error cannot use the labels that --tune chooses with. Tune first, on others.")
    if model_count > 1:
        raise click.UsageError("--max-error measures one model. Choose it first, on other labels.")
    if is_limited:
        raise click.UsageError("--max-error needs a random sample, and --limit takes the first rows. Drop --limit.")


def require_usable(trial: Trial, labelled: LabelledTask, *, save: bool) -> None:
    """Raise now what would otherwise show only after the long run."""
    if capabilities(trial.engine).score is None:
        raise RequestError(f"--max-error needs probabilities, and {trial.model} gives none. Use a local model.")
    if save:
        saved_thresholds(labelled.name)


def report(job: Job, result: Evaluation, labelled: LabelledTask, path: Path, max_error: float, *, save: bool) -> bool:
    """Print the threshold, or why there is none. Returns whether there is one."""
    sample = [Verdict(found.confidence, found.is_right) for found in result.random_sample().cases]
    if all(found.confidence is None for found in result.cases):
        raise RequestError(
            f"--max-error needs probabilities, and no answer of {job.name} has any. Free text and answers that were "
            "cut short have none. Use a task with a schema."
        )
    echo_paragraph(
        _source(len(sample), labelled, path),
        f"Fields without labels are not covered: {', '.join(result.unlabelled)}." * bool(result.unlabelled),
    )
    limit = f"{100 * max_error:g}%"
    if not (cut := error_bound.certify(sample, max_error)):
        has_older = save and any(older.job == job.hash for older in saved_thresholds(job.name))
        echo_paragraph(
            f"No threshold keeps the errors within {limit}, at {_CONFIDENCE}.",
            _advice(error_bound.labels_needed(sample, max_error), labelled, path),
            "Nothing was saved." * save,
            f"This job's earlier threshold still applies. To remove it, edit {thresholds_path()}." * has_older,
        )
        return False
    echo_paragraph(
        f"Threshold: {cut.confidence:.4f}. Of the rows that are at least this sure, at most {limit} are wrong, "
        f"at {_CONFIDENCE}.",
        f"It accepts {cut.accepted / len(sample):.0%} of the sample ({cut.accepted:,} rows, {cut.wrong:,} wrong).",
    )
    if save:
        note = f"{datetime.date.today()}: it accepted {cut.accepted} of {len(sample)} rows of {path.absolute()}"
        save_threshold(
            Threshold(
                task=job.name, model=job.model, job=job.hash, confidence=cut.confidence, max_error=max_error, note=note
            )
        )
    echo_paragraph(
        f"Saved in {thresholds_path()}. To remove it, delete it there." if save else "--save keeps it.",
        f"Runs of {job.name} with {job.model} and the same settings then mark the less sure rows for review.",
        *_conditions(job, labelled, path),
    )
    return True


def _source(size: int, labelled: LabelledTask, path: Path) -> str:
    if labelled.results is None:
        return f"The sample is the {size:,} different pictures of {path}. They are taken to be drawn at random."
    if labelled.results.is_complete:
        return f"The sample has {size:,} rows. Every row is checked, so all of them count."
    return f"The sample has {size:,} rows. Only the audit sample counts, because it was drawn at random."


def _advice(more: int | None, labelled: LabelledTask, path: Path) -> str:
    if more is None:
        return "More labels are unlikely to help. Try more examples or a larger model, or allow more errors."
    how = "Add pictures that are drawn at random."
    if labelled.results and not labelled.results.is_complete:
        how = f'Check more under the filter "Audit sample" of: llm lfm review {shlex.quote(str(path))}'
    return f"It needs about {more:,} more label{'s' * (more > 1)}, if they go well. {how}"


def _conditions(job: Job, labelled: LabelledTask, path: Path) -> Iterator[str]:
    """Say what a run needs for the threshold to apply, unless the job is the one that made the results."""
    if labelled.results:
        if job.hash in labelled.results.jobs:
            return
        yield f"It does not apply to the job that made {path}. A run with the new settings answers those files again."
    if labels := labelled.found_parameters.get("labels"):  # Their order is part of the job hash.
        yield f"Give the run its labels in this order: --labels {shlex.quote(json.dumps(labels, ensure_ascii=False))}"
