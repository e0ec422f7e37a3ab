"""A small classifier on picture features, blended with the probabilities of the labels' names."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]


class Head:
    def __init__(self, features: Numbers, names: Numbers, targets: NDArray[np.int64]) -> None:
        self._mean = features.mean(axis=0) if len(features) > 1 else 0
        self._examples = self._unit(features)
        kernel = self._examples @ self._examples.T + 0.1 * np.eye(len(features))
        self._weights = np.linalg.solve(kernel, np.eye(names.shape[1])[targets])

    def predict(self, features: Numbers, names: Numbers) -> Numbers:
        odds = np.exp(8 * self._unit(features) @ self._examples.T @ self._weights) * (names + 1e-4) ** 0.2
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _unit(self, features: Numbers) -> Numbers:
        centred = features - self._mean
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30))
