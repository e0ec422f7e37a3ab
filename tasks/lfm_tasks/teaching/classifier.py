"""Answer a request from the picture's features and the scores of the labels' names."""

import json
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..answer import answer
from ..background import ProcessLock, forks_postponed, map_in_threads
from ..engine import Engine, capabilities
from ..errors import RequestError
from ..prepared_task import PreparedTask
from ..request import Request
from ..result import Result
from .example import Example
from .head import Head, Numbers
from .results_file import FIELD

MAX_KEPT_CLASSIFIERS = 4
# Up to this many examples, each is left out alone. Beyond it, fitting is too slow to repeat for every one.
MAX_FOLDS = 200
FOLDS_OF_MANY = 10

_fitted: OrderedDict[object, "Classifier"] = OrderedDict()
_fitted_lock = ProcessLock()


@dataclass(frozen=True, slots=True)
class Reading:
    """What the model makes of a request's pictures, before any example is considered."""

    digests: frozenset[str]
    features: Numbers
    result: Result  # The answer by the labels' names alone.

    def name_probabilities(self, labels: Sequence[str]) -> list[float]:
        return [self.result.distributions[FIELD][label] for label in labels]


class Classifier:
    """It holds no engine, so any engine with the same fingerprint can use it."""

    def __init__(self, labels: Sequence[str], examples: Sequence[Example], readings: Sequence[Reading]) -> None:
        self._labels = labels
        self._places: dict[str | bytes, int] = {}  # By a picture's digest, and also by its features.
        kept: list[tuple[Example, Reading]] = []
        for example, reading in zip(examples, readings, strict=True):
            # Files that differ only in their metadata have the same features, and are one picture.
            if (place := self._places.setdefault(reading.features.tobytes(), len(kept))) == len(kept):
                kept.append((example, reading))
            elif (first := kept[place][0]).label != example.label:
                raise first.conflict_with(example)
            self._places |= dict.fromkeys(reading.digests, place)
        self._features = np.array([reading.features for _, reading in kept])
        self._names = np.array([reading.name_probabilities(labels) for _, reading in kept])
        self._targets = np.array([labels.index(example.label) for example, _ in kept])
        self._folds = np.arange(len(kept)) % (MAX_FOLDS if len(kept) <= MAX_FOLDS else FOLDS_OF_MANY)
        self._heads: dict[frozenset[int], Head] = {}
        self._lock = ProcessLock()

    def answer(self, prepared: PreparedTask[Any], request: Request) -> Result:
        reading = _read(prepared.engine if prepared.is_private else _caching(prepared.engine), request)
        # An example is answered by a head that has never seen it, or else it would always be right and sure.
        keys = (*reading.digests, reading.features.tobytes())
        head = self._head_without(frozenset(int(self._folds[self._places[k]]) for k in keys if k in self._places))
        with forks_postponed():
            [probabilities] = head.predict(reading.features[None], np.array([reading.name_probabilities(self._labels)]))
        distribution = dict(zip(self._labels, probabilities.tolist(), strict=True))
        best = self._labels[int(probabilities.argmax())]
        return replace(
            reading.result,
            text=json.dumps({FIELD: best}, ensure_ascii=False),
            probabilities={FIELD: distribution[best]},
            distributions={FIELD: distribution},
            model=capabilities(prepared.engine).name,
        )

    def _head_without(self, folds: frozenset[int]) -> Head:
        with self._lock:
            if (head := self._heads.get(folds)) is None:
                used = ~np.isin(self._folds, list(folds))
                with forks_postponed():
                    head = Head(self._features[used], self._names[used], self._targets[used])
                is_needed_again = len(folds) <= (1 if len(self._folds) > MAX_FOLDS else 0)
                if is_needed_again:
                    self._heads[folds] = head
            return head


def fitted_classifier(
    prepared: PreparedTask[Any], labels: Sequence[str], examples: Sequence[Example], digest: str
) -> Classifier:
    """Encode the examples, unless this process has just done so. `digest` identifies them."""
    can, request = capabilities(prepared.engine), prepared.request()
    if not (can.picture_features and can.score and can.sees_pictures):
        raise RequestError(
            f"{can.name} gives no picture features, so it cannot learn from examples. "
            "Use a local vision model, or give labels alone."
        )
    if request.sampling.temperature or request.strategy not in ("fields", "auto") or request.wants_logprobs:
        raise RequestError("examples need scored labels. Drop them, or the temperature and strategy options.")
    key = (can.fingerprint or object(), can.detail, digest, repr(request))
    with _fitted_lock:
        if key not in _fitted:
            _fitted[key] = Classifier(labels, examples, _read_examples(prepared, examples))
        _fitted.move_to_end(key)
        if len(_fitted) > MAX_KEPT_CLASSIFIERS:
            _fitted.popitem(last=False)
        return _fitted[key]


def _read_examples(prepared: PreparedTask[Any], examples: Sequence[Example]) -> list[Reading]:
    from tqdm import tqdm

    engine = _caching(prepared.engine)
    # A second thread decodes the next picture while the model is busy.
    readings = map_in_threads(lambda example: _read(engine, prepared.request([example.open()])), examples, 2)
    # The bar shows only on a terminal, and only if the examples are not all in the cache.
    return list(tqdm(readings, "Examples", len(examples), leave=False, unit="picture", disable=None, delay=3))


def _read(engine: Engine, request: Request) -> Reading:
    """Read the latest pictures. Several at once, such as the pages of a document, have the mean of their features."""
    picture_features = capabilities(engine).picture_features
    assert picture_features
    # The features come first. The engine keeps what it encodes for them, and then scores the names on that.
    images = next(turn.images for turn in reversed(request.messages) if turn.images)
    features = [picture_features(image) for image in images]
    result = answer(engine, request)
    if FIELD not in result.distributions:
        raise RequestError("examples need scored labels, and these could not be scored. Drop max_tokens, if it is set.")
    return Reading(
        frozenset(image.digest for image in images),
        np.mean([found.vector for found in features], axis=0),
        replace(result, usage=sum((found.usage for found in features), result.usage)),
    )


def _caching(engine: Engine) -> Engine:
    with_cache = capabilities(engine).with_teaching_cache
    return with_cache() if with_cache else engine
