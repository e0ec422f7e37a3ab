"""Bring a state to the end of a prompt, paying only for what no earlier request has seen."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from lfm_tasks import ImageError, Usage

from ..arrays import Floats
from ..graphs.decoder.base import State, StepInput
from ..prompt import images
from ..prompt.builder import Picture, Prompt
from .disk_cache import DiskFeatureCache
from .loaded_model import LoadedModel
from .memory_cache import Prefix, prefix_keys
from .scheduler import Steps

SHARED_STEP_TOKENS = 48  # A prompt's last piece joins the running batch if it is this short.
MIN_PREAMBLE_TOKENS = 32  # A system prompt is worth its own snapshot from this length.
MAX_ATTENTION_CELLS = 2**21  # Queries times keys in one chunk: bounds the memory of a long prompt.


class Prefill:
    def __init__(self, model: LoadedModel, prompt: Prompt, disk_cache: DiskFeatureCache | None) -> None:
        self._disk_cache = disk_cache
        self._model = model
        self.prompt = prompt
        self._prefix: Prefix | None = None
        self._renderer = images.ViewRenderer(model.processor.family.patch_config)
        self._straddling: tuple[int, Floats | None] = (-1, None)
        self._vision_seconds = 0.0
        self.usage = Usage(prompt_tokens=len(prompt.tokens), image_tokens=prompt.image_tokens)

    def get_ready(self) -> None:
        """Decode the first new picture. Any thread may call this; a failure comes again in `run`."""
        with suppress(ImageError):
            if picture := next(filterfalse(self._model.cache.knows, self.prompt.pictures), None):
                self._renderer.views(picture)

    def run(self, state: State) -> Steps[Floats]:
        """Returns the logits after the prompt. They may be shared: do not change them."""
        self._state = state
        started, length = time.perf_counter(), len(self.prompt.tokens)
        stops = self._stops()
        keys = prefix_keys(self.prompt, [*stops, *self._turn_boundaries()])
        logits = self._restore(keys)
        cached = self._state.length
        for stop in stops:
            if stop > self._state.length:
                logits = yield from self._feed_to(stop, read=stop == length)
                self._keep(keys[stop], logits)
        self._renderer.clear()
        self._straddling = (-1, None)
        seconds = time.perf_counter() - started - self._vision_seconds
        self.usage = replace(
            self.usage, cached_tokens=cached, vision_seconds=self._vision_seconds, prefill_seconds=seconds
        )
        assert logits is not None
        return logits

    def keep_answer(self, tokens: list[int]) -> None:
        """Save the state after these answer tokens, for the conversation's next turn."""
        longer = replace(self.prompt, tokens=np.concatenate([self.prompt.tokens, np.array(tokens, np.int64)]))
        if tokens and self._prefix and len(longer.tokens) == self._state.length:
            self._keep(prefix_keys(longer, [self._state.length])[self._state.length], None)

    def _stops(self) -> list[int]:
        """Where snapshots are taken. Convolution state cannot be cut back later, so they must be chosen now."""
        tokens, pictures = self.prompt.tokens, self.prompt.pictures
        first_turn = int(np.argmax(tokens == self._model.processor.end_tokens[0]))
        is_preamble = (
            MIN_PREAMBLE_TOKENS <= first_turn < len(tokens) - 2 * len(self._model.processor.opening_tokens) - 4
        )
        return sorted({*([first_turn] if is_preamble else []), *(picture.end for picture in pictures), len(tokens)})

    def _turn_boundaries(self) -> list[int]:
        """Where earlier turns of this conversation may have left snapshots: before and after each answer."""
        processor, tokens = self._model.processor, self.prompt.tokens
        opening = processor.opening_tokens
        ends = np.flatnonzero(tokens == processor.end_tokens[0]).tolist()
        lasts = np.flatnonzero(tokens == opening[-1]).tolist() if opening else []
        return [
            *ends,
            *(last + 1 for last in lasts if tokens[max(0, last + 1 - len(opening)) : last + 1].tolist() == opening),
        ]

    def _restore(self, keys: dict[int, bytes]) -> Floats | None:
        for length in sorted(keys, reverse=True):
            found = self._model.cache.prefix(keys[length])
            if found and (length < len(self.prompt.tokens) or found.logits is not None):
                for link in found.chain():
                    self._state.append(link.span)
                self._prefix = found
                return found.logits
        return None

    def _keep(self, key: bytes, logits: Floats | None) -> None:
        if not self._model.cache.has_room(self._state.length * self._model.decoder.bytes_per_token):
            self._prefix = None
            return
        span = self._state.save(self._prefix.span.end.length if self._prefix else 0)
        self._prefix = Prefix(key, self._prefix, span, None if logits is None else logits.copy())
        self._model.cache.keep_prefix(self._prefix)

    def _feed_to(self, stop: int, *, read: bool) -> Steps[Floats | None]:
        logits = None
        while (start := self._state.length) < stop:
            longest = max(16, min(self._model.decoder.chunk_tokens, MAX_ATTENTION_CELLS // max(start, 1)))
            count = -(-(stop - start) // -(-(stop - start) // longest))  # Even chunks leave no wasteful stub.
            embeddings = yield from self.embed(start, start + count)
            is_read = read and start + count == stop
            alone = not is_read or count > SHARED_STEP_TOKENS
            output = yield StepInput(self._state, embeddings, [count - 1] if is_read else [], alone=alone)
            logits = output.logits[0] if is_read else None
        return logits

    def embed(self, start: int, stop: int) -> Steps[Floats]:
        embeddings = self._model.decoder.embed(self.prompt.tokens[start:stop])
        for picture in self.prompt.pictures:
            for index, (view, first) in enumerate(zip(picture.views, picture.starts, strict=True)):
                low, high = max(start, first), min(stop, first + view.tokens)
                if low < high:
                    features = self.features(picture, index)
                    embeddings[low - start : high - start] = features[low - first : high - first]
                    yield None
        return embeddings

    def features(self, picture: Picture, index: int) -> Floats:
        model, view = self._model, picture.views[index]
        position, features = self._straddling  # A view cut by a chunk's end is needed twice.
        if position != picture.starts[index]:
            features = model.cache.features(picture, view)
        if features is None and self._disk_cache:
            features = self._disk_cache.get((picture.cache_key, view), view.tokens)
        if features is None:
            started, patch_config = time.perf_counter(), model.processor.family.patch_config
            features = model.vision.encode(images.patches(self._renderer.views(picture)[index], patch_config))
            model.cache.keep_features(picture, view, features)
            if self._disk_cache:
                self._disk_cache.put((picture.cache_key, view), features)
            self._vision_seconds += time.perf_counter() - started
        self._straddling = (picture.starts[index], features)
        return features
