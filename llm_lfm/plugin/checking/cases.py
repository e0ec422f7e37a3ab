"""The documents and pictures that `llm lfm check` draws, with their right answers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

import PIL.Image

from lfm_tasks import JsonTask, Task
from lfm_tasks.evaluation.labels import matches
from lfm_tasks.input_forms import InputForms
from lfm_tasks.presets import Box, Detect, Ocr, Receipt
from lfm_tasks.values import plain

from ...engine import drawings

# Each has a shop, its street, the date as it is printed and as it is meant, the purchases, and any cash handed over.
# No date can be read in two ways, and the total is never the only amount.
RECEIPTS = (
    ("Marlow Grocers", "18 Weir Road", "17 January 2025", "2025-01-17",
     {"Oat milk": "2.15", "Lentils": "3.40", "Peaches": "4.85"}, "20.00"),
    ("Pinewood Pharmacy", "402 Elm Avenue", "09/23/2024", "2024-09-23",
     {"Bandages": "6.29", "Sun cream": "12.49"}, None),
    ("Atlas Cycles", "7 Canal Street", "2025-05-30", "2025-05-30",
     {"Inner tube": "7.50", "Brake pads": "18.00", "Service": "96.00", "Bell": "5.25"}, "150.00"),
    ("Blue Heron Cafe", "63 Station Square", "28.11.2023", "2023-11-28",
     {"Espresso": "2.60", "Onion soup": "7.90", "Plum tart": "4.30"}, None),
    ("Novak Flowers", "25 Abbey Walk", "Feb 14, 2025", "2025-02-14",
     {"Tulips": "14.00", "Glass vase": "22.95"}, "50.00"),
    ("Redfern Electrics", "91 Kiln Lane", "19/07/2024", "2024-07-19",
     {"Desk lamp": "34.99", "Cable": "8.75", "Monitor": "219.00"}, None),
)  # fmt: skip
# Each shape, colour and number occurs equally often, so a model gains nothing by favouring one.
SHAPES = (
    ("circle", "red", 1), ("square", "blue", 2), ("triangle", "green", 3), ("star", "yellow", 4),
    ("circle", "green", 4), ("square", "yellow", 3), ("triangle", "red", 2), ("star", "blue", 1),
)  # fmt: skip
COLOUR = {"type": "string", "enum": sorted(drawings.COLOURS)}
SHAPE_FIELDS = {
    "shape": {"type": "string", "enum": sorted({kind for kind, _, _ in SHAPES}), "description": "The kind of shape"},
    "color": COLOUR | {"description": "The color of the shapes"},
    "number_of_shapes": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How many shapes there are"},
}
SIGNS = ("Ferry tickets sold here", "Platform 14 is closed", "Fresh bread at 7:30", "Keep this gate locked")
PAIRS = (("red", "blue"), ("green", "red"), ("blue", "yellow"), ("yellow", "green"))
PAIR_FIELDS = {"color_in_first_image": COLOUR, "color_in_second_image": COLOUR}
MIN_OVERLAP = 0.5  # The intersection over union at which a box counts as found.


@dataclass(frozen=True, slots=True)
class Drawing:
    """A task and its pictures. `fields_of` turns the task's value into the fields that `labels` names."""

    task: Task[Any]
    pictures: Sequence[PIL.Image.Image]
    labels: Mapping[str, Any]
    fields_of: Callable[[Any], Mapping[str, Any]] = plain
    options: Mapping[str, Any] = field(default_factory=dict)

    def count_right(self, value: Any) -> int:
        fields = self.fields_of(value)
        return sum(matches(fields.get(name), label) for name, label in self.labels.items())


@dataclass(frozen=True, slots=True)
class DrawnSet:
    """`strategy_key` is the roster key that sets the strategy for such drawings. A set without one tries wordings."""

    name: str
    drawings: Sequence[Drawing]
    strategy_key: str = ""
    has_words: bool = False

    @property
    def value_count(self) -> int:
        return sum(len(drawing.labels) for drawing in self.drawings)

    @property
    def share_by_guessing(self) -> float:
        """The share of the values that a model could get right by always giving the same answer for each field."""
        counts = Counter((name, repr(label)) for drawing in self.drawings for name, label in drawing.labels.items())
        commonest = {name: count for (name, _), count in reversed(counts.most_common())}
        return sum(commonest.values()) / self.value_count


