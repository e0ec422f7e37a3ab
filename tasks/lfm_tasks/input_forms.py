"""The wordings that each model was trained on, by the name that the roster's key `input_forms` gives.

They are the models' interface, so they match Liquid AI's text to the letter. Paths are in Liquid4All/docs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Question:
    system: str = ""
    prompt: str  # It follows the picture.


@dataclass(frozen=True, kw_only=True)
class Detection(Question):
    keys: tuple[str, ...]  # Those of each box in the answer, in order.


@dataclass(frozen=True, kw_only=True)
class InputForms:
    """A form that is empty is not documented for the model, so our own wording is used."""

    extraction: str = ""  # A system turn. A model that has one was trained to fill in an object, and for nothing else.
    detection: Mapping[str, Detection] = field(default_factory=dict)  # By the format of the boxes.
    transcription: str = ""
    picture_label: str = ""  # The line before each of several pictures.


# lfm/models/lfm25-vl-450m-extract.mdx
_EXTRACTION = """Extract the following from the image:

{fields}

Respond with only a JSON object. Do not include any text outside the JSON."""
ALLOWED_VALUES = "select from {values}"

# The model card of LiquidAI/LFM2.5-VL-450M, under "Visual grounding".
_UNIT_BOXES = Detection(
    prompt='Detect all instances of: {target}. Response must be a JSON array: [{{"label": ..., '
    '"bbox": [x1, y1, x2, y2]}}, ...]. Coordinates are normalized to [0,1].',
    keys=("label", "bbox"),
)

# All the rest is from lfm/key-concepts/vision-capabilities.mdx.
_IMAGE_ID = "- image_id: the 0-based index of the image\n"
_PERMILLE_BOXES = Detection(
    system=f"""When asked for bounding boxes for objects, return a valid JSON array.
Each array item must be an object with:
{_IMAGE_ID}- bbox_2d: [xmin, ymin, xmax, ymax] normalized integer coordinates in [0, 1000]
- label: a concise label you choose for the predicted object or region

Return one item per visible matching object or region. Return [] if none are visible.""",
    prompt="Provide bounding boxes for {target}.",
    keys=("image_id", "bbox_2d", "label"),
)
_LFM3_BOXES = replace(_PERMILLE_BOXES, system=_PERMILLE_BOXES.system.replace(_IMAGE_ID, ""), keys=("bbox_2d", "label"))
_LFM25_VL = InputForms(
    detection={"unit": _UNIT_BOXES, "permille": _PERMILLE_BOXES},
    transcription="Transcribe the visible text in reading order.",
    picture_label="Media-{number}",
)

INPUT_FORMS = {
    "plain": InputForms(),
    "lfm2.5-vl": _LFM25_VL,
    "lfm2.5-vl-extract": replace(_LFM25_VL, extraction=_EXTRACTION),
    "lfm3-vl": replace(_LFM25_VL, detection={"permille": _LFM3_BOXES}),
}
