"""Classification in one call."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .engine import Engine
from .running import Outcome, run


def classify(
    engine: Engine,
    *images: Any,
    labels: Sequence[str] | None = None,
    examples: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    multiple: bool = False,
    threshold: float | None = None,
    prompt: str | None = None,
    **options: Any,
) -> Outcome[Any]:
    """Return the label that fits, or with `multiple` all that fit. `probabilities` has every label, likeliest first.

    A label whose probability is below `threshold` becomes "unsure". With `multiple`, it is left out instead.
    `examples` teach it your own labels. Give a folder that has a folder for each label, a mapping of labels to
    pictures, or a results file with checked rows. `labels` then adds labels to theirs.
    """
    from .presets.classify import Classify

    task = Classify(labels, multiple, threshold, examples=examples, **({} if prompt is None else {"prompt": prompt}))
    outcome = run(task, engine, *images, **options)
    distribution = outcome.result.distributions.get(task.key, {})
    return replace(outcome, probabilities=dict(sorted(distribution.items(), key=lambda item: -item[1])))
