"""Find a threshold whose accepted answers are wrong at most so often, from a random sample of judged answers.

Every threshold gets an exact binomial test, and the lowest one that passes is chosen. To allow for that choice, all
tests are made stricter, until the chance that any of them passes by luck is at most `RISK`. The tests share most of
their answers, so this costs far less than dividing `RISK` among them.

That chance is computed for answers that are each wrong at exactly the rate `max_error`, which is the worst case. To see
why, order the right and the wrong answers separately by confidence, and let each kind arrive at its rate in that case.
At any threshold that is truly too low, the real sample then has the same right answers and at least as many wrong
ones. So nothing is assumed about how mistakes depend on confidence, or about ties.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RISK = 0.1  # The chance that a threshold breaks its promise. So the promise holds at 90% confidence.
MAX_MORE_LABELS = 5000  # Nobody would check more, so a larger estimate is not given.


class Verdict(NamedTuple):
    """`confidence` is None for an answer that no threshold accepts."""

    confidence: float | None
    is_right: bool


@dataclass(frozen=True, slots=True)
class Cut:
    """The answers of a sample whose confidence is at least `confidence`."""

    confidence: float
    right: int
    wrong: int

    @property
    def accepted(self) -> int:
        return self.right + self.wrong


class _Test(NamedTuple):
    """A threshold passes if it accepts at most `wrong` wrong answers, and at least `right` right ones."""

    wrong: int
    right: int


def certify(sample: Sequence[Verdict], max_error: float) -> Cut | None:
    """Return the lowest threshold that passes, or None if none does."""
    cuts = list(_cuts(sample))
    tests = _tests(cuts[-1].accepted, max_error) if cuts else ()
    return next((cut for cut in reversed(cuts) if _passes(tests, cut.right, cut.wrong)), None)


def fewest_labels(max_error: float) -> int:
    """The size of the smallest sample that can pass. All its answers must be right."""
    return math.ceil(math.log(RISK) / math.log1p(-max_error))


def labels_needed(sample: Sequence[Verdict], max_error: float) -> int | None:
    """Estimate how many more labels would give a threshold, if they go well. None if more are unlikely to help."""
    cuts, fewest = list(_cuts(sample)), fewest_labels(max_error)
    if not cuts:
        return None if len(sample) >= fewest else fewest
    whole = cuts[-1]
    # The surest few are often all right by luck, and would promise too much.
    large = [cut for cut in cuts if cut.accepted >= min(whole.accepted / 4, fewest)]
    hopeful = [cut for cut in large if cut.wrong < max_error * cut.accepted]
    may_be_bad_luck = whole.accepted < fewest and whole.wrong <= 1 + max_error * whole.accepted

    def would_pass(more: int) -> bool:
        def scaled(count: int) -> float:
            return count * (len(sample) + more) / len(sample)

        tests = _tests(size := int(scaled(whole.accepted)), max_error)
        if may_be_bad_luck and not hopeful:
            return _passes(tests, size - whole.wrong, whole.wrong)
        return any(_passes(tests, int(scaled(cut.right)), round(scaled(cut.wrong))) for cut in hopeful)

    counts = range(1, MAX_MORE_LABELS + 1)
    return counts[bisect_left(counts, True, key=would_pass)] if would_pass(counts[-1]) else None


def _cuts(sample: Sequence[Verdict]) -> Iterator[Cut]:
    """Yield a cut for each confidence, from the highest down. A threshold cannot part answers that tie."""
    usable = sorted(((confidence, is_right) for confidence, is_right in sample if confidence is not None), reverse=True)
    right = wrong = 0
    for confidence, tied in groupby(usable, key=lambda verdict: verdict[0]):
        for _, is_right in tied:
            right, wrong = right + is_right, wrong + (not is_right)
        yield Cut(confidence, right, wrong)


def _passes(tests: Sequence[_Test], right: int, wrong: int) -> bool:
    first = bisect_left(tests, wrong, key=lambda test: test.wrong)  # Later tests ask for more right answers.
    return first < len(tests) and right >= tests[first].right


@lru_cache(maxsize=64)
def _tests(size: int, rate: float) -> tuple[_Test, ...]:
    """Return the most lenient tests with one significance level, whose joint chance of passing is at most `RISK`."""
    log_factorials = np.concatenate([[0], np.log(np.arange(1, size + 1)).cumsum()])

    def binomial(wrong: NDArray[np.int_] | int, count: NDArray[np.int_] | int) -> NDArray[np.float64]:
        ways = log_factorials[count] - log_factorials[wrong] - log_factorials[count - wrong]
        return np.asarray(np.exp(ways + wrong * math.log(rate) + (count - wrong) * math.log1p(-rate)))

    # For each number of wrong answers, the p-values beside 0, 1, 2... right ones. They are negated, so that they rise.
    p_values, wrong = {}, 0
    while wrong < size * rate:
        p_values[wrong] = rate * np.concatenate([[0], binomial(wrong, np.arange(wrong, size)).cumsum()]) - 1
        wrong += 1 + wrong // 20  # In a large sample, neighbouring tests are nearly the same.

    def tests_at(level: float) -> tuple[_Test, ...]:
        found = (_Test(wrong, int(np.searchsorted(values, -level))) for wrong, values in p_values.items())
        return tuple(test for test in found if test.wrong + test.right <= size)

    def chance(tests: Sequence[_Test]) -> float:
        # `waiting[k]` is the chance that the answers so far hold k wrong ones, and that no test has passed.
        waiting, count, passed = np.ones(1), 0, 0.0
        for wrong, right in tests:
            step, count = wrong + right - count, wrong + right
            limit = tests[-1].wrong + 1
            waiting = np.convolve(waiting, binomial(np.arange(min(step + 1, limit)), step))[:limit]
            passed += waiting[: wrong + 1].sum()
            waiting[: wrong + 1] = 0
        return passed

    levels = np.linspace(0, RISK, 2001)[1:].tolist()
    tests = tests_at(levels[bisect_right(levels, RISK, key=lambda level: chance(tests_at(level))) - 1])
    # Counts are whole numbers, so some risk is left over. It goes to the test that needs the fewest answers.
    while tests and chance(easier := (_Test(0, tests[0].right - 1), *tests[1:])) <= RISK:
        tests = easier
    return tests
