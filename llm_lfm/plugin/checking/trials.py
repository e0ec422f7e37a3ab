"""Run a drawn set under each strategy and wording, as a user's own call would."""

import statistics
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lfm_tasks import TaskWarning, run
from lfm_tasks.answer.strategy import STRATEGIES, choose_strategy
from lfm_tasks.engine import capabilities
from lfm_tasks.evaluation.metrics import Accuracy
from lfm_tasks.image import forget_words, open_all
from lfm_tasks.media import ocr
from lfm_tasks.prepared_task import PreparedTask

from ...engine.onnx_engine import OnnxEngine
from ...engine.self_check import with_empty_caches
from ...engines import DEFAULT_CACHE_MIB
from .cases import Drawing, DrawnSet

PLAIN_FORMS = "plain"


@dataclass(frozen=True, slots=True)
class Attempt:
    """One drawing under one strategy. It has no right values if it failed, or if another strategy answered it."""

    right: int
    seconds: float
    error: Exception | None = None
    fell_back_to: str = ""


@dataclass(frozen=True, slots=True)
class Trial:
    """One way to ask about a set. With `is_reworded`, the plain wording replaces the model's trained input forms.

    An empty `strategy` leaves each task to its own.
    """

    drawn: DrawnSet
    strategy: str
    is_reworded: bool = False
    is_default: bool = False
    skip_reason: str = ""
    attempts: Sequence[Attempt] = ()

    @property
    def title(self) -> str:
        if not self.strategy:
            return "plain wording" if self.is_reworded else "trained wording"
        return f"{self.strategy} with plain wording" if self.is_reworded else self.strategy

    @property
    def answered(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if not attempt.error and not attempt.fell_back_to]

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(sum(attempt.right for attempt in self.attempts), self.drawn.value_count)

    @property
    def seconds(self) -> float:
        """The median, so that the first drawing does not charge a strategy for loading what the others use too."""
        return statistics.median(attempt.seconds for attempt in self.answered)

    @property
    def errors(self) -> list[Exception]:
        return [attempt.error for attempt in self.attempts if attempt.error]

    @property
    def remarks(self) -> str:
        """Why drawings went unanswered. It names only each error's class, because a message may hold a path."""
        events = [f"failed with {type(error).__name__}" for error in self.errors]
        events += [f"fell back to {attempt.fell_back_to}" for attempt in self.attempts if attempt.fell_back_to]
        counted = (f"{count} of {len(self.attempts)} {event}" for event, count in Counter(events).items())
        return self.skip_reason or ", ".join(counted)


def plan(engine: OnnxEngine, drawn: DrawnSet) -> list[Trial]:
    """List every way to ask, with the reason for each that cannot run."""
    can, first = capabilities(engine), drawn.drawings[0]
    if not drawn.strategy_key:
        reason = _skip_reason("", drawn, can.sees_pictures)
        return [Trial(drawn, "", is_reworded, not is_reworded, reason) for is_reworded in (False, True)]
    with warnings.catch_warnings(action="ignore", category=TaskWarning):  # The table says if OCR is missing.
        default = choose_strategy(PreparedTask(first.task, engine, {}).request(open_all(first.pictures)), can)
    trials = []
    for strategy in STRATEGIES:
        reason = _skip_reason(strategy, drawn, can.sees_pictures)
        trials.append(Trial(drawn, strategy, is_default=strategy == default, skip_reason=reason))
        if strategy == "whole" and can.forms.extraction and not reason:  # It is the one that sends the trained form.
            trials.append(Trial(drawn, strategy, is_reworded=True))
    return trials


def measure(engine: OnnxEngine, trial: Trial, on_attempt: Callable[[], None]) -> Trial:
    """Return the trial with its attempts. Nothing else may use the engine meanwhile."""
    # Otherwise a later trial would reuse the pictures and words of an earlier one, and look faster than it is.
    engine = with_empty_caches(engine, DEFAULT_CACHE_MIB, PLAIN_FORMS if trial.is_reworded else None)
    forget_words()
    attempts = []
    for drawing in trial.drawn.drawings:
        attempts.append(_attempt(engine, trial, drawing))
        on_attempt()
    return replace(trial, attempts=attempts)


def _skip_reason(strategy: str, drawn: DrawnSet, sees_pictures: bool) -> str:
    if strategy != "grounded":
        return "" if sees_pictures else "this model reads only text"
    if not drawn.has_words:
        return "these have no words to read"
    return "" if ocr.is_installed() else f"it needs OCR: {ocr.INSTALL}"


def _attempt(engine: OnnxEngine, trial: Trial, drawing: Drawing) -> Attempt:
    # Thousands of tokens of reasoning for each drawing would take hours, so only the roster can ask for them.
    reasoning = engine._spec.sampling.get("max_reasoning_tokens", 0)
    options = {"strategy": trial.strategy or None, "max_reasoning_tokens": reasoning, **drawing.options}
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore", category=TaskWarning):  # Their advice is for users' own jobs.
            outcome = run(drawing.task, engine, *drawing.pictures, **options)
    except Exception as error:  # One drawing's failure must not end the check.
        return Attempt(0, time.perf_counter() - started, error.with_traceback(None))
    seconds = time.perf_counter() - started
    if trial.strategy and outcome.result.strategy != trial.strategy:
        return Attempt(0, seconds, fell_back_to=outcome.result.strategy)
    return Attempt(drawing.count_right(outcome.value), seconds)
