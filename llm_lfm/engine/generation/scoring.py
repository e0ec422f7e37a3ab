"""Compute logits, log-probabilities and embeddings without generating text."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lfm_tasks.result import PictureFeatures, Scores, TokenLogprob

from ..arrays import Floats
from ..graphs.decoder.base import State, StepInput, StepOutput
from ..sampling import log_softmax
from .loaded_model import LoadedModel
from .prefill import Prefill
from .reasoning_writer import empty_reasoning
from .scheduler import Steps

TREE_TOKENS = 128  # The most tokens in one step here, because each needs a whole row of logits.
CENTRE_SPREAD = 0.25  # The standard deviation of a patch's weight in `picture_features`, as a share of each side.
PICTURE_FEATURES_VERSION = 1  # Increase it when `picture_features` changes, so that cached vectors are not used.


@dataclass(slots=True)
class Tree:
    """A prefix tree of candidates that are scored in one step, so that shared prefixes are fed only once."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    nodes: dict[tuple[int, int], int] = field(default_factory=dict)
    paths: dict[int, list[int]] = field(default_factory=dict)  # Each candidate's nodes. Its last token needs none.

    def add(self, number: int, candidate: Sequence[int]) -> None:
        path = [-1]
        for token in candidate[:-1]:
            if (path[-1], token) not in self.nodes:
                self.nodes[path[-1], token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(path[-1])
            path.append(self.nodes[path[-1], token])
        self.paths[number] = path[1:]


def first_logits(model: LoadedModel, prefill: Prefill) -> Steps[Floats]:
    with closing(model.decoder.new_state(len(prefill.prompt.tokens))) as state:
        return (yield from prefill.run(state)).copy()


def score(model: LoadedModel, prefill: Prefill, candidates: Sequence[Sequence[int]]) -> Steps[Scores]:
    """The log-probability of each token sequence, teacher-forced. A thinking model answers without reasoning."""
    with closing(model.decoder.new_state(len(prefill.prompt.tokens) + TREE_TOKENS)) as state:
        first = (yield from prefill.run(state))[None, : model.processor.tokenizer.size]
        if markers := empty_reasoning(model.processor.tokenizer, prefill.prompt.tokens, first[0]):
            first = (yield from _logits_after_each(model, state, markers))[-1:]
        totals = first[0, [candidate[0] for candidate in candidates]].astype(np.float64) - _normalisers(first)[0]
        prompt_end = state.rewind_point()
        for tree in _trees(candidates):
            logits = yield from _logits_after_each(model, state, tree.tokens, tree.parents)
            normalisers = _normalisers(logits)
            for number, path in tree.paths.items():
                totals[number] += (logits[path, candidates[number][1:]] - normalisers[path]).sum(dtype=np.float64)
        for number, candidate in enumerate(candidates):
            if len(candidate) > TREE_TOKENS:  # It is too long for a tree, so it is fed in chunks.
                for start in range(0, len(candidate) - 1, TREE_TOKENS):
                    fed, following = candidate[:-1][start:][:TREE_TOKENS], candidate[start + 1 :][:TREE_TOKENS]
                    logits = yield from _logits_after_each(model, state, fed)
                    totals[number] += (logits[range(len(fed)), following] - _normalisers(logits)).sum(dtype=np.float64)
                state.rewind(prompt_end)
        return Scores(totals.tolist(), prefill.usage)


def token_logprobs(
    model: LoadedModel, state: State, first: Floats, tokens: Sequence[int], top_count: int
) -> Steps[tuple[TokenLogprob, ...]]:
    """Feed a finished answer again, because generation skips forced tokens' logits and may approximate the others."""
    tokenizer = model.processor.tokenizer
    logprobs: list[TokenLogprob] = []

    def logprob(token: int, row: Floats, top: tuple[TokenLogprob, ...] = ()) -> TokenLogprob:
        return TokenLogprob(tokenizer.display(token), float(row[token]), top)

    rows = first[None, : tokenizer.size]
    while len(logprobs) < len(tokens):
        for row in log_softmax(rows):
            best = sorted(np.argpartition(-row, top_count)[:top_count].tolist(), key=lambda token: -row[token])
            logprobs.append(logprob(tokens[len(logprobs)], row, tuple(logprob(token, row) for token in best)))
        if fed := tokens[len(logprobs) - 1 : -1][:TREE_TOKENS]:
            rows = yield from _logits_after_each(model, state, fed)
    return tuple(logprobs)


def _logits_after_each(
    model: LoadedModel, state: State, tokens: Sequence[int], parents: Sequence[int] | None = None
) -> Steps[Floats]:
    output: StepOutput = yield StepInput(
        state, model.decoder.embed(tokens), range(len(tokens)), parents, unbatched=True
    )
    return output.logits[:, : model.processor.tokenizer.size]


def mean_hidden_state(model: LoadedModel, prefill: Prefill) -> Steps[Floats]:
    length, total = len(prefill.prompt.tokens), np.zeros(model.processor.family.width, np.float64)
    with closing(model.decoder.new_state(length)) as state:
        for start in range(0, length, TREE_TOKENS):
            embeddings = yield from prefill.embed(start, min(length, start + TREE_TOKENS))
            output = yield StepInput(state, embeddings, range(len(embeddings)), unbatched=True, wants_hidden=True)
            total += output.hidden.sum(axis=0)
    return _unit(total)


def mean_image_features(model: LoadedModel, prefill: Prefill) -> Steps[Floats]:
    yield None  # This needs no decoder, but only a scheduled request may use the encoder and the cache.
    return _unit(prefill.features(prefill.prompt.pictures[0], 0).mean(axis=0, dtype=np.float64))


def picture_features(model: LoadedModel, prefill: Prefill) -> Steps[PictureFeatures]:
    """The mean of the patches' features. Those near the centre count most, because that is where the subject is."""
    yield None
    grid = prefill.feature_grid().astype(np.float64)
    offsets = ((np.arange(count) + 0.5) / count - 0.5 for count in grid.shape[:2])
    rows, columns = (np.exp(-0.5 * (offset / CENTRE_SPREAD) ** 2) for offset in offsets)
    grid /= np.maximum(np.linalg.norm(grid, axis=-1, keepdims=True), 1e-30)
    return PictureFeatures(_unit(np.einsum("r,c,rcw->w", rows, columns, grid)).tolist(), prefill.usage)


def _unit(vector: NDArray[np.float64]) -> Floats:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-30), np.float32)


def _trees(candidates: Sequence[Sequence[int]]) -> Iterator[Tree]:
    tree = Tree()
    for number in sorted(range(len(candidates)), key=lambda number: tuple(candidates[number])):
        if 1 < len(candidates[number]) <= TREE_TOKENS:
            if len(tree.tokens) + len(candidates[number]) > TREE_TOKENS:
                yield tree
                tree = Tree()
            tree.add(number, candidates[number])
    if tree.tokens:
        yield tree


def _normalisers(logits: Floats) -> Floats:
    """The log-sum-exp of each row. It is computed a row at a time, so that the row stays in the CPU's cache."""
    return np.array([(peak := row.max()) + np.log(np.exp(row - peak).sum()) for row in logits], np.float32)
