"""Simulated jobs whose true error rate is known at every threshold."""

import numpy as np

from lfm_tasks.evaluation.error_bound import Verdict

LEVELS = np.arange(1, 10_001) / 10_000  # Rows store probabilities with four decimals.
EVEN = np.full(len(LEVELS), 1 / len(LEVELS))
MOSTLY_SURE = LEVELS**9 / (LEVELS**9).sum()
FIVE_VALUES = np.isin(LEVELS, [0.2, 0.4, 0.6, 0.8, 1]) / 5


class Curve:
    """`shares` says how often each of `LEVELS` is an answer's confidence, and `errors` how often it is then wrong."""

    def __init__(self, shares, errors):
        self.errors, self._below = errors + 0 * LEVELS, shares.cumsum()
        self._accepted = shares[::-1].cumsum()[::-1]
        self._wrong = (shares * self.errors)[::-1].cumsum()[::-1]

    def draw(self, size, chance):
        drawn = np.searchsorted(self._below, chance.random(size) * self._below[-1])
        return list(map(Verdict, LEVELS[drawn].tolist(), (chance.random(size) >= self.errors[drawn]).tolist()))

    def accepted(self, threshold):
        return self._accepted[np.searchsorted(LEVELS, threshold)]

    def error_rate(self, threshold):
        return self._wrong[np.searchsorted(LEVELS, threshold)] / self.accepted(threshold)

    def best_share(self, max_error):
        """The share that the lowest threshold within the limit accepts."""
        return self._accepted[self._wrong <= max_error * self._accepted].max(initial=0)


CURVES = {
    "calibrated": Curve(MOSTLY_SURE, 1 - LEVELS),
    "overconfident": Curve(MOSTLY_SURE, np.minimum(1, 0.045 + 2 * (1 - LEVELS))),
    "wrong when unsure": Curve(EVEN, 0.005 + 0.5 * (1 - LEVELS) ** 6),
    "wrong when surest": Curve(EVEN, np.where(LEVELS > 0.95, 0.6, 0.022)),
    "in waves": Curve(EVEN, 0.0501 + 0.045 * np.sin(40 * (1 - LEVELS))),
    "1% everywhere": Curve(EVEN, 0.01),
    "just over 5% everywhere": Curve(EVEN, 0.0501),
    "tied": Curve(FIVE_VALUES, 0.0501 + 0.02 * (1 - LEVELS)),
}


def naive_threshold(sample, max_error):
    """The lowest threshold at which the sample's own error rate is within the limit."""
    ranked, found, wrong = sorted(sample, reverse=True), None, 0
    for count, (confidence, is_right) in enumerate(ranked, 1):
        wrong += not is_right
        found = confidence if wrong <= max_error * count else found
    return found
