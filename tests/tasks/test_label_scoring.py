import itertools
import math
import random
import types

import PIL.Image
import PIL.ImageDraw
import pytest

from lfm_tasks import JsonTask, classify, run
from lfm_tasks.answer.choices import spell
from lfm_tasks.answer.label_scoring import Wording, label_probabilities
from support import ask, noise, picture, record

LABELS = ["sea bird", "dog", "red car", "snake", "cooked meal"]


def solid(colour):
    return PIL.Image.new("RGB", (512, 512), colour)


def test_a_slightly_different_score_never_gives_a_very_different_probability():
    def first_label(share):
        def score(request, candidates):
            return [math.log(share if text.startswith("A") else 1 - share) for text in candidates]

        request, wording = ask(picture(), "Sort."), Wording("Which?", ["A", "B"], lists_labels=True)
        return label_probabilities(score, request, [wording], request)[0][0]

    curve = [first_label(share / 100) for share in range(50, 100)]
    assert curve[20] < 0.55 and curve[45] == pytest.approx(0.95)
    assert max(abs(after - before) for before, after in itertools.pairwise(curve)) < 0.06


def watching(engine, requests):
    """The real engine, which also notes each request that it scores."""

    def score(request, candidates):
        requests.append(request)
        return engine.score(request, candidates)

    return types.SimpleNamespace(supports=engine.supports, generate=engine.generate, score=score)


@pytest.mark.parametrize(
    "labels, prompt, pictures",
    [(LABELS, "Sort this.", 1), (LABELS, "Which is it?", 1), (LABELS, "A puppy.", 0), (list("12345"), "Rate it.", 1)],
)
def test_the_order_of_the_labels_changes_no_probability(engine, labels, prompt, pictures):
    orders = [labels, labels[::-1], random.Random(0).sample(labels, len(labels))]
    first, *others = (classify(engine, *[noise()] * pictures, labels=order, prompt=prompt) for order in orders)
    assert len(set(first.probabilities.values())) == len(labels)
    assert all((other.value, other.probabilities) == (first.value, first.probabilities) for other in others)


@pytest.mark.parametrize(
    "style",
    [
        str.title,
        lambda text: text.upper() if len(text) == 3 else text,
        lambda text: text.upper().replace(" ", "_"),
        lambda text: text.replace(" ", "-"),
        lambda text: text.title().replace(" ", ""),
    ],
)
def test_capitals_and_word_breaks_change_no_probability(engine, style):
    plain = classify(engine, noise(), labels=LABELS)
    styled = classify(engine, noise(), labels=list(map(style, LABELS)))
    assert styled.value == style(plain.value)
    assert styled.probabilities == {style(text): chance for text, chance in plain.probabilities.items()}


@pytest.mark.parametrize("names", [["cat", "Cat"], ["a_b", "a b"], ["1-2", "-3"], [" ", "x"]])
def test_labels_that_differ_only_in_spelling_are_kept(names):
    assert spell(names) == names


def test_a_label_is_not_favoured_for_being_a_likelier_text(engine):
    """The tiny model all but ignores the picture, so only its liking for some words could set the labels apart."""
    requests, labels = [], [f"thing {letter}" for letter in "bcdefghjkl"]
    chances = classify(watching(engine, requests), noise(), labels=labels).probabilities.values()
    raw = engine.score(requests[0], [text.capitalize() for text in labels])
    assert math.log(max(chances) / min(chances)) < (max(raw) - min(raw)) / 2
    assert {tuple(request.images) for request in requests} == {tuple(requests[0].images), ()}


@pytest.mark.parametrize(
    "prompt, schema",
    [
        ("What colour is the car?", record(label={"enum": LABELS})),
        ("Look.", record(label={"enum": LABELS, "description": "What colour is the car?"})),
    ],
)
def test_no_question_of_ours_follows_the_users_own(engine, prompt, schema):
    requests = []
    run(JsonTask(prompt, schema), watching(engine, requests), noise(), strategy="fields")
    questions = {line for request in requests for line in request.messages[-1].text.splitlines() if "?" in line}
    assert questions == {"What colour is the car?"}


@pytest.mark.parametrize("colour", ["red", pytest.param("grey", marks=pytest.mark.slow)])
def test_real_weights_name_a_solid_colour(smolvlm, colour):
    for labels in ([colour, "blue"], ["red", "blue", "grey", "white", "black"]):
        assert classify(smolvlm, solid(colour), labels=labels).value == colour
    assert classify(smolvlm, solid(colour), labels=["blue", "green", "black"], multiple=True).value == []


@pytest.mark.slow
@pytest.mark.parametrize("label", ["blank", "other"])
def test_real_weights_can_choose_a_label_that_fits_a_blank_picture(smolvlm, label):
    assert classify(smolvlm, solid("grey"), labels=["dog", "document", label]).value == label


@pytest.mark.slow
def test_real_weights_follow_the_question_in_the_prompt(smolvlm):
    picture = solid("blue")
    PIL.ImageDraw.Draw(picture).ellipse((86, 86, 426, 426), fill="red")
    for part, colour in (("circle", "red"), ("background", "blue")):
        prompt = f"What colour is the {part}?"
        assert classify(smolvlm, picture, labels=["red", "green", "blue"], prompt=prompt).value == colour


@pytest.mark.slow
def test_real_weights_use_evidence_that_is_in_the_prompt(smolvlm):
    schema = record(expense={"enum": ["food", "fuel", "office supplies"]})
    for line, expense in (("Cheese sandwich 3.50", "food"), ("Gasoline 30.00", "fuel")):
        task = JsonTask(f"Answer about this line only: {line}", schema)
        assert run(task, smolvlm, solid("grey"), detail="low").value == {"expense": expense}
