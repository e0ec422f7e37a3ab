"""How `fields` and `whole` turn what a model copies into values. The model here says what each test tells it to."""

import datetime
import json
import re

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pydantic
import pytest

from lfm_tasks import JsonTask, Regex, RequestError, Result, TaskError, TextTask, run
from lfm_tasks.engine import Traits
from lfm_tasks.result import WHOLE_ANSWER
from support import noise, record

DATE, MOMENT, TIME = ({"type": "string", "format": name} for name in ("date", "date-time", "time"))
NUMBER, INTEGER, TEXTS = {"type": "number"}, {"type": "integer"}, {"type": "array", "items": {"type": "string"}}


class Copier:
    traits = Traits(takes_any_grammar=True)

    def __init__(self, text):
        self.text, self.requests = text, []

    def supports(self, grammar):
        return True

    def generate(self, request):
        self.requests.append(request)
        if isinstance(request.grammar, Regex):
            assert re.fullmatch(request.grammar.pattern, self.text), "The pattern would bend this answer."
            return Result(text=self.text, probabilities={WHOLE_ANSWER: 0.9})
        if hasattr(request.grammar, "options"):
            return Result(text="yes")
        return Result(text=json.dumps({"sale": self.text}), probabilities={"sale": 0.9})


def read(text, field, strategy="fields", **options):
    schema = record(sale=field) if isinstance(field, dict) else pydantic.create_model("Bill", sale=(field, ...))
    outcome = run(JsonTask("Read this.", schema), Copier(text), noise(), strategy=strategy, **options)
    return dict(outcome.value)["sale"]


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("-$45.00.", NUMBER, -45),
        ("(€45,00)", NUMBER, -45),
        ("45.00 CR", NUMBER, -45),
        ("1 234,56", NUMBER, 1234.56),
        ("1 234 56.", NUMBER, 1234.56),
        ("CHF 1'234.50", NUMBER, 1234.5),
        ("$1.5 million", NUMBER, 1_500_000),
        ("12 000", INTEGER, 12_000),
        ("1.234", INTEGER, 1234),
        ("Two.", INTEGER, 2),
        ("2.5", {"type": ["integer", "null"]}, None),
        ("08:15, 09:40", TEXTS, ["08:15", "09:40"]),
        ("$1,250.00, $3.00, $3.00.", TEXTS, ["$1,250.00", "$3.00", "$3.00"]),
        ("March 3, 2024, and May 5, 2024", TEXTS, ["March 3, 2024", "May 5, 2024"]),
        ("Austin, Texas\nParis, France", TEXTS, ["Austin, Texas", "Paris, France"]),
        ("cat, dog, Cat", TEXTS, ["cat", "dog"]),
        ("15/03/2024 14:35 UTC", pydantic.NaiveDatetime, datetime.datetime(2024, 3, 15, 14, 35)),
    ],
)
def test_fields_converts_what_the_model_copies(text, field, value):
    assert read(text, field) == value


@pytest.mark.parametrize("strategy", ["fields", "whole"])
def test_dates_are_converted_and_get_no_invented_zone(strategy):
    assert read("12 de enero de 2024", DATE, strategy) == "2024-01-12"
    assert read("03/04/2024", DATE, strategy) == "2024-04-03"
    assert read("03/04/2024", DATE, strategy, locale="en_US.UTF-8") == "2024-03-04"
    assert read("03/04/2024", DATE, strategy, system="Dates are month first.") == "2024-03-04"
    assert read("15/03/2024 2:35 PM", MOMENT, strategy) == "2024-03-15T14:35:00"
    assert read("14h35", TIME, strategy) == "14:35:00"
    assert read("15/03/2024 14:35", datetime.datetime, strategy) == datetime.datetime(2024, 3, 15, 14, 35)
    assert read("15/03/2024 14:35 CET", pydantic.AwareDatetime, strategy).utcoffset() == datetime.timedelta(hours=1)


@pytest.mark.parametrize("strategy", ["fields", "whole"])
@pytest.mark.parametrize(
    ("text", "kind"), [("31/02/2024", datetime.date), ("15/03/2024 14:35", pydantic.AwareDatetime)]
)
def test_an_unreadable_value_is_null_or_an_error(strategy, text, kind):
    assert read(text, kind | None, strategy) is None
    with pytest.raises(TaskError, match=f"read '{text}' for sale"):
        read(text, kind, strategy)


@pytest.mark.parametrize("strategy", ["fields", "whole"])
def test_an_ambiguous_date_is_less_probable(strategy):
    task = JsonTask("Read this.", record(sale=DATE))
    outcomes = [run(task, Copier(text), noise(), strategy=strategy) for text in ("13/04/2024", "03/04/2024")]
    assert [outcome.probabilities["sale"] for outcome in outcomes] == pytest.approx([0.9, 0.9 * 0.55])


def test_a_locale_is_used_or_refused_and_never_passed_on():
    engine, task = Copier("text"), JsonTask("Read this.", record(sale={"type": "string"}))
    run(task, engine, strategy="whole", locale="de_de")
    [request] = engine.requests
    assert "locale" not in request.options() and "de-DE: it prints dates with the day first" in request.messages[0].text
    assert read("1.234", NUMBER, locale="de") == 1234
    for refused in ({"locale": "xx-YY"}, {"locale": "de", "raw": True}, {"locale": "de", "strategy": "plain"}):
        with pytest.raises(RequestError, match="locale"):
            run(task, engine, **refused)
    for refused in ({"locale": "de"}, {"strategy": "grounded"}):
        with pytest.raises(RequestError, match="schema"):
            run(TextTask("Hello"), engine, **refused)


def test_a_probability_does_not_shrink_with_length(engine):
    short, long = (run(TextTask("Go.", Regex(f"[0-9]{{{count}}}")), engine, temperature=1, seed=1) for count in (4, 40))
    assert long.result.probabilities[WHOLE_ANSWER] > short.result.probabilities[WHOLE_ANSWER] / 4


@pytest.mark.slow
def test_real_weights_keep_a_sign_a_time_and_the_commas_of_items(smolvlm):
    def ask(lines, **fields):
        card = PIL.Image.new("RGB", (512, 512), "white")
        PIL.ImageDraw.Draw(card).multiline_text((24, 60), lines, "black", PIL.ImageFont.load_default(36), spacing=24)
        return run(JsonTask("Read this.", record(**fields)), smolvlm, card).value

    refund = ask("REFUND\nDate: 15/03/2024 14:35\nTotal: -$45.00", date=MOMENT, total=NUMBER)
    assert refund == {"date": "2024-03-15T14:35:00", "total": -45}
    assert ask("Guests\n\nSmith, John\nLee, Anna", guests=TEXTS) == {"guests": ["Smith, John", "Lee, Anna"]}
