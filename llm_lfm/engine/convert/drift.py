"""Measure how far a quantised part is from fp32. The probe is the input: a built-in picture and conversation."""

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
from .layers import RMS_PREFIX

# docs/conversion.md explains these measures, and gives SmolVLM's values.
BOUNDS = {"vision": {"error": 0.12, "worst_token_error": 0.5}, "decoder": {"error": 0.25, "kl": 0.05}}
INT4_BOUNDS = {"error": 1.0, "kl": 0.6}  # For a decoder with 4-bit layers.
QUESTION = "Describe this picture, and read any text in it."
TEXT_QUESTION = "Describe a picture of two shapes above a bakery receipt."
ANSWER = (
    "The picture shows a blue triangle and a yellow circle on a blurred, colourful background. Below them is a white "
    'receipt from "Corner Bakery". It lists a rye loaf at 4.20 and a coffee at 2.75, so the total is 6.95. '
    'As JSON: {"shop": "Corner Bakery", "items": ["rye loaf", "coffee"], "total": 6.95}'
)


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """A part's output on the probe. `rows` holds image features or logits, with one row per token."""

    part: str
    rows: Floats
    channel_rms: dict[str, Floats]

    def drift_from(self, baseline: "ProbeResult") -> dict[str, float]:
        if self.part == "vision":
            errors = _relative_errors(self.rows, baseline.rows)
            return {"error": float(errors.mean()), "worst_token_error": float(errors.max())}
        actual, expected = log_softmax(self.rows), log_softmax(baseline.rows)
        kl = (np.exp(expected) * (expected - actual)).sum(axis=1).mean()
        errors = _relative_errors(*(rows - rows.mean(axis=1, keepdims=True) for rows in (actual, expected)))
        return {"error": float(errors.mean()), "kl": max(0.0, float(kl))}


def _relative_errors(actual: Floats, expected: Floats) -> Any:
    return np.linalg.norm(actual - expected, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-20)


class RecordingSession(Session):
    """Records the outputs whose names start with `prefix`. It saves no keys or values, so step each state once."""

    def __init__(self, path: Path, prefix: str = RMS_PREFIX) -> None:
        super().__init__(path, usable_cores(), prepack=False)
        self._names = {name: name.removeprefix(prefix) for name in self.outputs if name.startswith(prefix)}
        self.recorded: dict[str, Floats] = {}

    def run(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        results = super().run([*outputs, *self._names], inputs)
        self.recorded = dict(zip(self._names.values(), results[len(outputs) :], strict=True))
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
        parts: Sequence[str | Image] = [TEXT_QUESTION]
        if self._family.has_vision:
            parts = [Image.open(drawings.busy_scene()), QUESTION]
        self._prompt = processor.prompts.build(Request([Message("user", parts)], detail="low"))
        self._answer = processor.tokenizer.encode(processor.template.answer_prefix + ANSWER)[:96]
        self._features: Floats | None = None

    def run(self, part: str, folder: Path) -> ProbeResult:
        """Run one part. Every decoder gets the first vision run's features, so each part is measured on its own."""
        session = RecordingSession(folder / (DECODER_FILE if part == "decoder" else VISION_FILE))
        if part == "decoder":
            config = DecoderConfig.read(folder)
            kind = PortableDecoder if config.is_portable else ConvertedDecoder
            return ProbeResult(part, self._logits(kind(session, self._family, folder, config)), session.recorded)
        [pixels] = images.render(self._prompt.pictures[0], self._family.patch_config)
        features = ConvertedVision(session, self._family).encode(images.patches(pixels, self._family.patch_config))
        if self._features is None:
            self._features = features
        return ProbeResult(part, features, session.recorded)

    def _logits(self, decoder: Decoder[Any]) -> Floats:
        tokens = [*self._prompt.tokens.tolist(), *self._answer]
        embeddings = decoder.embed(tokens)
        if self._features is not None:
            embeddings[np.equal(tokens, self._family.image_token_id)] = self._features
        read = range(len(self._prompt.tokens) - 1, len(tokens))
        [output] = decoder.step([StepInput(decoder.new_state(len(tokens)), embeddings, read)])
        return output.logits[:, : self._vocabulary]


def exceeded_bound(part: str, drift: dict[str, float], *, has_int4: bool) -> str | None:
    """Describe the first measure that is past its bound or is NaN. Return None if there is none."""
    for name, bound in (INT4_BOUNDS if has_int4 else BOUNDS[part]).items():
        if not drift[name] <= bound:
            return f"{name.replace('_', ' ')} {drift[name]:.3f}, bound {bound}"
    return None
