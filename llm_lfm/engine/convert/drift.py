"""Measure how far a quantised part is from fp32, on other built-in inputs than those that it is fitted to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, cycle, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfm_tasks import Image, Message, Request

from .. import drawings
from ..arrays import Floats
from ..graphs.decoder.base import StepInput
from ..graphs.decoder.converted import ConvertedDecoder
from ..graphs.decoder.files import DecoderConfig
from ..graphs.decoder.portable import PortableDecoder
from ..graphs.loader import DECODER_FILE, VISION_FILE
from ..graphs.vision import ConvertedVision
from ..processor import Processor
from ..prompt import images
from ..prompt.builder import Prompt
from ..sampling import log_softmax
from . import probe_pictures
from .layers import INPUT_PREFIX
from .probe_texts import BALANCING, JUDGING, SAMPLING, Exchange
from .recording import RecordingSession

# docs/conversion.md explains these measures, and gives SmolVLM's values.
BOUNDS = {"vision": {"error": 0.12, "worst_token_error": 0.5}, "decoder": {"error": 0.25, "kl": 0.05}}
INT4_BOUNDS = {"error": 1.0, "kl": 0.6}  # For a decoder with 4-bit layers.
# Users compare stored `embed_image` vectors with new ones, so the quick scheme is kept only where it hardly moves them.
QUICK_BOUNDS = {"error": 0.08, "worst_token_error": 0.5, "embedding_error": 0.03}
FILES = {"vision": VISION_FILE, "decoder": DECODER_FILE}
ANSWER_TOKENS = 96
SAMPLED_IMAGE_TOKENS = 4  # Of each picture. Errors matter far less in these tokens than in the text that follows.


@dataclass(frozen=True, slots=True)
class Baseline:
    """What a part gives in fp32."""

    rows: list[Floats]  # The image features or logits of each judged input, with one row per token.
    channel_rms: dict[str, Floats]  # Measured on the balancing input alone.


class JudgedSession(RecordingSession):
    """Runs a graph with the kernels that the engine will use. Without prepacking, some would skip their rounding."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, prepack=True)

    def checked(self, name: str, values: NDArray[Any], shape: tuple[int, ...]) -> Floats:
        return values  # An overflow is not an error here. It fails the bounds, so the next scheme is tried.


