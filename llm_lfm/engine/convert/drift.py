"""Measure how far a quantised part is from fp32, on a picture and a conversation of our own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfm_tasks import Image, Message, Request

from .. import drawings
from ..arrays import Floats
from ..graphs.cpu_count import usable_cores
from ..graphs.decoder.base import Decoder, StepInput
from ..graphs.decoder.converted import ConvertedDecoder
from ..graphs.decoder.files import DecoderConfig
from ..graphs.decoder.portable import PortableDecoder
from ..graphs.loader import DECODER_FILE, VISION_FILE
from ..graphs.runtime import Binding, Session
from ..graphs.vision import ConvertedVision
from ..processor import Processor
from ..prompt import images
from ..sampling import log_softmax
from .layers import TAP_PREFIX

# docs/models.md explains each figure, and gives SmolVLM's.
BOUNDS = {"vision": {"error": 0.12, "worst_token_error": 0.5}, "decoder": {"error": 0.25, "kl": 0.05}}

COARSE_BOUNDS = {"error": 1.0, "kl": 0.6}  # For a decoder with layers at 4 bits.
QUESTION = "Describe this picture, and read any text in it."
TEXT_QUESTION = "Describe a picture of two shapes above a bakery receipt."
ANSWER = (
    "The picture shows a blue triangle and a yellow circle on a blurred, colourful background. Below them is a white "
    'receipt from "Corner Bakery". It lists a rye loaf at 4.20 and a coffee at 2.75, so the total is 6.95. '
    'As JSON: {"shop": "Corner Bakery", "items": ["rye loaf", "coffee"], "total": 6.95}'
)


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """A part's result on the probe: image features, or logits. One row per token."""

    part: str
    rows: Floats
    channel_rms: dict[str, Floats]

    def drift_from(self, exact: "ProbeResult") -> dict[str, float]:
        ours, theirs = self.rows, exact.rows
        if self.part == "decoder":
            ours, theirs = log_softmax(ours), log_softmax(theirs)
            extra = {"kl": max(0.0, float((np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()))}
            ours, theirs = (rows - rows.mean(axis=1, keepdims=True) for rows in (ours, theirs))
        errors = np.linalg.norm(ours - theirs, axis=1) / np.maximum(np.linalg.norm(theirs, axis=1), 1e-20)
        if self.part == "vision":
            extra = {"worst_token_error": float(errors.max())}
        return {"error": float(errors.mean())} | extra


class RecordingSession(Session):
    """Also reads a graph's taps, if it has any. It keeps no state, so it is good for a single step."""

    def __init__(self, path: Path, prefix: str = TAP_PREFIX) -> None:
        self._prefix = prefix
        super().__init__(path, usable_cores(), packed=False)
        self.taps: dict[str, Floats] = {}

    def run(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        taps = [name for name in self.outputs if name.startswith(self._prefix)]
        results = super().run([*outputs, *taps], inputs)
        self.taps = {
            name.removeprefix(self._prefix): tap for name, tap in zip(taps, results[len(outputs) :], strict=True)
        }
        return results[: len(outputs)]

    def bind_in_place(self, buffers: Mapping[tuple[str, str], NDArray[Any]], outputs: Sequence[str]) -> Binding:
        def run(inputs: Mapping[str, NDArray[Any]], results: Sequence[Floats]) -> None:
            pasts = {past: buffer for (past, _), buffer in buffers.items()}
            for result, values in zip(results, self.run(outputs, {**inputs, **pasts}), strict=True):
                result[...] = values

        return run


class DriftProbe:
    def __init__(self, processor: Processor) -> None:
        self._family = processor.family
        self._vocabulary = processor.tokenizer.size
        parts: list[str | Image] = (
            [Image.open(drawings.busy_scene()), QUESTION] if self._family.has_vision else [TEXT_QUESTION]
        )
        request = Request([Message("user", parts)], detail="low")
        self._prompt = processor.prompts.build(request)
        self._answer = processor.tokenizer.encode(processor.template.lead + ANSWER)[:96]
        self._features: Floats | None = None

    def run(self, part: str, folder: Path) -> ProbeResult:
        """The first vision result is what every decoder is then shown, so each part is judged alone."""
        session = RecordingSession(folder / (DECODER_FILE if part == "decoder" else VISION_FILE))
        if part == "decoder":
            kind = PortableDecoder if (config := DecoderConfig.read(folder)).is_portable else ConvertedDecoder
            return ProbeResult(part, self._logits(kind(session, self._family, folder, config)), session.taps)
        [pixels] = images.render(self._prompt.pictures[0], self._family.patch_config)
        vision = ConvertedVision(session, self._family)
        features = vision.encode(images.patches(pixels, self._family.patch_config))
        self._features = features if self._features is None else self._features
        return ProbeResult(part, features, session.taps)

    def _logits(self, decoder: Decoder[Any]) -> Floats:
        tokens = [*self._prompt.tokens.tolist(), *self._answer]
        embeddings = decoder.embed(tokens)
        if self._features is not None:
            embeddings[np.equal(tokens, self._family.image_token_id)] = self._features
        read = range(len(self._prompt.tokens) - 1, len(tokens))
        [output] = decoder.step([StepInput(decoder.new_state(len(tokens)), embeddings, read)])
        return output.logits[:, : self._vocabulary]


def excess(part: str, drift: dict[str, float], *, is_coarse: bool) -> str | None:
    """Say which figure is past its bound, if one is."""
    bounds = COARSE_BOUNDS if is_coarse else BOUNDS[part]
    over = [name for name, bound in bounds.items() if not drift[name] <= bound]
    return f"{over[0].replace('_', ' ')} {drift[over[0]]:.3f}, bound {bounds[over[0]]}" if over else None
