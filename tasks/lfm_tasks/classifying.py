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
    """Return the label that fits, or with `multiple` all that fit. `probabilities` has every label, likeliest first.

    A label whose probability is below `threshold` becomes "unsure". With `multiple`, it is left out instead.
    """
    from .presets.classify import Classify

    task = Classify(labels, multiple, threshold) if prompt is None else Classify(labels, multiple, threshold, prompt)
    outcome = run(task, engine, *images, **options)
    distribution = outcome.result.distributions.get(task.key, {})
    return replace(outcome, probabilities=dict(sorted(distribution.items(), key=lambda item: -item[1])))
