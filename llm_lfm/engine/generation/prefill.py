"""Feed a prompt to the decoder, reusing the states and image features that earlier requests cached."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from lfm_tasks import ImageError, Usage

from ..arrays import Floats
from ..families.base import View
from ..graphs.decoder.base import State, StepInput
from ..prompt import images
from ..prompt.builder import Picture, Prompt
from .disk_cache import DiskFeatureCache
from .loaded_model import LoadedModel
from .memory_cache import Prefix, prefix_keys
from .scheduler import Steps

SHARED_STEP_TOKENS = 48  # A prompt's last chunk is batched with other requests if it is at most this long.
MIN_FIRST_TURN_TOKENS = 32  # A first turn this long, such as a system prompt, gets its own snapshot.
MAX_ATTENTION_CELLS = 2**21  # The limit on queries times keys in one chunk. It bounds a long prompt's memory.


class Prefill:
    def __init__(self, model: LoadedModel, prompt: Prompt, disk_cache: DiskFeatureCache | None) -> None:
        self._disk_cache = disk_cache
        self._model = model
        self.prompt = prompt
        self._prefix: Prefix | None = None
        self._renderer = images.ViewRenderer(model.processor.family.patch_config)
        self._last_view: tuple[int, Floats | None] = (-1, None)  # Its position in the prompt, and its features.
        self._vision_seconds = 0.0
        self.usage = Usage(prompt_tokens=len(prompt.tokens), image_tokens=prompt.image_tokens)

    def preload(self) -> None:
        """Decode the first picture that is not cached. Any thread may call this. Errors are left for `run` to raise."""
        with suppress(ImageError):
            if picture := next(filterfalse(self._model.cache.has_features, self.prompt.pictures), None):
                self._renderer.views(picture)

    def run(self, state: State) -> Steps[Floats]:
        """Return the logits after the prompt. Do not change them, because the cache may hold the same array."""
        self._state = state
        started, length = time.perf_counter(), len(self.prompt.tokens)
        stops = self._snapshot_lengths()
        keys = prefix_keys(self.prompt, [*stops, *self._turn_boundaries()])
        logits = self._restore(keys)
        cached = self._state.length
        for stop in stops:
            if stop in stops[-2:] and self._fits_one_step(stop):
                logits = yield from self._feed_rest(stop, keys)
            elif stop > self._state.length:
                logits = yield from self._feed_to(stop, wants_logits=stop == length)
                self._save_snapshot(keys[stop], logits)
        self._renderer.clear()
        self._last_view = (-1, None)
        seconds = time.perf_counter() - started - self._vision_seconds
        self.usage += Usage(cached_tokens=cached, vision_seconds=self._vision_seconds, prefill_seconds=seconds)
        assert logits is not None
        return logits

    def cache_answer(self, tokens: list[int]) -> None:
        """Save the state after these answer tokens, for the conversation's next turn."""
        longer = replace(self.prompt, tokens=np.concatenate([self.prompt.tokens, np.array(tokens, np.int64)]))
        if tokens and self._prefix and len(longer.tokens) == self._state.length:
            self._save_snapshot(prefix_keys(longer, [self._state.length])[self._state.length], None)

    def _snapshot_lengths(self) -> list[int]:
        """Where to cache snapshots of the state. They are chosen now, as convolution state cannot be cut back later."""
        processor, tokens = self._model.processor, self.prompt.tokens
        lengths = {len(tokens), *(picture.end for picture in self.prompt.pictures)}
        first_turn_end = int(np.argmax(tokens == processor.end_tokens[0]))
        # The second bound leaves out a first turn that is also the last, since the prompt ends just after it.
        if MIN_FIRST_TURN_TOKENS <= first_turn_end < len(tokens) - 2 * len(processor.opening_tokens) - 4:
            lengths.add(first_turn_end)
        return sorted(lengths)

    def _turn_boundaries(self) -> list[int]:
        """Where earlier turns of this conversation may have left snapshots: before and after each answer."""
        tokens, opening = self.prompt.tokens, self._model.processor.opening_tokens
        ends: list[int] = np.flatnonzero(tokens == self._model.processor.end_tokens[0]).tolist()
        if self._model.processor.template.closing.startswith(" "):  # Llama 2's template adds a space to an answer.
            ends += [end - 1 for end in ends if end]
        starts = (np.flatnonzero(tokens == opening[-1]) + 1).tolist() if opening else []
        return ends + [start for start in starts if tokens[:start][-len(opening) :].tolist() == opening]

    def _restore(self, keys: dict[int, bytes]) -> Floats | None:
        """Load the longest cached prefix into the state, and return its logits if it has any."""
        for length in sorted(keys, reverse=True):
            found = self._model.cache.prefix(keys[length])
            if found and (length < len(self.prompt.tokens) or found.logits is not None):
                for link in found.chain():
                    self._state.append(link.span)
                self._prefix = found
                return found.logits
        return None

    def _save_snapshot(self, key: bytes, logits: Floats | None) -> None:
        start = self._prefix.span.end.length if self._prefix else 0
        if not self._model.cache.has_room(self._prefix, self._state.span_bytes(start)):
            self._prefix = None
            return
        span = self._state.save(start)
        self._prefix = Prefix(key, self._prefix, span, None if logits is None else logits.copy())
        self._model.cache.put_prefix(self._prefix)

    def _fits_one_step(self, stop: int) -> bool:
        """Whether to feed a short question together with the picture that ends at `stop`, and so save a step."""
        start, length = self._state.length, len(self.prompt.tokens)
        is_short = start < stop < length <= min(stop + SHARED_STEP_TOKENS, start + self._longest_chunk(start))
        # Only a decoder that takes guesses can be rewound. It takes none in a large batch, whose questions share steps.
        return is_short and self._model.decoder.max_guesses > 0

    def _feed_rest(self, stop: int, keys: dict[int, bytes]) -> Steps[Floats]:
        """Feed the rest of the prompt in one step, and save snapshots at `stop` and at its end."""
        state, length = self._state, len(self.prompt.tokens)
        embeddings = yield from self.embed(state.length, length)
        output = yield StepInput(state, embeddings, [len(embeddings) - 1], unbatched=True, guesses=length - stop)
        logits: Floats = output.logits[0]
        end = state.rewind_point()
        state.rewind(output.rewind_points[0])
        self._save_snapshot(keys[stop], None)
        state.rewind(end)
        self._save_snapshot(keys[length], logits)
        return logits

    def _longest_chunk(self, start: int) -> int:
        return max(16, min(self._model.decoder.chunk_tokens, MAX_ATTENTION_CELLS // max(start, 1)))

    def _feed_to(self, stop: int, *, wants_logits: bool) -> Steps[Floats | None]:
        logits = None
        while (start := self._state.length) < stop:
            chunks = math.ceil((stop - start) / self._longest_chunk(start))
            count = math.ceil((stop - start) / chunks)  # Equal chunks avoid a tiny last one, which wastes a step.
            embeddings = yield from self.embed(start, start + count)
            is_last = wants_logits and start + count == stop
            unbatched = not is_last or count > SHARED_STEP_TOKENS
            output = yield StepInput(self._state, embeddings, [count - 1] if is_last else [], unbatched=unbatched)
            logits = output.logits[0] if is_last else None
        return logits

    def embed(self, start: int, stop: int) -> Steps[Floats]:
        """The embeddings of these prompt positions, with image features in place of the image tokens."""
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
        position, features = self._last_view  # A view that spans two chunks is asked for twice in a row.
        if position != picture.starts[index]:
            features = model.cache.features(picture, view)
        if features is None and self._disk_cache:
            features = self._disk_cache.get((picture.cache_key, view), view.tokens)
        if features is None:
            started = time.perf_counter()
            features = model.vision.encode(self._patches(picture, index))
            self._keep(picture, view, features)
            self._vision_seconds += time.perf_counter() - started
        self._last_view = (picture.starts[index], features)
        return features

    def feature_grid(self) -> Floats:
        """Encode the first view for teaching. Its image features are cached, for the questions that follow."""
        started, picture = time.perf_counter(), self.prompt.pictures[0]
        features, grid = self._model.vision.encode_for_teaching(self._patches(picture, 0))
        self._keep(picture, picture.views[0], features)
        self.usage = Usage(vision_seconds=time.perf_counter() - started)
        return grid

    def _patches(self, picture: Picture, index: int) -> Floats:
        return images.patches(self._renderer.views(picture)[index], self._model.processor.family.patch_config)

    def _keep(self, picture: Picture, view: View, features: Floats) -> None:
        self._model.cache.put_features(picture, view, features)
        if self._disk_cache:
            self._disk_cache.put((picture.cache_key, view), features)
