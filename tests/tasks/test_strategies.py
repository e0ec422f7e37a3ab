import dataclasses
import decimal
import json
import random
from typing import Literal

import jsonschema
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pydantic
import pytest

from lfm_tasks import (
    Choice,
    ImageError,
    JsonTask,
    ParseError,
    RequestError,
    TextTask,
    Truncated,
    UnsupportedGrammar,
    classify,
    run,
    run_many,
)
from llm_lfm import OnnxEngine
from llm_lfm.engine import drawings
from support import noise, record
from support.schemas import random_schema

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")


@pytest.fixture
def asked(monkeypatch):
    """Record each call of the real engine, as the method's name and the text of the last turn."""
    calls = []
    for name, method in (("generate", OnnxEngine.generate), ("score", OnnxEngine.score)):

        def noting(self, request, *rest, name=name, method=method):
            calls.append((name, request.messages[-1].text))
            return method(self, request, *rest)

        monkeypatch.setattr(OnnxEngine, name, noting)
    return calls


class Owner(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0, le=120)


class Pet(pydantic.BaseModel):
    species: Literal["cat", "dog", "guinea_pig"] = pydantic.Field(description="the kind of animal")
    is_asleep: bool
    owner: Owner
    spots: tuple[bool, bool]


def test_whole_explains_the_fields_in_words(engine, asked):
    outcome = run(JsonTask("Look.", Pet), engine, noise())
    [(method, text)] = asked
    assert method == "generate" and text.startswith("Look.\n") and "{" not in text
    assert all(words in text for words in ("the kind of animal", "cat, dog, guinea_pig", "true or false", "up to 120"))
    assert list(outcome.probabilities) == ["species", "is_asleep", "owner.age", "spots"]


def test_plain_adds_nothing(engine, asked):
    run(JsonTask("Look.", Pet), engine, noise(), strategy="plain")
    assert asked == [("generate", "Look.")]


@pytest.mark.parametrize(
    "task", [JsonTask("Look.", record(kind={"enum": ["cat", "dog"]})), TextTask("Look.", Choice(["cat", "dog"]))]
)
def test_lfm_scores_an_answer_that_is_one_closed_choice(engine, asked, task):
    assert run(task, engine, noise()).result.distributions
    assert {method for method, _ in asked} == {"score"}
    asked.clear()
    run(task, engine, noise(), strategy="whole")
    run(task, engine, noise(), temperature=1)
    assert {method for method, _ in asked} == {"generate"}


def test_fields_asks_a_question_each_and_writes_the_rest_whole(fresh_engine, asked):
    outcome = run(JsonTask("Look.", Pet), fresh_engine(), noise(), strategy="fields")
    assert isinstance(outcome.value, Pet)
    assert list(outcome.probabilities) == ["species", "is_asleep", "spots", "owner.age"]
    assert all(0 < chance <= 1 for chance in outcome.probabilities.values())
    assert outcome.result.distributions["species"][outcome.value.species] == outcome.probabilities["species"]
    questions = "\n".join(text for _, text in asked)
    assert all(words in questions for words in ("Cat, dog, guinea pig", "Is it asleep?", "What is the owner age?"))
    assert sum("Answer in JSON" in text for _, text in asked) == 1
    assert outcome.result.usage.cached_tokens > 0


def test_max_tokens_bounds_the_final_json_of_fields(engine):
    task = JsonTask(
        "Look.", record(a={"enum": ["x" * 30]}, b={"enum": ["y" * 30, "z"]}, c={"type": "string", "minLength": 9})
    )
    for limit in (60, 70, 90):
        result = run(task, engine, strategy="fields", max_tokens=limit, on_length="close").result
        assert 0 < result.usage.completion_tokens <= limit
    with pytest.raises(Truncated, match="max_tokens") as caught:
        run(JsonTask("Look.", record(a={"enum": ["x" * 30, "y" * 30]})), engine, strategy="fields", max_tokens=20)
    assert caught.value.partial.startswith('{"a": "')


