"""Measure how far a quantised part is from fp32, on a picture and a conversation of our own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfm_tasks import Image, Message, Request

from .. import drawings, images
from ..arrays import Floats
from ..cores import usable_cores
from ..decoder.base import Feed
from ..decoder.converted import ConvertedDecoder
from ..graphs import DECODER_FILE, VISION_FILE
from ..language import Language
from ..runtime import Session
from ..sampling import log_softmax
from ..vision import ConvertedVision

# docs/models.md explains each figure, and gives SmolVLM's.
BOUNDS = {"vision": {"error": 0.10, "worst_token_error": 0.45}, "decoder": {"error": 0.10, "kl": 0.03}}

QUESTION = "Describe this picture, and read any text in it."
ANSWER = (
    "The picture shows a blue triangle and a yellow circle on a blurred, colourful background. Below them is a white "
    'receipt from "Corner Bakery". It lists a rye loaf at 4.20 and a coffee at 2.75, so the total is 6.95. '
    'As JSON: {"shop": "Corner Bakery", "items": ["rye loaf", "coffee"], "total": 6.95}'
)


@dataclass(frozen=True, slots=True)
class Output:
    """A part's result on the probe: image features, or logits. One row per token."""

    part: str
    rows: Floats

    def drift_from(self, exact: "Output") -> dict[str, float]:
        ours, theirs = self.rows, exact.rows
        if self.part == "decoder":
            ours, theirs = log_softmax(ours), log_softmax(theirs)
            extra = {"kl": max(0.0, float((np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()))}
            ours, theirs = (rows - rows.mean(axis=1, keepdims=True) for rows in (ours, theirs))
        errors = np.linalg.norm(ours - theirs, axis=1) / np.maximum(np.linalg.norm(theirs, axis=1), 1e-20)
        if self.part == "vision":
            extra = {"worst_token_error": float(errors.max())}
        return {"error": float(errors.mean())} | extra


class Probe:
    def __init__(self, language: Language) -> None:
        self._family = language.family
        self._vocabulary = language.tokenizer.size
        request = Request([Message("user", [Image.open(drawings.busy_scene()), QUESTION])], detail="low")
        self._prompt = language.prompts.build(request)
        self._answer = language.tokenizer.encode(language.template.lead + ANSWER)[:96]
        self._features: Floats | None = None

    def run(self, part: str, folder: Path) -> Output:
        """The first vision result is what every decoder is then shown, so each part is judged alone."""
        if part == "decoder":
            return Output(part, self._logits(folder))
        [pixels] = images.render(self._prompt.pictures[0], self._family.optics)
        vision = ConvertedVision(Session(folder / VISION_FILE, usable_cores(), packed=False), self._family)
        features = vision.encode(images.patches(pixels, self._family.optics))
        self._features = features if self._features is None else self._features
        return Output(part, features)

    def _logits(self, folder: Path) -> Floats:
        decoder = ConvertedDecoder(Session(folder / DECODER_FILE, usable_cores(), packed=False), self._family, folder)
        tokens = [*self._prompt.tokens.tolist(), *self._answer]
        embeddings = decoder.embed(tokens)
        embeddings[np.equal(tokens, self._family.image_token_id)] = self._features
        read = range(len(self._prompt.tokens) - 1, len(tokens))
        [reading] = decoder.step([Feed(decoder.new_state(len(tokens)), embeddings, read)])
        return reading.logits[:, : self._vocabulary]


def excess(part: str, drift: dict[str, float]) -> str | None:
    """Say which figure is past its bound, if one is."""
    over = [name for name, bound in BOUNDS[part].items() if not drift[name] <= bound]
    return f"{over[0].replace('_', ' ')} {drift[over[0]]:.3f}, bound {BOUNDS[part][over[0]]}" if over else None
