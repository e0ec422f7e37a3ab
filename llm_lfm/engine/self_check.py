"""Test a loaded model on pictures that we draw, so that the right answers are known."""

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
# Small models answer one thing at a time, so each question asks for only the shape or the colour.
QUESTIONS = (
    ("triangle", "blue", "shape"), ("triangle", "blue", "colour"),
    ("circle", "red", "shape"), ("square", "green", "colour"),
)  # fmt: skip
WORDING = {"shape": "What shape is this?", "colour": "What color is the shape?"}


@dataclass(frozen=True, slots=True)
class Question:
    picture: str
    question: str
    answer: str
    is_right: bool
    shuffled_answer: str  # The answer when the image features are shuffled.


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
        return any(item.answer != item.shuffled_answer for item in self.questions)

    @property
    def right(self) -> int:
        return sum(item.is_right for item in self.questions)

    @property
    def speed(self) -> str:
        return f"first token in {self.first_token_seconds:.2f} s, then {self.tokens_per_second:.0f} tokens/s"

    @property
    def drift_lines(self) -> list[str]:
        lines = []
        for part, scheme in self.schemes.items():
            figures = (f"{name.replace('_', ' ')} {value:.4f}" for name, value in self.drift.get(part, {}).items())
            lines.append(f"{part} ({scheme}): {', '.join(figures) or 'none'}")
        return lines or ["not measured: this model runs as it was published"]


class _ShuffledVision:
    """An encoder whose features have the usual shape and scale but no meaning, because their channels are shuffled."""

    def __init__(self, vision: Vision) -> None:
        self._vision = vision
        self._features: Floats | None = None

    def encode_for_teaching(self, patches: Floats) -> tuple[Floats, Floats]:
        return self.encode(patches), self._vision.encode_for_teaching(patches)[1]

    def encode(self, patches: Floats) -> Floats:
        if self._features is None:  # The drawings are all one size, so one set serves them all.
            self._features = np.random.default_rng(0).permuted(self._vision.encode(patches), axis=1)
        return self._features


def with_empty_caches(engine: OnnxEngine, cache_mib: int, input_forms: str | None = None) -> OnnxEngine:
    """Return a new engine that shares this one's weights. The two must not be used at the same time."""
    spec = replace(engine._spec, input_forms=input_forms or engine._spec.input_forms)
    model = replace(engine._model, cache=MemoryCache(cache_mib * 2**20))
    return OnnxEngine(spec, model, engine._manifest, threads=engine.traits.threads)


def run_check(engine: OnnxEngine) -> CheckResult:
    """Nothing else may use the engine meanwhile."""
    model, manifest = engine._model, engine._manifest
    has_vision = model.processor.family.has_vision
    shuffled_model = replace(model, vision=_ShuffledVision(model.vision), cache=MemoryCache(0))
    shuffled = OnnxEngine(engine._spec, shuffled_model, manifest)
    sampling = Sampling(max_tokens=16, temperature=0, repetition_penalty=1, max_reasoning_tokens=0)
    requests, questions, usages = [], [], []
    for kind, colour, topic in QUESTIONS:
        shown = Image.open(drawings.shape(kind, colour)) if has_vision else f"This is a {colour} {kind}. "
        message = Message("user", [shown, WORDING[topic]])
        requests.append(request := Request([message], sampling=sampling, detail="low"))
        result = engine.generate(request)
        usages.append(result.usage)
        is_right = (kind if topic == "shape" else colour) in result.text.lower()
        shuffled_answer = shuffled.generate(request).text
        questions.append(Question(f"{colour} {kind}", WORDING[topic], result.text, is_right, shuffled_answer))
    tokenizer = model.processor.tokenizer
    logits = engine.next_token_logits(requests[0])[: tokenizer.size]
    top = [
        TopLogit(token, tokenizer.display(token).decode(errors="replace"), float(logits[token]))
        for token in np.argsort(-logits)[:TOP_LOGITS].tolist()
    ]
    first_token = statistics.median(usage.vision_seconds + usage.prefill_seconds for usage in usages)
    rate = sum(usage.completion_tokens for usage in usages) / sum(usage.decode_seconds for usage in usages)
    return CheckResult(questions, top, manifest.schemes, manifest.drift, first_token, rate)
