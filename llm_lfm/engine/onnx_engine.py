"""The public engine class, which runs requests on a loaded model."""

import copy
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from lfm_tasks import Grammar, Image, Message, Request, RequestError, Result, Sampling, Stream, UnsupportedGrammar
from lfm_tasks.background import results_or_errors
from lfm_tasks.engine import Traits
from lfm_tasks.errors import ModelError, TaskError, warn
from lfm_tasks.image import ImageSource
from lfm_tasks.limits import MAX_CHOICES, MAX_PROMPT_CHARACTERS, check_count
from lfm_tasks.result import PictureFeatures, Scores, Usage

from ..roster import ModelSpec
from .arrays import Floats
from .generation import loop, scoring
from .generation.disk_cache import DiskFeatureCache
from .generation.loaded_model import LoadedModel
from .generation.memory_cache import prefix_keys
from .generation.prefill import Prefill
from .generation.reasoning_writer import ReasoningWriter
from .generation.scheduler import ScheduledRequest, Scheduler, Steps
from .generation.teaching_cache import TeachingCache
from .prompt.builder import Prompt
from .store.entries import entry_of, root
from .store.manifests import Manifest
from .store.revisions import override_revision

T = TypeVar("T")


class OnnxEngine:
    """Get one from `llm_lfm.load`. Any number of threads may use it at once; their requests are batched."""

    def __init__(
        self,
        spec: ModelSpec,
        model: LoadedModel,
        manifest: Manifest,
        reload: "Callable[[], OnnxEngine] | None" = None,
        threads: int | None = None,
    ) -> None:
        """A forked child calls `reload` to get an engine of its own for the same model."""
        family = model.processor.family
        self.traits = Traits(
            strategy=spec.strategy or family.strategy,
            detail=spec.detail or "auto",
            tuned=spec.tasks,
            boxes=family.boxes,
            input_forms=spec.input_forms or family.input_forms,
            concurrency=model.decoder.max_batch,
            takes_any_grammar=True,
            takes_any_option=True,
            retries_by_sampling=True,
            batches=True,
            sees_pictures=family.has_vision,
            may_reason=model.processor.tokenizer.think is not None,
            threads=threads,
        )
        self.name = spec.name
        self._spec = spec
        self._teaching_folder = root(spec) / "teaching"
        self.revision = manifest.revision
        self.precision = manifest.precision
        # It changes with the weights and settings. Rounding differs by CPU and by converter, and is left out.
        self.fingerprint = f"{manifest.revision} {manifest.precision}{spec.answer_settings()}{override_revision(spec)}"
        self.context_tokens = family.context_tokens
        self._manifest = manifest
        self._by_process = {os.getpid(): (model, Scheduler(model.decoder))}
        self._reload = reload
        self._disk_cache: DiskFeatureCache | None = None
        self._teaching_cache: TeachingCache | None = None
        self._for_teaching: Self | None = None

    @property
    def _model(self) -> LoadedModel:
        return self._in_this_process()[0]

    @property
    def _scheduler(self) -> Scheduler:
        return self._in_this_process()[1]

    def _in_this_process(self) -> tuple[LoadedModel, Scheduler]:
        if (pid := os.getpid()) not in self._by_process:
            if not self._reload or (own := self._reload()).fingerprint != self.fingerprint:
                raise ModelError(f"{self.name} has changed since the parent of this process loaded it. Load it again.")
            self._by_process[pid] = own._in_this_process()
        return self._by_process[pid]

    def supports(self, grammar: Grammar, /) -> bool:
        try:
            self._model.processor.grammars.compile(grammar)
        except UnsupportedGrammar:
            return False
        return True

    def generate(self, request: Request, /) -> Result:
        """Answer in one pass. A structured answer is valid, or this raises `Truncated` or `ParseError`."""
        return self.stream(request).result

    def generate_many(self, requests: Iterable[Request], /) -> list[Result | TaskError]:
        """Answer in batches, reading `requests` lazily. The list holds an error for each request that fails."""
        return results_or_errors(self.generate, requests, self.traits.concurrency)

    def stream(self, request: Request, /) -> Stream:
        """Free text streams in whole characters. A structured answer arrives in one piece, once it is valid."""
        return self._stream(request, partials=False)

    def drafts(self, request: Request, /) -> Stream:
        """Each piece is a structured answer's whole text so far. It is not yet valid, and may still be revised."""
        if getattr(request, "grammar", None) is None:
            raise RequestError("Drafts are of structured answers. Use stream for free text.")
        return self._stream(request, partials=True)

    def _stream(self, request: Request, *, partials: bool) -> Stream:
        request = self._with_defaults(request)
        prompt = self._model.processor.prompts.build(request)
        writer = loop.make_writer(self._model.processor, request, prompt, self.name)

        def pieces() -> Generator[str, None, Result]:
            work = partial(loop.generate, writer=writer, request=request, partials=partials)
            scheduled = self._submit(work, prompt, loop.TYPICAL_ANSWER_TOKENS)
            result = yield from self._scheduler.stream(scheduled)
            if isinstance(writer, ReasoningWriter) and (problem := writer.problem(request.sampling)):
                warn(problem)
            return self._finish_result(result)

        return Stream(pieces())

    def next_token_logits(self, request: Request, /) -> Floats:
        """The logits of the first token after the prompt, before any penalty, temperature or mask."""
        prompt = self._prompt(request)
        loop.require_room(self._model.processor, prompt, 0, self.name)
        return self._scheduler.wait(self._submit(scoring.first_logits, prompt))

    def score(self, request: Request, candidates: Sequence[str], /) -> Scores:
        """For each candidate, the log-probability that the answer is exactly that text, and then ends."""
        if isinstance(candidates, str) or not candidates or not all(isinstance(text, str) for text in candidates):
            raise RequestError("Give the candidates as a list of strings, with at least one in it.")
        check_count(len(candidates), 4 * MAX_CHOICES, "candidates")
        check_count(sum(map(len, candidates)), 4 * MAX_PROMPT_CHARACTERS, "characters in its candidates")
        processor, prompt = self._model.processor, self._prompt(request)
        answer_prefix = "" if request.raw else processor.template.answer_prefix
        texts = (text if text.startswith(answer_prefix) else answer_prefix + text for text in candidates)
        tokens = [[*processor.tokenizer.encode(text), processor.end_tokens[0]] for text in texts]
        loop.require_room(processor, prompt, max(map(len, tokens)), self.name)
        work = partial(scoring.score, candidates=tokens)
        if not self._teaching_cache:
            return self._scheduler.wait(self._submit(work, prompt, scoring.TREE_TOKENS))
        length = len(prompt.tokens)
        key = ("scores", prefix_keys(prompt, [length]), tokens)
        if kept := self._teaching_cache.get(key):
            usage = Usage(prompt_tokens=length, cached_tokens=length, image_tokens=prompt.image_tokens)
            return Scores(np.frombuffer(kept, np.float64).tolist(), usage)
        scores = self._scheduler.wait(self._submit(work, prompt, scoring.TREE_TOKENS))
        self._teaching_cache.put(key, np.array(scores, np.float64))
        return scores

    def embed(self, *parts: str | Image) -> Floats:
        """The mean of the decoder's final hidden states for a user message with these parts, scaled to length 1.

        The models were not trained for search. To find look-alike pictures, `embed_image` is better and quicker.
        """
        prompt = self._prompt(Request([Message("user", parts)]))
        loop.require_room(self._model.processor, prompt, 0, self.name)
        return self._scheduler.wait(self._submit(scoring.mean_hidden_state, prompt))

    def embed_image(self, picture: ImageSource, /) -> Floats:
        """The mean of the projected features of the whole picture as a single view, scaled to length 1."""
        # Users store these vectors, so the roster's defaults are not applied here.
        prompt = self._model.processor.prompts.build(Request([Message("user", [Image.open(picture)])], detail="low"))
        return self._scheduler.wait(self._submit(scoring.mean_image_features, prompt))

    def picture_features(self, picture: ImageSource, /) -> PictureFeatures:
        """The vector by which `classify` compares a picture with its examples. A later release may change it."""
        prompt = self._prompt(Request([Message("user", [Image.open(picture)])], detail="low"))
        key = (scoring.PICTURE_FEATURES_VERSION, prompt.pictures[0].cache_key, prompt.pictures[0].views)
        if self._teaching_cache and (kept := self._teaching_cache.get(key)):
            return PictureFeatures(np.frombuffer(kept, np.float32).tolist())
        features = self._scheduler.wait(self._submit(scoring.picture_features, prompt))
        if self._teaching_cache:
            self._teaching_cache.put(key, np.array(features.vector, np.float32))
        return features

    def with_teaching_cache(self) -> Self:
        """A copy that shares this engine's model, but keeps the results of `score` and `picture_features` on disk."""
        if self._for_teaching is None:
            engine = copy.copy(self)
            model = f"{self.fingerprint} {self._manifest.converter_version}"  # Each version rounds differently.
            engine._teaching_cache = TeachingCache(self._teaching_folder, model)
            engine._disk_cache = engine._teaching_cache.features
            self._for_teaching = engine._for_teaching = engine
        return self._for_teaching

    def clear_cache(self) -> None:
        """Forget the pictures and prompts that were kept for reuse."""
        self._scheduler.wait(self._scheduler.submit(self._clearing(), 0))

    def _clearing(self) -> Steps[None]:
        self._model.cache.clear()  # This runs as a scheduled request, because the cache has no lock.
        yield None

    def count_tokens(self, request: Request, /) -> int:
        """The length of the request's prompt, pictures included."""
        return len(self._prompt(request).tokens)

    def tokenize(self, text: str, /) -> list[int]:
        return self._model.processor.tokenizer.encode(text)

    def _with_disk_cache(self) -> Self:
        """A copy that shares this engine's model, but also caches image features on disk. This engine is unchanged."""
        engine = copy.copy(self)
        engine._disk_cache = DiskFeatureCache(entry_of(self._spec) / "pictures", self.fingerprint)
        return engine

    def _prompt(self, request: Request) -> Prompt:
        return self._model.processor.prompts.build(self._with_defaults(request))

    def _with_defaults(self, request: Request) -> Request:
        """Fill in the roster's limits, seed and stop. Its other sampling settings are in `free_text_sampling`."""
        if not isinstance(request, Request):
            raise RequestError(f"An engine takes a Request, not {type(request).__name__}.")
        spec = self._spec
        names = ["max_tokens", "max_reasoning_tokens", "seed", *(["stop"] if request.grammar is None else [])]
        sampling = {name: spec.sampling[name] for name in names if name in spec.sampling} | request.sampling.given()
        return replace(
            request,
            sampling=Sampling(**sampling),
            max_tiles=request.max_tiles or spec.max_tiles,
            max_image_tokens=request.max_image_tokens or spec.max_image_tokens,
        )

    def _submit(
        self, work: Callable[[LoadedModel, Prefill], Steps[T]], prompt: Prompt, answer_tokens: int = 0
    ) -> ScheduledRequest[T]:
        prefill = Prefill(self._model, prompt, self._disk_cache)
        steps = work(self._model, prefill)
        return self._scheduler.submit(steps, len(prompt.tokens) + answer_tokens, prefill.preload)

    def _finish_result(self, result: Result) -> Result:
        if result.closed:
            cause = "began to repeat itself" if result.finish == "repetition" else "reached max_tokens"
            warn(f"The answer {cause} and was closed early. It is valid, but its end may be filler.")
        return replace(result, model=self.name, revision=self.revision)

    def __repr__(self) -> str:
        return f"<OnnxEngine {self.name} {self.precision}>"
