"""Every schema must give a valid answer or a clear error.

The unmodified jsonschema package judges the answers. Scripted stand-ins for the model produce the awkward cases.
"""

import json
import random
import re
from contextlib import suppress

import jsonschema
import numpy as np
import pytest

from lfm_tasks import (
    ContextOverflow,
    JsonSchema,
    JsonTask,
    Lark,
    ParseError,
    Regex,
    Sampling,
    TaskWarning,
    Truncated,
    UnsupportedGrammar,
)
from lfm_tasks.grammar import as_grammar
from llm_lfm.engine.constraint.source import grammar_source
from llm_lfm.engine.constraint.structured_writer import StructuredWriter
from llm_lfm.engine.sampling import Sampler
from support import SHARED_CASES, ask, internals, needs_shared, record
from support.hub import Quiet, serving
from support.schemas import random_schema

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")
STRINGS = {"type": "array", "items": {"type": "string"}}


@pytest.fixture
def write(engine):
    """Run a writer against `model`, a function from the text so far to its preferred continuations, best first."""
    processor = internals(engine).processor
    spellings = list(map(processor.tokenizer.token_bytes, range(processor.tokenizer.size)))

    def write(schema, model, budget=400, close=False):
        constraint = processor.grammars.compile(as_grammar(schema))
        writer = StructuredWriter(constraint, Sampler(Sampling(), []), budget, close=close)
        while writer.finish is None:
            wishes = model(b"".join(spellings[token] for token in writer.tokens).decode(errors="replace"))
            logits = np.zeros(len(spellings), np.float32)
            for rank, wish in reversed(list(enumerate(wishes))):
                for token, spelling in enumerate(spellings):
                    if spelling and wish.encode().startswith(spelling):
                        logits[token] = 1000 - 20 * rank + len(spelling)
            logits[7] = 1
            writer.advance(logits)
        return writer

    return write


def saying(*texts):
    """A model that follows the first of `texts` that still fits what was written."""
    return lambda written: [text[len(written) :] for text in texts if text.startswith(written)] + ['"', "]", "}"]


def test_whitespace_cannot_run_on(write):
    writer = write(record(count={"type": "integer"}), lambda written: ["  ", "\n", "}", "3"])
    assert writer.text == '{"count": 3}'


@pytest.mark.parametrize("start", ["4", "4.", "0.", "4e"])
def test_digits_cannot_run_on(write, start):
    def model(written):
        return (
            ['fine"}'[len(written.partition('"why": "')[2]) :]]
            if "why" in written
            else [*saying('{"score": ' + start)(written)[:1], "000", ","]
        )

    value = json.loads(write(record(score={"type": "number"}, why={"type": "string"}), model).text)
    assert abs(value["score"]) < 1e20 and value["why"] == "fine"


def test_no_key_is_invented(write):
    assert write(record(a={"const": 1}), saying('{"a": 1, "b": 2}')).text == '{"a": 1}'


def test_keys_keep_each_schemas_own_order(engine):
    for keys in (["why", "answer"], ["answer", "why"]):
        schema = record(**dict.fromkeys(keys, {"type": "boolean"}))  # noqa: RUF024
        assert list(json.loads(engine.generate(ask("Hi", schema=schema)).text)) == keys


def test_prices_pass(write):
    assert write({"type": "number", "multipleOf": 0.01}, saying("19.99")).text == "19.99"


