"""Classification in one call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .engine import Engine
from .running import Outcome, run


def classify(
    engine: Engine,
    *images: Any,
    labels: Sequence[str],
    multiple: bool = False,
    threshold: float | None = None,
    prompt: str | None = None,
    **options: Any,
) -> Outcome[Any]:
    """The label that fits, or with `multiple` a list of them. `probabilities` has every label's, likeliest first.

    Below `threshold`, one label becomes "unsure", and one of several is left out.
    """
    from .presets.classify import Classify

    task = Classify(labels, multiple, threshold) if prompt is None else Classify(labels, multiple, threshold, prompt)
    outcome = run(task, engine, *images, **options)
    chances = outcome.result.distributions.get(task.key, {})
    return replace(outcome, probabilities=dict(sorted(chances.items(), key=lambda item: -item[1])))
