"""The head on seeded clusters, where the truth is known and the names are as good as each test makes them."""

import numpy as np
import pytest

from lfm_tasks.teaching.head import Head

LABELS = 6
TEST = np.arange(1200) % LABELS


class World:
    """Photos scatter around their label's centre. A photo's name score is `signal` higher for its own label."""

    def __init__(self, scatter, signal):
        self._random, self._scatter, self._signal = np.random.default_rng(0), scatter, signal
        self._centres = self._random.normal(size=(LABELS, 64))

    def photos(self, targets):
        features = self._centres[targets] + self._scatter * self._random.normal(size=(len(targets), 64))
        odds = np.exp(self._signal * np.eye(LABELS)[targets] + self._random.normal(size=(len(targets), LABELS)))
        return features / np.linalg.norm(features, axis=1, keepdims=True), odds / odds.sum(axis=1, keepdims=True)

    def taught(self, counts):
        targets = np.repeat(np.arange(LABELS), counts)
        return Head(*self.photos(targets), targets).predict(*self.photos(TEST))

    def names_alone(self):
        return self.photos(TEST)[1]


def right(probabilities, label=None):
    return (probabilities.argmax(axis=1) == TEST)[slice(None) if label is None else label == TEST].mean()


def test_each_further_example_helps():
    world = World(scatter=2, signal=1)
    shares = [right(world.names_alone()), *(right(world.taught(count)) for count in (1, 3, 10))]
    assert (np.diff(shares) > 0.05).all()


def test_cross_validation_trusts_whichever_score_is_good():
    good_names, good_features = World(scatter=100, signal=4), World(scatter=1, signal=0)
    assert right(good_names.taught(5)) > right(good_names.names_alone()) - 0.03
    assert right(good_features.taught(5)) > 0.98


@pytest.mark.parametrize("counts", [[5, 5, 5, 5, 5, 0], [10, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]])
def test_a_label_without_examples_still_wins(counts):
    world = World(scatter=1.5, signal=3)
    taught = world.taught(counts)
    assert right(taught, 5) > 0.75
    assert right(taught) > right(world.names_alone()) - 0.02


def test_a_label_with_many_examples_does_not_swallow_the_others():
    taught = World(scatter=2, signal=1).taught([60, 2, 2, 2, 2, 2])
    assert (taught.argmax(axis=1) == 0).mean() < 2 / LABELS


def test_examples_that_are_all_mistakes_do_not_turn_the_names_off():
    world = World(scatter=2, signal=2.5)
    features, names = world.photos(TEST)
    wrong = np.flatnonzero(names.argmax(axis=1) != TEST)[:12]
    taught = Head(features[wrong], names[wrong], TEST[wrong]).predict(*world.photos(TEST))
    assert right(taught) > right(names)


@pytest.mark.parametrize(("scatter", "signal"), [(2, 0), (3, 1), (5, 2)])
def test_probabilities_say_how_often_the_answer_is_right(scatter, signal):
    taught = World(scatter, signal).taught(10)
    sure, is_right = taught.max(axis=1), taught.argmax(axis=1) == TEST
    assert sure.mean() == pytest.approx(is_right.mean(), abs=0.1)
    assert is_right[sure > np.median(sure)].mean() > is_right[sure <= np.median(sure)].mean() + 0.1


def test_the_scale_of_the_name_scores_makes_no_difference():
    world, targets = World(scatter=2, signal=1), TEST[:18]
    (features, names), (photos, photo_names) = world.photos(targets), world.photos(TEST)
    usual = Head(features, names, targets).predict(photos, photo_names)
    assert Head(features, names**7, targets).predict(photos, photo_names**7) == pytest.approx(usual)


def test_with_its_only_example_left_out_a_picture_has_the_names_alone():
    features, names = World(scatter=2, signal=1).photos(TEST[:1])
    assert Head(features[:0], names[:0], TEST[:0]).predict(features, names) is names