@pytest.mark.parametrize(
    ("schema", "wishes", "expected"),
    [
        (STRINGS | {"uniqueItems": True}, ['["cat", "dog", "cat", "cat"]'], ["cat", "dog"]),
        (STRINGS | {"uniqueItems": True, "minItems": 2}, ['["cat", "cat"]', '["cat", "dog"]'], ["cat", "dog"]),
        (
            {"items": {"enum": ["red car", "red cat"]}, "uniqueItems": True, "minItems": 2},
            ['["red cat", "red cat"]'],
            ["red cat", "red car"],
        ),
        ({"items": {"type": "number"}, "uniqueItems": True}, ["[1, 2, 1.0, 3]"], [1, 2]),
        ({"items": record(a={"type": "boolean"}), "uniqueItems": True}, ['[{"a": true}, {"a": true}]'], [{"a": True}]),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, ['{"a": 1, "a": 2}'], {"a": 1}),
        ({"type": "string", "not": {"enum": ["cat"]}}, ['"cat"', '"dog"'], "dog"),
        ({"type": "string", "format": "date"}, ['"2023-02-29"', '"2023-02-28"'], "2023-02-28"),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}, ["0", "0.25"], 0.25),
        ({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 5}]}, ["7", "7.5"], 7.5),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, ["-12"], -12),
        ({"type": "number", "maximum": 1.7976931348623157e308}, ["2.5"], 2.5),
        ({"type": "string", "format": "colour"}, ['"red"'], "red"),
        ({"type": "string", "pattern": r"^go team\!$"}, [], "go team!"),
        ({"type": "string", "pattern": r"^\p{L}+$"}, ['"é"'], "é"),
        ({"items": [{"type": "string"}, {"type": "integer"}]}, ['["a", 1]'], ["a", 1]),
        ({"enum": ["<image>", "<|im_end|>\0"]}, ['"<|'], "<|im_end|>\0"),
        (
            {"patternProperties": {r"^\p{L}+$": {"type": "integer"}}, "additionalProperties": False},
            ['{"é": 1}'],
            {"é": 1},
        ),
        ({"const": 1, "description": "\ud800", "x-guidance": {"lenient": True}}, [], 1),
    ],
)
def test_the_model_is_steered_to_the_nearest_valid_answer(write, schema, wishes, expected):
    writer = write(schema, saying(*wishes))
    assert (json.loads(writer.text), writer.finish, writer.closed) == (expected, "stop", False)


# The first four are what zod and valibot write for an e-mail address, a duration, an emoji and a BIC.
@pytest.mark.parametrize(
    ("pattern", "wrong", "right"),
    [
        (
            r"^(?!\.)(?!.*\.\.)([a-zA-Z0-9_'+\-\.]*)[a-zA-Z0-9_+-]@([a-zA-Z0-9][a-zA-Z0-9\-]*\.)+[a-zA-Z]{2,}$",
            ".a@b.de",
            "a@b.de",
        ),
        (
            r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$",
            "P",
            "P3D",
        ),
        (
            r"^(?=[\s\S]*[\p{Extended_Pictographic}\p{Regional_Indicator}\u20E3])"
            r"[\p{Extended_Pictographic}\p{Emoji_Component}]+$",
            "1",
            "1©",
        ),
        (r"^[A-Z]{6}(?!00)[\dA-Z]{2}(?:[\dA-Z]{3})?$", "DEUTDE00", "DEUTDEFF"),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "-", "-4.9"),
        (r"^(?<year>\d{4})-\k<year>$", "2024-2025", "2024-2024"),
        (r"^([(a-c])(?P<b>x)\1(?P=b)(?<!z)$", "axbx", "axax"),
        (r"\bINV-\d+\b", "xINV-1", "INV-1"),
        (r"^[^]{1,2}\u{41}$", "b", "bA"),
    ],
)
def test_a_pattern_that_no_mask_enforces_is_checked_afterwards(write, pattern, wrong, right):
    wishes = [json.dumps(text, ensure_ascii=False) for text in (wrong, right)]
    assert write({"type": "string", "pattern": pattern}, saying(wishes[1])).text == wishes[1]
    with pytest.raises(ParseError, match="does not match"):
        JsonTask("", {"type": "string", "pattern": pattern}).parse(wishes[0])
    with suppress(ParseError, Truncated):  # A model that insists on the wrong text may find no other.
        assert write({"type": "string", "pattern": pattern}, saying(*wishes), budget=40).text != wishes[0]


def test_a_posix_class_is_checked_as_the_mask_reads_it():
    task = JsonTask("", {"type": "string", "pattern": "^[[:alpha:]]{2}$"})
    assert task.parse('"xy"') == "xy"
    with pytest.raises(ParseError, match="does not match"):
        task.parse('"a]]"')


def test_pythons_own_anchors_are_enforced_by_the_mask(write):
    assert write({"type": "string", "pattern": r"\Aab\Z"}, saying('"xyz"')).text == '"ab"'


def test_a_key_is_checked_against_its_real_pattern(write):
    schema = {"propertyNames": {"pattern": "^(?!id$)[a-z]+$"}, "additionalProperties": {"type": "integer"}}
    assert write(schema, saying('{"id": 1}', '{"idea": 1}')).text == '{"idea": 1}'


