"""Plan the trials of `llm lfm eval`, and save the best one in the roster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from lfm_tasks import Choice, Engine, ImageError, JsonSchema, RequestError, Task, open_pages
from lfm_tasks.answer.fields import is_one_choice
from lfm_tasks.engine import capabilities
from lfm_tasks.evaluation.job import Job
from lfm_tasks.evaluation.labels import Case
from lfm_tasks.evaluation.metrics import Evaluation, evaluate
from lfm_tasks.grammar import as_grammar
from lfm_tasks.image import forget_words, has_readable_words
from lfm_tasks.media import ocr
from lfm_tasks.prepared_task import task_name, without_examples

from .. import roster
from .llm_engine import engine_loader


@dataclass(frozen=True, eq=False)
class Trial:
    model: str
    engine: Engine
    options: Mapping[str, Any]
    varied: Mapping[str, str]  # The options that tuning chose for this trial.

    @property
    def title(self) -> str:
        return " ".join([self.model, *self.varied.values()])

    def job(self, name: str, task: Task[Any], **settings: Any) -> Job:
        return Job(name, task, self.engine, {**self.options, **self.varied}, **settings)

    def run(self, job: Job, cases: Sequence[Case], renames: Mapping[str, str]) -> Evaluation:
        if clear_cache := capabilities(self.engine).clear_cache:
            clear_cache()  # Otherwise later trials would reuse earlier work, and look faster than they are.
        forget_words()
        return evaluate(job, cases, renames)


def plan(
    task: Task[Any], cases: Sequence[Case], models: Sequence[str], options: Mapping[str, Any], *, tune: bool, save: bool
) -> list[Trial]:
    """With `tune`, each model tries every strategy and detail level that `options` leaves open, cheapest first."""
    levels = {"detail": ["low", "auto", "high"]}
    # A task that learns from examples has only one strategy.
    if isinstance(grammar := as_grammar(task.schema), JsonSchema | Choice) and without_examples(task) is task:
        can_ground = tune and not is_one_choice(grammar) and _can_read_words(cases)
        levels = {"strategy": ["whole", "fields", *["grounded"] * can_ground]} | levels
    levels = {name: values for name, values in levels.items() if tune and name not in options}
    trials = []
    for model in dict.fromkeys(models):
        if save and model not in roster.read().models:
            raise RequestError(f"{model} is not in the roster, so nothing can be saved for it. See: llm lfm add")
        engine = engine_loader(model)()
        tried = levels if capabilities(engine).takes_any_option else {}
        for values in product(*tried.values()):
            trials.append(Trial(model, engine, options, dict(zip(tried, values, strict=True))))
    return trials


def _can_read_words(cases: Sequence[Case]) -> bool:
    if ocr.is_installed():
        return True
    try:
        return all(has_readable_words(page) for case in cases for page in open_pages(case.path))
    except ImageError:
        return False


def winners(results: Mapping[Trial, Evaluation]) -> list[Trial]:
    """The most accurate trial of each tuned model. A tie goes to the earlier trial, which is the cheaper one."""
    best: dict[str, Trial] = {}
    credit = {trial: sum(field.credit for field in result.results) for trial, result in results.items()}
    for trial in results:
        if trial.varied:
            best[trial.model] = max(best.get(trial.model, trial), trial, key=credit.__getitem__)
    return list(best.values())


def save_winner(trial: Trial, task: Task[Any]) -> None:
    """Make the trial's options the model's defaults. For this task, they also override the task's own options."""
    spec = roster.resolve(trial.model)
    tuned = {**spec.tasks, name: dict(trial.varied)} if (name := task_name(task, "")) else spec.tasks
    strategy, detail = trial.varied.get("strategy", spec.strategy), trial.varied.get("detail", spec.detail)
    if strategy == "grounded" and name:  # It suits documents only, so the model's other tasks must not get it.
        strategy = spec.strategy
    roster.save(replace(spec, strategy=strategy, detail=detail, tasks=tuned))
