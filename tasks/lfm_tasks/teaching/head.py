"""A small classifier on picture features, blended with the probabilities of the labels' names.

Each label gets two scores. Its likeness comes from kernel ridge regression on the examples: it is large for a picture
like the label's examples, and about 0 for a picture of something else. Its name score is the model's own opinion.
The probabilities are the softmax of a weighted sum of the two, and cross-validation on the examples sets the weights.
The constants were chosen on the tuning photos that docs/teaching.md describes.
"""

import math

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Targets = NDArray[np.int64]

KERNEL_WIDTH = 0.75  # As a share of the mean squared distance between examples of different labels.
# If only one label has examples, that distance is guessed: as a multiple of theirs, or as a constant for just one.
BETWEEN_TO_WITHIN, USUAL_DISTANCE = 1.25, 1.0
# Likeness is counted from the kernel's value at that distance. Otherwise the label with most examples would win ties.
BACKGROUND = math.exp(-1 / KERNEL_WIDTH)
RIDGE = 0.1
# A label without examples gets this share of the likeness that a left-out example typically has to its own label.
UNTAUGHT_SHARE = 0.45
USUAL_LIKENESS = 0.25  # It stands in for that likeness if no label has two examples.
# The model favours certain names on certain kinds of picture. This share of what like examples scored is taken out.
NAME_CORRECTION = 0.8
SMALLEST_NAME_SCALE = 0.5  # Names that hardly differ, in log-probability, must not be magnified into an opinion.

# Before any example, each weight is log-normal, with this median and this deviation of its logarithm.
# So a few examples move the weights only a little, and no set of them can turn the names off altogether.
MEDIAN_WEIGHTS = np.array([9.0, 1.5])  # Of the likeness, and of the name score.
WEIGHT_SPREADS = np.array([0.3, 0.7])
STEPS = np.linspace(-4, 4, 13)  # The weights that are tried, in deviations from the median.


class Head:
    """`features` is [examples, width], `names` is [examples, labels], and `targets` has each example's label."""

    def __init__(self, features: Numbers, names: Numbers, targets: Targets) -> None:
        self._features = features
        if not len(features):
            return
        chosen = (targets[:, None] == np.arange(names.shape[1])).astype(np.float64)
        self._is_taught = chosen.any(axis=0)
        # If the examples cover few labels, a name that scores well on them may be right rather than favoured.
        self._correction = NAME_CORRECTION * self._is_taught.mean()
        distances = _squared_distances(features, features)
        self._width = KERNEL_WIDTH * max(_distance_between_labels(distances, targets), 1e-12)
        self._name_scale = max(_centred_logs(names).std(), SMALLEST_NAME_SCALE)
        scores = _centred_logs(names) / self._name_scale
        inverse = np.linalg.inv(np.exp(-distances / self._width) + RIDGE * np.eye(len(features)))
        self._likeness_terms, self._name_terms = inverse @ chosen, inverse @ scores

        # For ridge regression, what the other examples predict for each one has a closed form, and needs no new fit.
        errors, name_errors = (
            terms / inverse.diagonal()[:, None] for terms in (self._likeness_terms, self._name_terms)
        )
        background = BACKGROUND * (self._likeness_terms.sum(axis=0) - inverse.sum(axis=1)[:, None] * errors)
        likeness = chosen - errors - background
        corrected = scores - self._correction * (scores - name_errors)
        is_alone = chosen.sum(axis=0)[targets] == 1
        own = likeness[np.arange(len(targets)), targets][~is_alone]
        self._untaught_likeness = UNTAUGHT_SHARE * (np.median(own) if len(own) else USUAL_LIKENESS)
        likeness[:, ~self._is_taught] = self._untaught_likeness
        # A label's only example has nothing to be recognised by, so it tests the names alone.
        likeness[is_alone], corrected[is_alone] = 0, scores[is_alone]
        self._weights = _best_weights(np.stack([likeness, corrected], axis=-1), targets)

    def predict(self, features: Numbers, names: Numbers) -> Numbers:
        """Return [pictures, labels] probabilities. With no example, they are those of the names."""
        if not len(self._features):
            return names
        kernel = np.exp(-_squared_distances(features, self._features) / self._width)
        likeness = np.where(self._is_taught, (kernel - BACKGROUND) @ self._likeness_terms, self._untaught_likeness)
        if (
            len(self._features) == 1
        ):  # One example cannot show how much its label varies, so it never counts against it.
            likeness = np.maximum(likeness, self._untaught_likeness)
        scores = _centred_logs(names) / self._name_scale - self._correction * kernel @ self._name_terms
        return np.exp(_log_softmax(np.stack([likeness, scores], axis=-1) @ self._weights))


def _distance_between_labels(distances: Numbers, targets: Targets) -> float:
    if (differ := targets[:, None] != targets).any():
        return float(distances[differ].mean())
    pairs = len(targets) * (len(targets) - 1)
    return BETWEEN_TO_WITHIN * float(distances.sum()) / pairs if pairs else USUAL_DISTANCE


def _best_weights(scores: Numbers, targets: Targets) -> Numbers:
    """Average the pairs of weights, each by how probable it is beforehand and how well it predicts the labels."""
    steps = np.array([(first, second) for first in STEPS for second in STEPS])
    pairs = MEDIAN_WEIGHTS * np.exp(steps * WEIGHT_SPREADS)
    fits = [_log_softmax(scores @ pair)[np.arange(len(targets)), targets].sum() for pair in pairs]
    return np.asarray(np.exp(_log_softmax(np.array(fits) - (steps**2).sum(axis=1) / 2)) @ pairs)


def _squared_distances(left: Numbers, right: Numbers) -> Numbers:
    lengths = np.einsum("ij,ij->i", left, left)[:, None] + np.einsum("ij,ij->i", right, right)
    return np.asarray(np.maximum(lengths - 2 * left @ right.T, 0))


def _centred_logs(probabilities: Numbers) -> Numbers:
    logs = np.log(np.maximum(probabilities, 1e-300))
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))


def _log_softmax(logits: Numbers) -> Numbers:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