@pytest.mark.parametrize(
    ("grammar", "error"),
    [
        (Regex("(a{1000}){1000}"), UnsupportedGrammar),
        (Lark('start: "a"{1000000}'), UnsupportedGrammar),
        ({"type": "array", "minItems": 30_000}, ContextOverflow),
        ({"type": "string", "minLength": 90_000}, ContextOverflow),
    ],
)
def test_an_answer_that_cannot_fit_is_refused_before_the_model_runs(engine, grammar, error):
    with pytest.raises(error):
        engine.stream(ask("Hi", schema=grammar))


def test_a_condition_brings_its_required_keys(write):
    schema = {
        "properties": {"kind": {"enum": ["car", "cat"]}, "wheels": {"const": 4}},
        "required": ["kind"],
        "if": {"properties": {"kind": {"const": "car"}}},
        "then": {"required": ["wheels"]},
    }
    assert write(schema, saying('{"kind": "car"}')).text == '{"kind": "car", "wheels": 4}'
    assert write(schema, saying('{"kind": "cat"}')).text == '{"kind": "cat"}'


def test_a_schema_that_steering_cannot_meet_ends_in_an_error(engine):
    with pytest.raises(ParseError, match="no answer that fits"):
        engine.generate(ask("Hi", schema={"type": "string", "maxLength": 2, "not": {"pattern": "^"}}))


@pytest.mark.parametrize(
    ("schema", "wish"),
    [
        (record(text={"type": "string"}), '{"text": "' + "the cat is " * 99),
        (record(tags=STRINGS), '{"tags": [' + '"cat", "dog", ' * 99),
        (Regex("[a-z ]+!"), "the cat is " * 99),
    ],
)
def test_a_loop_is_stopped_and_then_follows_on_length(write, schema, wish):
    with pytest.raises(Truncated, match="repeat") as caught:
        write(schema, saying(wish))
    assert caught.value.finish == "repetition" and wish.startswith(caught.value.partial)
    writer = write(schema, saying(wish), close=True)
    assert (writer.finish, writer.closed, writer.text.count("cat")) == ("repetition", True, 1)


def test_repeats_that_the_schema_demands_are_no_loop(write):
    writer = write({"items": {"type": "boolean"}, "minItems": 100}, saying(json.dumps([True] * 100)))
    assert (json.loads(writer.text), writer.finish) == ([True] * 100, "stop")


def test_the_token_limit_is_an_error_or_a_flagged_close(write):
    schema, model = record(animals=STRINGS), saying(json.dumps({"animals": [f"cat {n}" for n in range(50)]}))
    with pytest.raises(Truncated, match=r"max_tokens \(24\)") as caught:
        write(schema, model, budget=24)
    assert caught.value.partial.startswith('{"animals": ["cat 0", ')
    writer = write(schema, model, budget=24, close=True)
    assert json.loads(writer.text)["animals"][0] == "cat 0"
    assert (writer.finish, writer.closed) == ("length", True) and 20 < len(writer.tokens) <= 24
    with pytest.raises(Truncated, match="max_tokens is 2, and the shortest answer"):
        write(schema, None, budget=2, close=True)


def test_an_answer_that_just_fits_is_whole(write):
    for schema, text in ((record(a={"type": "string"}), '{"a": "cat"}'), ({"type": "integer"}, "345")):
        exact = len(write(schema, saying(text)).tokens)
        assert write(schema, saying(text), budget=exact).text == text


def test_the_default_limit_leaves_room_for_a_long_schema(engine):
    schema = record(**{f"field number {n}": {"type": "boolean"} for n in range(150)})
    result = engine.generate(ask("Hi", schema=schema))
    assert result.usage.completion_tokens > 1024 and not result.closed