class DriftProbe:
    """Measure the vision baseline first. Every decoder gets those fp32 features, so each part is judged on its own."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._family = processor.family
        self._pictures: list[Image] = []  # The first is for balancing, and the others are for judging.
        self._quarters: list[Image] = []
        if self._family.has_vision:
            scene, half = drawings.busy_scene(), drawings.SIDE // 2
            self._pictures = [Image.open(scene), *map(Image.open, probe_pictures.jpeg_files())]
            self._quarters = [Image.open(scene.crop((x, y, x + half, y + half))) for y in (0, half) for x in (0, half)]
        self._patches = {picture: self._patches_of(picture) for picture in (*self._pictures, *self._quarters)}
        self._features: dict[Image, Floats] = {}

    def baseline(self, part: str, folder: Path) -> Baseline:
        session = RecordingSession(folder / FILES[part])
        balancing = self._run(part, session, slice(1))
        channel_rms = session.recorded
        judged = self._run(part, session, slice(1, None))
        if part == "vision":
            features = (*balancing, *judged, *self._encode(session, self._quarters))
            self._features = dict(zip(self._patches, features, strict=True))
        return Baseline(judged, channel_rms)

    def drift(self, part: str, folder: Path, baseline: Baseline) -> dict[str, float]:
        rows = self._run(part, JudgedSession(folder / FILES[part]), slice(1, None))
        drift = measure(part, np.concatenate(rows), np.concatenate(baseline.rows))
        return drift | {"embedding_error": _embedding_error(rows, baseline.rows)} if part == "vision" else drift

    def samples(self, folder: Path) -> dict[str, Floats]:
        """Return typical rows of each layer's input, from `folder`'s fp32 decoder."""
        session = RecordingSession(folder / DECODER_FILE, INPUT_PREFIX)
        pictures, found = chain(self._pictures[:1], cycle(self._quarters or [None])), defaultdict(list)
        for exchange, picture in zip((BALANCING, *SAMPLING), pictures, strict=False):
            tokens, _ = self._answer(session, exchange, picture if exchange.question else None)
            in_picture = np.flatnonzero(np.equal(tokens, self._family.image_token_id))
            count = len(tokens) - max(in_picture[:-SAMPLED_IMAGE_TOKENS], default=-1) - 1
            for layer, rows in session.recorded.items():
                found[layer].append(rows[-count:].copy())
        return {layer: np.concatenate(found.pop(layer)) for layer in list(found)}

    def _run(self, part: str, session: RecordingSession, chosen: slice) -> list[Floats]:
        """Run some of the inputs. The first is the one for balancing."""
        if part == "vision":
            return self._encode(session, self._pictures[chosen])
        pairs = list(zip((BALANCING, *JUDGING), self._pictures or repeat(None), strict=False))
        return [self._answer(session, exchange, picture)[1] for exchange, picture in pairs[chosen]]

    def _encode(self, session: RecordingSession, pictures: Sequence[Image]) -> list[Floats]:
        return [ConvertedVision(session, self._family).encode(self._patches[picture]) for picture in pictures]

    def _patches_of(self, picture: Image) -> Floats:
        [pixels] = images.render(self._prompt([picture]).pictures[0], self._family.patch_config)
        return images.patches(pixels, self._family.patch_config)

    def _prompt(self, parts: Sequence[str | Image]) -> Prompt:
        return self._processor.prompts.build(Request([Message("user", parts)], detail="low"))

    def _answer(self, session: RecordingSession, exchange: Exchange, picture: Image | None) -> tuple[list[int], Floats]:
        """Return the exchange's tokens, and the logits of its answer."""
        folder, tokenizer = session.path.parent, self._processor.tokenizer
        config = DecoderConfig.read(folder)
        decoder: Any = (PortableDecoder if config.is_portable else ConvertedDecoder)(
            session, self._family, folder, config
        )
        prompt = self._prompt([picture, exchange.question] if picture else [exchange.text_question])
        answer = tokenizer.encode(self._processor.template.answer_prefix + exchange.answer)[:ANSWER_TOKENS]
        tokens = [*prompt.tokens.tolist(), *answer]
        embeddings = decoder.embed(tokens)
        if picture:
            embeddings[np.equal(tokens, self._family.image_token_id)] = self._features[picture]
        read = range(len(prompt.tokens) - 1, len(tokens))
        [output] = decoder.step([StepInput(decoder.new_state(len(tokens)), embeddings, read)])
        return tokens, output.logits[:, : tokenizer.size]


@np.errstate(all="ignore")
def measure(part: str, actual: Floats, expected: Floats) -> dict[str, float]:
    """Compare a part's rows with those of fp32. Every measure is NaN if any value is NaN or infinite."""
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return dict.fromkeys(BOUNDS[part], np.nan)
    if part == "vision":
        errors = _relative_errors(actual, expected)
        return {"error": float(errors.mean()), "worst_token_error": float(errors.max())}
    actual, expected = log_softmax(actual), log_softmax(expected)
    kl = (np.exp(expected) * (expected - actual)).sum(axis=1).mean()
    errors = _relative_errors(*(rows - rows.mean(axis=1, keepdims=True) for rows in (actual, expected)))
    return {"error": float(errors.mean()), "kl": float(np.maximum(kl, 0))}


@np.errstate(all="ignore")
def _embedding_error(actual: Sequence[Floats], expected: Sequence[Floats]) -> float:
    """Return the largest distance between a picture's two `embed_image` vectors."""
    ours, theirs = (np.stack([rows.mean(axis=0) for rows in pictures]) for pictures in (actual, expected))
    return float(_relative_errors(*(rows / (_norms(rows)[:, None] + 1e-20) for rows in (ours, theirs))).max())


def _relative_errors(actual: Floats, expected: Floats) -> Any:
    return _norms(actual - expected) / np.maximum(_norms(expected), 1e-20)


def _norms(rows: Floats) -> Any:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))  # In float32, large rows' squares overflow.


def exceeded_bound(part: str, drift: dict[str, float], *, has_int4: bool, is_quick: bool = False) -> str | None:
    """Describe the first measure that is past its bound or is NaN. Return None if there is none."""
    for name, bound in (QUICK_BOUNDS if is_quick else INT4_BOUNDS if has_int4 else BOUNDS[part]).items():
        if not drift[name] <= bound:
            return f"{name.replace('_', ' ')} {drift[name]:.3f}, bound {bound}"
    return None
