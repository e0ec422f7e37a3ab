import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from lfm_tasks import Choice, Engine, Image, JsonTask, RequestError, Result, capabilities
from lfm_tasks.values import UNSURE


class Classify:
    """Pick the label that fits a picture, or with `multiple` all that do.

    A label whose probability is below `threshold` becomes "unsure". With `multiple`, it is left out instead.
    `examples` teach it your own labels. Give a folder that has a folder for each label, a mapping of labels to
    pictures, or a results file with checked rows. `labels` then adds labels to theirs.
    """

    name = "classify"
    stock_prompt = "Classify this image."

    def __init__(
        self,
        labels: Sequence[str] | None = None,
        multiple: bool = False,
        threshold: float | None = None,
        prompt: str = stock_prompt,
        examples: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise RequestError(f"threshold must be from 0 to 1; got {threshold}.")
        self.prompt, self.multiple, self.threshold = prompt, multiple, threshold
        if examples is not None:
            if multiple:
                raise RequestError("examples teach one label for each picture. Drop multiple, or the examples.")
            from lfm_tasks.teaching.example_set import read_examples  # It imports numpy and the output formats.

            self.example_set = read_examples(examples, Choice(labels).options if labels else ())
            labels = self.example_set.labels
        elif labels is None:
            raise RequestError("The task classify needs labels or examples. Give them with: -p labels VALUE")
        choice = {"enum": list(Choice(labels).options)}
        if len(choice["enum"]) < 2 and not multiple:
            raise RequestError(f"Give at least two labels to choose from; got only {labels[0]!r}.")
        self.key = "categories" if multiple else "category"
        field = {"type": "array", "items": choice, "uniqueItems": True} if multiple else {"type": "string", **choice}
        self.schema = {"type": "object", "properties": {self.key: field}, "required": [self.key]}
        self.options = {"detail": "low", "strategy": "fields"}

    def for_engine(self, engine: Engine) -> Self:
        can = capabilities(engine)
        if self.threshold is not None and not can.score:
            raise RequestError("threshold needs probabilities, which this model does not give. Drop it.")
        if can.forms.extraction and self.multiple and self.threshold is None:
            task = copy.copy(self)  # Such a model was not trained to answer a yes-or-no question for each label.
            task.options = self.options | {"strategy": "whole"}
            return task
        return self

    def parse(self, raw: str) -> Any:
        return JsonTask("", self.schema).parse(raw)[self.key]

    def interpret(self, result: Result, images: Sequence[Image]) -> Any:
        value = self.parse(result.text)
        if self.threshold is None:
            return value
        distribution = result.distributions.get(self.key, {})
        if self.key not in result.probabilities or (self.multiple and not distribution):
            raise RequestError("threshold needs scored labels. Drop it, or the temperature and strategy options.")
        if not self.multiple:
            return value if result.probabilities[self.key] >= self.threshold else UNSURE
        passing = [label for label, probability in distribution.items() if probability >= self.threshold]
        return sorted(passing, key=lambda label: -distribution[label])