@pytest.mark.slow
def test_fields_never_gives_an_invalid_answer(engine):
    chance, valid = random.Random(1), 0
    for _ in range(120):
        schema = record(first=random_schema(chance, 1), second=random_schema(chance, 1))
        try:
            outcome = run(
                JsonTask("Look.", schema), engine, noise(), strategy="fields", max_tokens=200, on_length="close"
            )
        except (UnsupportedGrammar, Truncated, ParseError):
            continue
        jsonschema.validate(json.loads(outcome.result.text), schema)
        valid += 1
    assert valid > 105


def test_pydantics_own_decimal_schema_is_asked_as_a_number(engine):
    schema = pydantic.create_model("Bill", total=(decimal.Decimal, ...)).model_json_schema()
    assert isinstance(run(JsonTask("Look.", schema), engine, noise(), strategy="fields").value["total"], int | float)


def test_a_strategy_with_nothing_to_act_on_is_an_error(engine):
    with pytest.raises(RequestError, match="needs a schema"):
        run(TextTask("Hi"), engine, strategy="fields")


def test_any_engine_that_scores_can_classify(engine):
    @dataclasses.dataclass
    class Own:
        supports: object
        generate: object
        score: object

    own, labels = Own(engine.supports, engine.generate, lambda *given: engine.score(*given)), ["cat", "dog", "red"]
    assert classify(own, noise(), labels=labels).probabilities == classify(engine, noise(), labels=labels).probabilities


def test_a_thousand_labels_and_labels_that_begin_alike(engine):
    labels = ["cat", "cat and dog", "Cat", *(f"thing {n}" for n in range(997))]
    outcome = classify(engine, noise(), labels=labels)
    assert set(outcome.probabilities) == set(labels) and sum(outcome.probabilities.values()) == pytest.approx(1)
    assert outcome.value == next(iter(outcome.probabilities))


def test_a_threshold_gives_unsure_or_drops_labels(engine):
    labels = ["cat", "dog", "red", "blue"]
    best = classify(engine, noise(), labels=labels)
    chance = best.probabilities[best.value]
    assert [classify(engine, noise(), labels=labels, threshold=t).value for t in (chance, chance + 1e-9)] == [
        best.value,
        "unsure",
    ]
    several = classify(engine, noise(), labels=labels, multiple=True).probabilities
    assert (
        classify(engine, noise(), labels=labels, multiple=True, threshold=list(several.values())[1]).value
        == list(several)[:2]
    )


def test_run_many_keeps_order_and_fails_row_by_row(engine):
    task, inputs = JsonTask("Look.", Pet), [noise(seed=0), b"junk", [noise(seed=1), noise(seed=2)]]
    first, broken, last = run_many(task, engine, inputs)
    assert isinstance(broken, ImageError)
    assert [first.value, last.value] == [run(task, engine, pictures).value for pictures in inputs[::2]]
    with pytest.raises(RequestError, match="detial"):
        run_many(task, engine, inputs, detial="low")


def test_real_weights_classify_shapes_and_find_several_labels(smolvlm):
    for kind in ("circle", "triangle"):
        assert classify(smolvlm, drawings.shape(kind, "blue"), labels=["square", "circle", "triangle"]).value == kind
    assert classify(smolvlm, drawings.shape("circle", "blue"), labels=["a dog", "a circle"], multiple=True).value == [
        "a circle"
    ]


def test_real_weights_read_fields_and_leave_out_what_is_not_there(smolvlm):
    ticket = PIL.Image.new("RGB", (512, 512), "white")
    lines = "CONCERT TICKET\nCity: Lisbon\nDate: 25/12/2031\nPrice: $42.50"
    PIL.ImageDraw.Draw(ticket).multiline_text((40, 90), lines, "black", PIL.ImageFont.load_default(44), spacing=30)
    schema = record(
        city={"type": ["string", "null"]}, date={"type": "string", "format": "date"}, price={"type": "number"}
    )
    assert run(JsonTask("Read this.", schema), smolvlm, ticket).value == {
        "city": "Lisbon",
        "date": "2031-12-25",
        "price": 42.5,
    }
    nothing = JsonTask("Read this.", record(phone_number={"type": ["string", "null"]}))
    assert run(nothing, smolvlm, drawings.shape("circle", "red")).value == {"phone_number": None}