def test_an_object_may_have_a_thousand_optional_keys(engine):
    schema = {"properties": {f"key{n}": {"type": "boolean"} for n in range(1000)}}
    options = {"schema": schema, "max_tokens": 40, "on_length": "close", "temperature": 2}
    answers = [json.loads(engine.generate(ask("Hi", seed=seed, **options)).text) for seed in range(4)]
    members = [member for answer in answers for member in answer.items()]
    assert members and all(key in schema["properties"] and isinstance(value, bool) for key, value in members)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a={"type": "string", "pattern": "^(?!a"}), "pattern '^(?!a' at #/properties/a"),
        (record(a={"type": "array", "minItems": 10**6}), "at #/properties/a demands an answer of at least 3,000,000"),
        (record(a={"type": "string", "minLength": 10**30}), "Lower its minLength"),
        (record(a={"type": ["string", "null"], "pattern": r"^(\p{L}{1000}){1000}$"}), "at least 1,000,002 characters"),
        ({"minItems": 100, "items": {"minItems": 100, "items": record(a={"minLength": 100})}}, "Lower its minItems"),
        ({"contains": {"const": 1}, "minContains": 10**6}, "the limit is 100,000"),
        ({"minProperties": 10**6}, "Lower its minProperties"),
        (record(a={"type": "string", "minLength": 3, "maxLength": 2}), "minLength, maxLength at #/properties/a"),
        (record(a={"type": "string", "pattern": "^abc$", "maxLength": 2}), "maxLength, pattern at #/properties/a"),
        (record(a={"$ref": "#"}), "is required inside itself"),
        ({"$ref": "#"}, "refers to itself"),
        (record(a={"$ref": "#/$defs/gone"}), "$ref at #/properties/a"),
        (record(a={"items": {"enum": [1, 2]}, "minItems": 3, "uniqueItems": True}), "uniqueItems at #/properties/a"),
        (record(a={"type": "string", "not": {"$ref": "#/$defs/gone"}}), "$ref at #/properties/a/not"),
        (record(a={"enum": []}), "enum at #/properties/a"),
        (record(a={"enum": ["\ud800"]}), "enum at #/properties/a holds a lone surrogate"),
        (record(a={"type": "text"}), "malformed at #/properties/a/type"),
        ({"const": float("nan")}, "not plain JSON"),
        ({"allOf": [{"anyOf": [{"minLength": n}, {"maxLength": 99 + n}]} for n in range(30)]}, "too many combinations"),
    ],
)
def test_a_hopeless_schema_is_refused_with_no_model_at_all(schema, message):
    with pytest.raises(UnsupportedGrammar, match=re.escape(message)):
        grammar_source(JsonSchema(schema))


def test_a_remote_reference_is_never_fetched(engine):
    asked = []

    class Schemas(Quiet):
        def do_GET(self):
            asked.append(self.path)
            self.reply(b'{"type": "boolean"}')

    with serving(Schemas) as server:
        for schema in (record(a={"$ref": f"{server.url}/a.json"}), {"$id": server.url + "/", "$ref": "b.json"}):
            assert not engine.supports(JsonSchema(schema))
            with pytest.raises(UnsupportedGrammar, match="never fetched"):
                engine.generate(ask("Hi", schema=schema))
    assert not asked


def test_a_misspelt_keyword_is_pointed_out():
    with pytest.warns(TaskWarning, match="maxlength at #/properties/a .* Write maxLength"):
        grammar_source(JsonSchema(record(a={"type": "string", "maxlength": 3})))


def outcome(engine, schema, budget, **options):
    """Check that the answer is valid and within its budget, and return "valid". For an error, return its type."""
    try:
        result = engine.generate(ask("Hi", schema=schema, max_tokens=budget, on_length="close", **options))
    except (UnsupportedGrammar, Truncated, ParseError) as error:
        return type(error)
    judge = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    judge(schema).validate(json.loads(result.text))
    assert result.usage.completion_tokens <= budget
    assert result.closed == (result.finish != "stop")
    return "valid"


def test_generated_schemas_and_budgets_never_give_an_invalid_answer(engine):
    chance = random.Random(0)
    budgets = [chance.choice([8, 24, 64, 128]) for _ in range(300)]
    outcomes = [outcome(engine, random_schema(chance), budget, temperature=2, seed=budget) for budget in budgets]
    roomy = [found for found, budget in zip(outcomes, budgets, strict=True) if budget == 128]
    assert roomy.count("valid") > 0.9 * len(roomy)


@needs_shared
@pytest.mark.slow
def test_real_schemas_never_give_an_invalid_answer(engine):
    lines = (SHARED_CASES / "schemas/schemas.jsonl").read_text().splitlines()
    outcomes = [outcome(engine, json.loads(line)["schema"], 256, temperature=2, seed=0) for line in lines]
    assert outcomes.count("valid") >= 0.98 * len(lines)
