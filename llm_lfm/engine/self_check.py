"""Examine a loaded model on pictures whose content we know."""

import statistics
from dataclasses import dataclass, replace

import numpy as np

from lfm_tasks import Image, Message, Request, Sampling

from . import drawings
from .arrays import Floats
from .generation.memory_cache import MemoryCache
from .graphs.vision import Vision
from .onnx_engine import OnnxEngine

TOP_LOGITS = 8
# Small models answer one thing at a time.
QUESTIONS = (
    ("triangle", "blue", "shape"),
    ("triangle", "blue", "colour"),
    ("circle", "red", "shape"),
    ("square", "green", "colour"),
)
WORDING = {"shape": "What shape is this?", "colour": "What color is the shape?"}


@dataclass(frozen=True, slots=True)
class Question:
    picture: str
    question: str
    answer: str
    is_right: bool
    blinded_answer: str


@dataclass(frozen=True, slots=True)
class TopLogit:
    token: int
    text: str
    logit: float


@dataclass(frozen=True, slots=True)
class CheckResult:
    questions: list[Question]
    top_logits: list[TopLogit]
    schemes: dict[str, str]
    drift: dict[str, dict[str, float]]
    first_token_seconds: float
    tokens_per_second: float

    @property
    def looks_at_pictures(self) -> bool:
        return any(item.answer != item.blinded_answer for item in self.questions)


class _ShuffledVision:
    """Features of the right size and strength that mean nothing, because their channels are shuffled."""

    def __init__(self, vision: Vision) -> None:
        self._vision = vision
        self._features: Floats | None = None

    def encode(self, patches: Floats) -> Floats:
        if self._features is None:  # The drawings are all one size, so one set serves them all.
            self._features = np.random.default_rng(0).permuted(self._vision.encode(patches), axis=1)
        return self._features


def run_check(engine: OnnxEngine) -> CheckResult:
    """Nothing else may use the engine meanwhile."""
    model, manifest = engine._model, engine._manifest
    has_vision = model.processor.family.has_vision
    blinded = OnnxEngine(
        engine._spec, replace(model, vision=_ShuffledVision(model.vision), cache=MemoryCache(0)), manifest
    )
    sampling = Sampling(max_tokens=16, temperature=0, repetition_penalty=1)
    requests, questions, usages = [], [], []
    for kind, colour, asked in QUESTIONS:
        shown = Image.open(drawings.shape(kind, colour)) if has_vision else f"This is a {colour} {kind}. "
        message = Message("user", [shown, WORDING[asked]])
        requests.append(request := Request([message], sampling=sampling, detail="low"))
        result = engine.generate(request)
        usages.append(result.usage)
        is_right = (kind if asked == "shape" else colour) in result.text.lower()
        questions.append(
            Question(f"{colour} {kind}", WORDING[asked], result.text, is_right, blinded.generate(request).text)
        )
    tokenizer = model.processor.tokenizer
    logits = engine.next_token_logits(requests[0])[: tokenizer.size]
    top = [
        TopLogit(token, tokenizer.display(token).decode(errors="replace"), float(logits[token]))
        for token in np.argsort(-logits)[:TOP_LOGITS].tolist()
    ]
    first_token = statistics.median(usage.vision_seconds + usage.prefill_seconds for usage in usages)
    rate = sum(usage.completion_tokens for usage in usages) / sum(usage.decode_seconds for usage in usages)
    return CheckResult(questions, top, manifest.schemes, manifest.drift, first_token, rate)
