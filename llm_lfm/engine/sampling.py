"""Pick one token from logits."""

import math
from collections.abc import Sequence

import numpy as np

from lfm_tasks import Sampling

from .arrays import Floats, Integers

NEGLIGIBLE_LOG_RATIO = 25  # A token whose log-probability is this far below the best is ignored.
MIN_TEMPERATURE = 1e-4  # Below this, sampling is greedy.
MILD_PENALTY = 1.2  # A stronger repetition penalty could favour a token outside the top logits.


class Sampler:
    def __init__(self, sampling: Sampling, prompt_tokens: Integers | Sequence[int]) -> None:
        self._sampling = sampling
        self._penalty = sampling.repetition_penalty or 1.0
        self._in_prompt = np.unique(np.asarray(prompt_tokens if self._penalty != 1 else [], np.int64))
        self._presence, self._frequency = sampling.presence_penalty or 0.0, sampling.frequency_penalty or 0.0
        is_mild = 1 <= self._penalty <= MILD_PENALTY and not (self._presence or self._frequency)
        self.top_logits_only = _ignores_unlikely_tokens(sampling) and is_mild
        is_greedy = (sampling.temperature or 0) < MIN_TEMPERATURE
        self._random = None if is_greedy else np.random.default_rng(sampling.seed)

    def penalised(self, logits: Floats, answer: Sequence[int]) -> Floats:
        """Make the tokens of the prompt and the answer less likely. With no penalty, this returns `logits` itself."""
        if self._penalty == 1 and not (self._presence or self._frequency):
            return logits
        seen = np.concatenate([self._in_prompt, answer]) if answer else self._in_prompt
        scores, before = logits.copy(), logits[seen]
        scores[seen] = np.where(before > 0, before / self._penalty, before * self._penalty)
        if answer and (self._presence or self._frequency):
            tokens, counts = np.unique(answer, return_counts=True)
            scores[tokens] -= self._presence + self._frequency * counts
        return scores

    def pick(self, scores: Floats) -> int:
        """Return an index into `scores`, where minus infinity rules a token out."""
        best = int(scores.argmax())
        if self._random is None or scores[best] == -np.inf:
            return best
        sampling = self._sampling
        temperature = sampling.temperature or 0
        top_p = 1 if sampling.top_p is None else sampling.top_p
        # top_p is a share of the total probability, so min_p can filter this early only when top_p is off.
        max_log_ratio = -math.log(sampling.min_p) if sampling.min_p and top_p == 1 else NEGLIGIBLE_LOG_RATIO
        tokens = np.flatnonzero(scores >= scores[best] - max_log_ratio * temperature)
        if len(tokens) == 1:
            self._random.random()  # Always draw once, so that this shortcut does not change what a seed gives.
            return best
        if sampling.top_k and sampling.top_k < len(tokens):
            tokens = tokens[np.argpartition(-scores[tokens], sampling.top_k - 1)[: sampling.top_k]]
        weights = np.exp((scores[tokens] - scores[best]).astype(np.float64) / temperature)
        if top_p < 1:
            order = np.argsort(-weights, kind="stable")
            order = order[: np.searchsorted(np.cumsum(weights[order]), top_p * weights.sum()) + 1]
            order = order[weights[order] >= (sampling.min_p or 0)]
            tokens, weights = tokens[order], weights[order]
        cumulative = np.cumsum(weights)
        return int(tokens[np.searchsorted(cumulative, self._random.random() * cumulative[-1])])


def _ignores_unlikely_tokens(sampling: Sampling) -> bool:
    temperature = sampling.temperature or 0
    return temperature <= 0.3 or 0 < (sampling.top_k or 0) <= 50 or (temperature <= 1 and (sampling.min_p or 0) >= 0.1)


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)), np.float32)
