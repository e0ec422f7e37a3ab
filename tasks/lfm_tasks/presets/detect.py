from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lfm_tasks import Engine, Image, JsonTask, RequestError, Result, capabilities
from lfm_tasks.input_forms import Detection, InputForms, Question

# A dialect is a model's way of writing boxes: the JSON key, and the coordinate of the right and bottom edges.
DIALECTS = {"unit": ("bbox", 1), "permille": ("bbox_2d", 1000)}
# Our own wordings, for a model whose input forms have none for the dialect.
PLAIN_FORMS = {
    "unit": Detection(
        prompt="Inspect the image and detect {target}. Answer with valid JSON, shaped like "
        '[{{"label": "...", "bbox": [x1, y1, x2, y2]}}]. Coordinates are normalized to 0-1.',
        keys=("label", "bbox"),
    ),
    "permille": Detection(
        system="Answer with a JSON list that has one object per match. image_id is the 0-based index of its image, "
        "bbox_2d is [x1, y1, x2, y2] in integers from 0 to 1000, and label names it. Answer [] if nothing matches.",
        prompt="Give the bounding boxes of {target}.",
        keys=("image_id", "bbox_2d", "label"),
    ),
}


@dataclass(frozen=True)
class Box:
    """`box` is (left, top, right, bottom) in pixels of the upright picture. `image` is that picture's index."""

    label: str
    box: tuple[float, ...]
    image: int = 0


class Detect:
    """Find things in a picture, as boxes in pixels. Needs a model that was trained for this, such as LFM2.5-VL."""

    name = "detect"
    needs_pictures = True

    def __init__(
        self, labels: Sequence[str] = (), max_boxes: int = 20, dialect: Literal["unit", "permille"] | None = None
    ) -> None:
        if isinstance(labels, str):
            raise RequestError(f"labels must be a list; got {labels!r}.")
        if max_boxes < 1:
            raise RequestError(f"max_boxes must be at least 1; got {max_boxes}.")
        if dialect not in (None, *DIALECTS):
            raise RequestError(f"dialect must be unit or permille; got {dialect!r}.")
        self.labels, self.max_boxes, self.dialect = list(labels), max_boxes, dialect
        self.key, self.edge = DIALECTS[dialect or "unit"]
        self._target = ", ".join(labels) or "the main objects"
        plain = PLAIN_FORMS[dialect or "unit"]
        self.prompt = self.stock_prompt = plain.prompt.format(target=self._target)
        self.system = plain.system
        self._use_keys(plain.keys)
        self.options = {"strategy": "plain"}  # The prompt already describes the answer.

    def for_engine(self, engine: Engine) -> "Detect":
        can = capabilities(engine)
        dialect = self.dialect or (None if can.forms.extraction else can.boxes)
        if dialect is None:
            raise RequestError(
                "This model was not trained to locate things, so its boxes would be made up. "
                "Use lfm-vl, or name the dialect (unit or permille) of a model that was."
            )
        task = Detect(self.labels, self.max_boxes, dialect)
        if form := can.forms.detection.get(dialect):
            task._use_keys(form.keys)
        return task

    def trained_question(self, forms: InputForms) -> Question | None:
        form = forms.detection.get(self.dialect or "unit")
        return form and Question(system=form.system, prompt=form.prompt.format(target=self._target))

    def _use_keys(self, keys: Sequence[str]) -> None:
        corner = {"type": "number" if self.edge == 1 else "integer", "minimum": 0, "maximum": self.edge}
        members = {
            "image_id": {"type": "integer", "minimum": 0, "maximum": 255},
            self.key: {"type": "array", "items": corner, "minItems": 4, "maxItems": 4},
            "label": {"enum": self.labels} if self.labels else {"type": "string", "minLength": 1, "maxLength": 40},
        }
        item = {"type": "object", "properties": {key: members[key] for key in keys}, "required": list(keys)}
        self.schema = {"type": "array", "items": item, "uniqueItems": True, "maxItems": self.max_boxes}
        self._names_pictures = "image_id" in keys

    def parse(self, raw: str) -> list[Box]:
        """Return the corners as fractions of the width and height. `interpret` scales them to pixels."""
        boxes = []
        for found in JsonTask("", self.schema).parse(raw):
            x1, y1, x2, y2 = (corner / self.edge for corner in found[self.key])
            corners = (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
            boxes.append(Box(found["label"], corners, int(found.get("image_id", 0))))
        return boxes

    def interpret(self, result: Result, images: Sequence[Image]) -> list[Box]:
        if not images or (len(images) > 1 and not self._names_pictures):
            raise RequestError(f"This model finds boxes in one picture at a time, and was given {len(images)}.")
        boxes = []
        for found in self.parse(result.text):
            if found.image >= len(images):
                raise ValueError(f"a box is in picture {found.image}, which does not exist")
            sides = images[found.image].size * 2  # Width, height, width, height.
            corners = tuple(round(fraction * side) for fraction, side in zip(found.box, sides, strict=True))
            boxes.append(Box(found.label, corners, found.image))
        return boxes
