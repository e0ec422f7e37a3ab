"""The promise of `--max-error`: at most one sample in ten gives a threshold whose true error rate is over the limit."""

import itertools
import math

import numpy as np
import pytest

from lfm_tasks.evaluation.error_bound import RISK, Verdict, certify, labels_needed
from support.error_curves import CURVES, naive_threshold

LIMIT, SAMPLES = 0.05, 600
ALLOWED = RISK + 2.33 * math.sqrt(RISK * (1 - RISK) / SAMPLES)  # The simulation's own noise, at 99%.


def ranked(text):
    """A sample from surest to least sure, where x is a wrong answer."""
    return [Verdict(round(1 - place / 10_000, 4), mark != "x") for place, mark in enumerate(text)]


def certified(sample, max_error=LIMIT):
    cut = certify(sample, max_error)
    return cut and cut.confidence


def broken_share(curve, size, choose, samples=SAMPLES):
    chance = np.random.default_rng(size)
    thresholds = [choose(curve.draw(size, chance)) for _ in range(samples)]
    return sum(threshold is not None and curve.error_rate(threshold) > LIMIT for threshold in thresholds) / samples


@pytest.mark.parametrize("size", [50, 120])
@pytest.mark.parametrize("name", [name for name in CURVES if name != "1% everywhere"])
def test_the_promise_holds(name, size):
    assert broken_share(CURVES[name], size, certified) <= ALLOWED


def test_in_the_worst_case_nearly_all_the_allowed_risk_is_used():
    assert broken_share(CURVES["just over 5% everywhere"], 150, certified) > 0.07


@pytest.mark.parametrize(("size", "rate"), [(9, 0.3), (12, 0.4), (13, 0.5)])
def test_the_chance_of_passing_by_luck_is_within_the_risk_over_every_possible_sample(size, rate):
    samples = itertools.product(".x", repeat=size)
    passing = [marks.count("x") for marks in samples if certify(ranked(marks), rate)]
    assert 0.07 < sum(rate**wrong * (1 - rate) ** (size - wrong) for wrong in passing) <= RISK


@pytest.mark.parametrize("name", ["calibrated", "overconfident", "in waves"])
def test_a_naive_threshold_breaks_the_promise(name):
    assert broken_share(CURVES[name], 200, lambda sample: naive_threshold(sample, LIMIT), 100) > 3 * RISK


def test_exact_tests_break_it_too_if_nothing_allows_for_choosing_among_them():
    # With this many wrong answers, a threshold that was chosen beforehand needs this many in all.
    needed = [45, 77, 105, 132, 158, 184]

    def uncorrected(sample):
        wrong = np.cumsum([not verdict.is_right for verdict in sorted(sample, reverse=True)])
        return 0.5 if any(wrong[count - 1] <= allowed for allowed, count in enumerate(needed)) else None

    assert broken_share(CURVES["just over 5% everywhere"], 200, uncorrected) > 1.5 * RISK


def test_labels_that_were_checked_least_sure_first_break_the_promise():
    curve = CURVES["wrong when surest"]
    assert broken_share(curve, 1000, lambda rows: certified(sorted(rows)[:200]), 100) > 3 * RISK


@pytest.mark.parametrize(("rate", "fewest"), [(0.1, 22), (0.05, 45), (0.02, 114), (0.01, 230)])
def test_the_fewest_right_answers_that_any_test_needs_are_enough(rate, fewest):
    assert certify(ranked("." * fewest), rate).accepted == fewest
    assert certify(ranked("." * (fewest - 1)), rate) is None
    assert labels_needed(ranked("." * 10), rate) == fewest - 10


def test_one_sure_mistake_does_not_end_the_search():
    cut = certify(ranked("x" + "." * 249 + "x." * 25), LIMIT)
    assert cut.accepted > 250 and cut.wrong > 1


def test_most_samples_of_a_good_job_give_a_threshold():
    curve, chance = CURVES["wrong when unsure"], np.random.default_rng(0)
    thresholds = [certified(curve.draw(200, chance)) for _ in range(100)]
    assert np.mean([curve.accepted(threshold) if threshold else 0 for threshold in thresholds]) > 0.6


def test_answers_that_tie_are_accepted_together_or_not_at_all():
    tied = [Verdict(0.9, True)] * 50 + [Verdict(0.9, False)] * 10
    assert certify(tied, LIMIT) is None
    assert certified([Verdict(0.9001, True)] * 60 + tied) == 0.9001


def test_answers_without_a_confidence_are_never_accepted():
    assert certify(ranked("." * 44) + [Verdict(None, True)] * 100, LIMIT) is None
    assert certify(ranked("." * 45) + [Verdict(None, False)] * 100, LIMIT).accepted == 45


@pytest.mark.parametrize("marks", ["." * 20 + "x." * 10, "." * 20 + "x" + "." * 39, "." * 30 + "x" * 30])
def test_that_many_more_labels_of_the_same_kind_are_enough(marks):
    sample = ranked(marks)
    assert certify(sample, LIMIT) is None
    times = 1 + math.ceil(labels_needed(sample, LIMIT) / len(sample))
    assert certify(sample * times, LIMIT) and not certify(sample * (times - 1), LIMIT)


def test_more_labels_are_not_asked_for_if_the_job_is_too_often_wrong():
    assert labels_needed(ranked("....x" * 20), LIMIT) is None
    assert labels_needed(ranked("x.xx.x.x"), LIMIT) is None
    assert labels_needed(ranked("x...."), LIMIT) > 70  # One mistake may be bad luck.
