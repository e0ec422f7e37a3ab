from collections.abc import Sequence
from typing import Any, Self

from lfm_tasks import Choice, Engine, Image, JsonTask, RequestError, Result, capabilities
from lfm_tasks.values import UNSURE


class Classify:
    """Pick the label that fits a picture, or with `multiple` all that do.

    A label whose probability is below `threshold` becomes "unsure". With `multiple`, it is left out instead.
    """

    name = "classify"

    def __init__(
        self,
        labels: Sequence[str],
        multiple: bool = False,
        threshold: float | None = None,
        prompt: str = "Classify this image.",
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise RequestError(f"threshold must be from 0 to 1; got {threshold}.")
        self.prompt, self.multiple, self.threshold = prompt, multiple, threshold
        choice = {"enum": list(Choice(labels).options)}
        if len(choice["enum"]) < 2 and not multiple:
            raise RequestError(f"Give at least two labels to choose from; got only {labels[0]!r}.")
        self.key = "categories" if multiple else "category"
        field = {"type": "array", "items": choice, "uniqueItems": True} if multiple else {"type": "string", **choice}
        self.schema = {"type": "object", "properties": {self.key: field}, "required": [self.key]}
        self.options = {"detail": "low", "strategy": "fields"}

    def for_engine(self, engine: Engine) -> Self:
        if self.threshold is not None and not capabilities(engine).score:
            raise RequestError("threshold needs probabilities, which this model does not give. Drop it.")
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