class _RecordTask(JsonTask[Any]):
    def __init__(self, prompt: str, fields: Mapping[str, Any]) -> None:
        super().__init__(prompt, {"type": "object", "properties": fields, "required": list(fields)})
        self.stock_prompt = prompt  # As with the built-in tasks, an extraction model gets only its own form.


def drawn_sets(forms: InputForms, *, finds_boxes: bool) -> list[DrawnSet]:
    shapes = _RecordTask("Describe the shapes in this picture.", SHAPE_FIELDS)
    pictures = [Drawing(shapes, [drawings.shapes(*row)], dict(zip(SHAPE_FIELDS, row, strict=True))) for row in SHAPES]
    sets = [
        DrawnSet("documents", [_receipt(*row) for row in RECEIPTS], f"tasks.{Receipt.name}.strategy", has_words=True),
        DrawnSet("pictures", pictures, "strategy"),
    ]
    # Only the extraction form changes how those are asked about. The other forms need questions of their own.
    questions = [] if forms.extraction else _trained_questions(forms, finds_boxes)
    return [*sets, DrawnSet("questions", questions)] if questions else sets


def _trained_questions(forms: InputForms, finds_boxes: bool) -> list[Drawing]:
    questions = []
    options = {"max_tokens": 40}  # With a limit, the model reads the sign, and OCR does not.
    for text in SIGNS if forms.transcription else ():
        questions.append(Drawing(Ocr(), [drawings.sign(text)], {"text": text}, lambda read: {"text": read}, options))
    for count, colour in enumerate(drawings.COLOURS if forms.detection and finds_boxes else (), 1):
        task, picture = Detect(["circle"], max_boxes=6), drawings.shapes("circle", colour, count)
        questions.append(Drawing(task, [picture], {"circles": list(range(count))}, partial(_circles_found, count)))
    colours = _RecordTask("What color is the shape in each image?", PAIR_FIELDS)
    for pair in PAIRS if forms.picture_label else ():
        pictures = [drawings.shapes("square", colour, 1) for colour in pair]
        questions.append(Drawing(colours, pictures, dict(zip(PAIR_FIELDS, pair, strict=True))))
    return questions


def _circles_found(count: int, boxes: Sequence[Box]) -> dict[str, list[int | None]]:
    """For each box, give the number of the circle that it fits, or None."""
    centres = drawings.centres(count)
    fitting = ([index for index, centre in enumerate(centres) if _fits(found.box, *centre)] for found in boxes)
    return {"circles": [indices[0] if indices else None for indices in fitting]}


def _fits(box: Sequence[float], x: int, y: int) -> bool:
    (left, top, right, bottom), radius = box, drawings.RADIUS
    width, height = min(right, x + radius) - max(left, x - radius), min(bottom, y + radius) - max(top, y - radius)
    shared = max(width, 0) * max(height, 0)
    return shared >= MIN_OVERLAP * ((right - left) * (bottom - top) + (2 * radius) ** 2 - shared)


def _receipt(shop: str, street: str, printed: str, date: str, prices: dict[str, str], cash: str | None) -> Drawing:
    subtotal = sum(map(Decimal, prices.values()), Decimal())
    total = subtotal + (tax := round(subtotal / 10, 2))
    payment = {"Cash": cash, "Change": Decimal(cash) - total} if cash else {"Card": total}
    blocks: list[Mapping[str, object]] = [prices, {"Subtotal": subtotal, "Tax": tax, "TOTAL": total}, payment]
    picture = drawings.receipt(shop, [street, printed], blocks)
    return Drawing(Receipt(), [picture], {"company": shop, "date": date, "total": str(total)})
