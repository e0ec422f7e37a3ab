from collections.abc import Sequence
from typing import Any, Self

from lfm_tasks import Choice, Engine, Image, JsonTask, RequestError, Result, capabilities

UNSURE = "unsure"


class Classify:
    """Pick the label that fits a picture, or with `multiple` all that do.

    Below `threshold`, one label becomes "unsure", and one of several is left out.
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
        one = {"enum": list(Choice(labels).options)}
        if len(one["enum"]) < 2 and not multiple:
            raise RequestError(f"Give at least two labels to choose from; got only {labels[0]!r}.")
        self.key = "categories" if multiple else "category"
        wanted = {"type": "array", "items": one, "uniqueItems": True} if multiple else {"type": "string", **one}
        self.schema = {"type": "object", "properties": {self.key: wanted}, "required": [self.key]}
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
        chances = result.distributions.get(self.key, {})
        if self.key not in result.probabilities or (self.multiple and not chances):
            raise RequestError("threshold needs scored labels. Drop it, or the temperature and strategy options.")
        if not self.multiple:
            return value if result.probabilities[self.key] >= self.threshold else UNSURE
        return [
            label for label in sorted(chances, key=lambda label: -chances[label]) if chances[label] >= self.threshold
        ]
