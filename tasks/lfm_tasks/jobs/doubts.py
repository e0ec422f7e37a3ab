"""Decide which answers are unsure, and say why a row needs review."""

from collections.abc import Mapping, Sequence

from ..errors import warn
from ..outputs import rows
from ..outputs.index import ResultIndex
from ..outputs.report.readings import UNSURE_BELOW
from ..outputs.rows import SIMILAR_SUFFIX, Answer, Row
from ..thresholds import Threshold, thresholds_path
from .worker import JobInfo

NOT_MEASURED = "The threshold does not cover this answer, which is from an older llm-lfm or was edited in the file."


class Doubts:
    """A row's doubt follows from the row and its job's saved threshold alone, so it never needs the model."""

    def __init__(self, saved: Mapping[str, Sequence[Threshold]], info: JobInfo) -> None:
        """`saved` has all the thresholds of each task that runs. This warns of a task for which none applies."""
        self._tasks = list(saved)
        self._by_job = {threshold.job: threshold for own in saved.values() for threshold in own}
        self.thresholds: dict[str, float] = {}  # By task, for the tasks whose saved threshold applies to this run.
        for task, job in info.job_hashes.items():
            if job in self._by_job:
                self.thresholds[task] = self._by_job[job].confidence
            elif saved[task]:
                warn(_void_message(saved[task], info.model))

    def why_unsure(self, row: Row) -> str | None:
        """Judge the first model's answer. Without a saved threshold, the bar is the one that the report uses."""
        answer, threshold = rows.first_answer_of(row), self._threshold_of(row)
        if threshold and threshold.accepts(answer):
            return None if rows.is_as_answered(row) else NOT_MEASURED
        if error := answer["error"]:
            return "The file cannot be read." if error.startswith("ImageError") else f"{answer['model']} failed."
        if _is_cut_short(answer):
            return "The answer was cut short."
        if (confidence := rows.confidence(answer)) is None:
            return "It has no probability to compare with the threshold." if threshold else None
        if threshold:
            return f"Its confidence, {percent(confidence)}, is below the threshold of {percent(threshold.confidence)}."
        is_unsure = confidence < UNSURE_BELOW
        return f"Its confidence, {percent(confidence)}, is below {percent(UNSURE_BELOW)}." if is_unsure else None

    def doubt(self, row: Row) -> str | None:
        if not (escalation := row["escalation"]):
            return self.why_unsure(row) if self._threshold_of(row) else None
        if escalation["first"]:
            return doubt_of_second(rows.answer_of(row), escalation["first"])
        reason = self.why_unsure(row)
        return reason and f"{reason} There is no answer from {escalation['model']}. {escalation['error']}"

    def mark(self, index: ResultIndex) -> int:
        """Bring the stored rows' doubts up to date. Returns how many rows rest on a threshold alone."""
        where = f"task in ({', '.join('?' * len(self._tasks))})"
        where += "" if self._by_job else " and (needs_review or reviewed)"  # No other row has a doubt to clear.
        accepted = not_measured = 0
        for row in index.rows(where, *self._tasks):
            if (doubt := self.doubt(row)) != row["doubt"]:
                index.update(row, {"doubt": doubt})
            is_second = row["escalation"] and row["escalation"]["first"]
            if self._threshold_of(row) and not (doubt or is_second or row["checked"] or rows.has_problem(row)):
                accepted += 1
            not_measured += doubt == NOT_MEASURED and not row["checked"]
        index.save()
        if not_measured:
            warn(
                f"Rows that reach the threshold, but are from an older llm-lfm or were edited: {not_measured:,}. "
                "They need review, since it was not measured on such answers. A new --out gets new answers."
            )
        return accepted

    def _threshold_of(self, row: Row) -> Threshold | None:
        return self._by_job.get(row["job"].removesuffix(SIMILAR_SUFFIX))


def percent(probability: float) -> str:
    """Keep every stored digit, so that 82.96% is not said to be below 83% as "83%"."""
    return f"{100 * probability:.4g}%"


def is_worse(second: Answer, first: Answer) -> bool:
    """An answer that was cut short must not take the place of a whole one."""
    return _is_cut_short(second) and not (first["error"] or _is_cut_short(first))


def _is_cut_short(answer: Answer) -> bool:
    return answer["closed"] or answer["finish"] in ("length", "repetition")


def doubt_of_second(second: Answer, first: Answer) -> str | None:
    """No threshold was measured for the second model, so its answer is trusted only if it confirms the first."""
    if _is_cut_short(second):
        return f"The answer of {second['model']} was cut short."
    if first["error"] or _is_cut_short(first):
        return f"Only {second['model']} gave a whole answer."
    if second["value"] != first["value"]:
        return f"{second['model']} and {first['model']} gave different answers."
    if (confidence := rows.confidence(second)) is not None and confidence < UNSURE_BELOW:
        return f"{second['model']} agrees with {first['model']}, but its confidence is only {percent(confidence)}."
    return None


def _void_message(saved: Sequence[Threshold], model: str) -> str:
    last = next((threshold for threshold in reversed(saved) if threshold.model == model), saved[-1])
    cause = "the task, its examples, the options or the model's weights have changed since"
    cause = cause if last.model == model else f"it was measured with {last.model}"
    return (
        f"The saved threshold for {last.task} does not apply, because {cause}. Measure it again with "
        f"`llm lfm eval --max-error {last.max_error:g} --save`, or delete it from {thresholds_path()}."
    )
