import dataclasses
import datetime
import decimal
import enum
import io
import json
import subprocess
import sys
import uuid
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pytest

from lfm_tasks import Choice, JsonTask, ParseError, Regex, RequestError, TextTask, UnsupportedGrammar, run
from support import noise, record


class Count:
    prompt = "How many cats?"
    schema = Regex("[0-9]{1,2}")

    def parse(self, raw):
        return int(raw)


def test_a_plain_class_is_a_task(engine, tmp_path):
    noise().save(path := tmp_path / "a.png")
    outcomes = [run(Count(), engine, source) for source in (path, str(path), path.read_bytes(), noise(), [path])]
    assert len({outcome.value for outcome in outcomes}) == 1
    assert outcomes[0].value == int(outcomes[0].result.text)
    assert outcomes[0].result.usage.image_tokens == 70


def test_text_tasks_take_a_grammar_and_options(engine):
    assert run(TextTask("Pick", Choice(["a", "b"])), engine).value in ("a", "b")
    assert run(TextTask("Talk"), engine, max_tokens=3, temperature=0).result.usage.completion_tokens == 3
    with pytest.raises(RequestError, match="Did you mean max_tokens"):
        run(TextTask("Talk"), engine, max_token=3)
    with pytest.raises(RequestError, match="a schema and regex"):
        run(Count(), engine, regex="a")
    with pytest.raises(RequestError, match="Pass an instance"):
        run(Count, engine)


def test_a_rejected_answer_is_retried_and_then_raised(engine):
    seen = []

    class Picky(Count):
        def parse(self, raw):
            seen.append(raw)
            if len(seen) != 2:
                raise ValueError("not that one")
            return raw

    assert run(Picky(), engine).value == seen[1]
    with pytest.raises(ParseError, match="not that one") as caught:
        run(Picky(), engine)
    assert caught.value.raw == seen[-1]


@pytest.mark.parametrize("raw", ['{"a": 1', '{"a": 1, "a": 2}', '{"a": NaN}', '{"a": 1e999}', '{"a": "1"}', "```json"])
def test_parsing_repairs_nothing(raw):
    with pytest.raises(ParseError) as caught:
        JsonTask("", record(a={"type": "number"})).parse(raw)
    assert caught.value.raw == raw


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Tree(pydantic.BaseModel):
    size: Size
    children: list["Tree"] = pydantic.Field(max_length=2)


class Note(TypedDict):
    size: Annotated[Size | None, None, "How big"]
    replies: NotRequired[list["Note"]]


@dataclasses.dataclass
class Point:
    x: float
    pair: tuple[int, bool]


TYPES = [
    (decimal.Decimal, decimal.Decimal),
    (Annotated[decimal.Decimal, pydantic.Field(max_digits=5, decimal_places=2, gt=0)], decimal.Decimal),
    (datetime.date, datetime.date),
    (datetime.datetime, datetime.datetime),
    (pydantic.NaiveDatetime, datetime.datetime),
    (Annotated[decimal.Decimal, pydantic.Field(max_digits=5)], decimal.Decimal),
    (pydantic.AnyUrl, pydantic.AnyUrl),
    (datetime.time, datetime.time),
    (datetime.timedelta, datetime.timedelta),
    (uuid.UUID, uuid.UUID),
    (pydantic.UUID4, uuid.UUID),
    (pydantic.HttpUrl, pydantic.HttpUrl),
    (set[Size], set),
    (Annotated[set[str], pydantic.Field(min_length=3)], set),
    (dict[int, bool], dict),
    (dict[Size, int], dict),
    (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], Cat | Dog),
    (Tree, Tree),
    (Note, dict),
    (Point, Point),
]


@pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")
@pytest.mark.parametrize(("annotation", "kind"), TYPES, ids=lambda value: getattr(value, "__name__", ""))
def test_ordinary_types_come_back_as_instances(engine, annotation, kind):
    task = JsonTask("Fill it in.", annotation)
    for seed in range(2):
        assert isinstance(run(task, engine, temperature=2, seed=seed, max_tokens=60, on_length="close").value, kind)


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (Annotated[decimal.Decimal, pydantic.Field(max_digits=5)], [12345, 1.234, -0.5]),
        (pydantic.HttpUrl, ["http://localhost:8000", "https://a.com?q=a%20b", "http://10.0.0.1/x"]),
    ],
)
def test_a_types_schema_admits_its_ordinary_values(annotation, values):
    as_schema = JsonTask("", JsonTask("", annotation).schema)
    assert [as_schema.parse(json.dumps(value)) for value in values] == values


def test_choices_may_be_one_string_and_a_pdf_a_file_object(engine):
    noise().save(file := io.BytesIO(), "PDF", save_all=True, append_images=[noise(seed=1)])
    file.seek(0)
    outcome = run(TextTask("Pick"), engine, file, choices="cat,dog", detail="low", strategy="plain")
    assert outcome.value in ("cat", "dog") and outcome.result.usage.image_tokens == 2 * 247


def test_a_typeddict_keeps_its_notes_its_nulls_and_its_order():
    schema = JsonTask("", Note).schema.schema
    note = schema["$defs"]["Note"]
    assert list(note["properties"]) == ["size", "replies"] and note["required"] == ["size"]
    assert note["properties"]["size"]["description"] == "How big" and "null" in json.dumps(note["properties"]["size"])
    assert "description" not in note


def test_a_schema_given_as_text_is_explained():
    with pytest.raises(UnsupportedGrammar, match=r"json\.loads"):
        JsonTask("", '{"type": "object"}')


def test_importing_the_tasks_loads_nothing_heavy():
    heavy = ["numpy", "PIL", "pydantic", "jsonschema", "onnxruntime", "llm", "langchain_core"]
    script = f"import sys, lfm_tasks; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
