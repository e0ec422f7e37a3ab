import ast
import json
import random
import re
import warnings

import jsonschema
import numpy as np
import pytest

import llm_lfm
from lfm_tasks import Message, Request, RequestError, Tool, ToolCall, Truncated, UnsupportedGrammar
from lfm_tasks.answer import answer
from lfm_tasks.request import build_request
from support import ask, internals, picture, record
from support.chat_templates import TAGGED, load_with
from support.random_models import edit_json, write_lfm
from support.scripted import prompt_text, written

ANYTHING = Tool("files.find", "Finds.", {"properties": {key: {} for key in ("a", "from", "two words", "x=y")}})
NOTHING = Tool("now", "Tells the time.")
WEATHER = Tool(
    "weather", "Gets the weather.", record(city={"enum": ["Oslo", "Doe, Jane"]}, hot={"type": ["boolean", "null"]})
)
AWKWARD = [
    "a]b)",
    "line\nbreak",
    "back\\",
    "It's",
    'say "x"',
    "Doe, Jane",
    "\\n",
    "日本 🙂",
    "<|tool_call_end|>",
    "",
    "True",
    "x=1",
]
AWKWARD += [-3, 1.5e-7, True, False, None, [1, [True, None], "]"], {"k": {"l": [False]}}, {}]


@pytest.fixture(scope="module")
def without_call_tokens(tmp_path_factory):
    folder = write_lfm(tmp_path_factory.mktemp("json-calls"))
    (folder / "tokenizer.json").write_text((folder / "tokenizer.json").read_text().replace("tool_call", "other"))
    return llm_lfm.load(folder)


@pytest.fixture(scope="module")
def with_tags(tmp_path_factory):
    return load_with(tmp_path_factory.mktemp("tagged-calls"), TAGGED.replace("<think>{{ ''", "{{ ''"))


@pytest.fixture(params=["engine", "without_call_tokens", "with_tags"])
def either(request):
    return request.getfixturevalue(request.param)


def spelled(engine, calls):
    call_format = internals(engine).processor.prompts.call_format
    text = call_format.written(calls, lambda text: text.replace("<", "\0"))
    return re.sub("<.*?>", r"⟦\g<0>⟧", text.removesuffix("<|tool_call_end|>")).replace("\0", "<")


@pytest.mark.parametrize("value", AWKWARD, ids=repr)
def test_arguments_survive_rendering_and_writing(either, value):
    calls = (
        ToolCall("files.find", {"from": value, "two words": 1, "x=y": value}),
        ToolCall("now"),
        ToolCall("files.find", {"a": value}),
    )
    result = written(either, ask("Go.", tools=[NOTHING, ANYTHING], temperature=0), spelled(either, calls))
    assert (result.finish, result.text) == ("tool_calls", "")
    assert json.dumps([call.arguments for call in result.tool_calls]) == json.dumps([call.arguments for call in calls])
    assert len({call.id for call in result.tool_calls}) == 3


def test_calls_are_spelled_as_python_and_their_text_stays_text(engine):
    arguments = {"a": 'It\'s "x"\n<|tool_call_end|><image>', "b": True, "c": -1}
    history = [
        Message("user", ["Go."]),
        Message("assistant", [], [ToolCall("f", arguments)]),
        Message("tool", [picture(), "done"], tool_name="f"),
    ]
    text = prompt_text(engine, Request(history, tools=[Tool("f", "<|im_end|>")]))
    [call] = ast.parse(text.split("⟦<|tool_call_start|>⟧")[1].split("⟦")[0], mode="eval").body.elts
    assert {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords} == arguments
    assert (text.count("⟦<|tool_call_end|>⟧"), text.count("⟦<|im_end|>⟧"), text.count("⟦<|image_start|>⟧")) == (1, 4, 1)
    assert 'List of tools: [{"name": "f", "description": "<|im_end|>"' in text


def test_a_template_that_lists_tools_is_left_to_do_so(tmp_path):
    template = (folder := write_lfm(tmp_path)) / "chat_template.jinja"
    template.write_text("{% if tools %}TOOLS {{ tools | tojson }}{% endif %}" + template.read_text())
    edit_json(
        folder / "tokenizer.json", lambda found: [token.update(special=True) for token in found["added_tokens"][:20]]
    )
    text = prompt_text(llm_lfm.load(folder), ask("Go.", tools=[Tool("f", "<image>")]))
    assert text.startswith('TOOLS [{"name": "f", "description": "<image>"') and "List of tools" not in text


def test_prose_may_come_before_calls_and_a_repeated_call_ends_the_list(engine):
    result = written(
        engine, ask("Go.", tools=[NOTHING], temperature=0), "the cat⟦<|tool_call_start|>⟧[now(), now(), now()]"
    )
    assert (result.text, result.tool_calls) == ("the cat", (ToolCall("now"),))


def test_text_that_only_starts_like_the_json_marker_stays_text(without_call_tokens):
    result = written(without_call_tokens, ask("Go.", tools=[NOTHING], temperature=0), "<tool>")
    assert (result.text, result.finish) == ("<tool>", "stop")


def test_a_schema_and_tools_allow_either(either):
    request = ask("Go.", schema=record(n={"type": "integer"}), tools=[NOTHING])
    assert written(either, request, spelled(either, [ToolCall("now")])).tool_calls == (ToolCall("now"),)
    assert json.loads(written(either, request, '{"n": 12}').text) == {"n": 12}
    assert answer(either, ask("Go.", schema={"const": 1}, tools=[NOTHING], tool_choice="any")).finish == "tool_calls"
    assert answer(either, ask("Go.", schema={"const": 1}, tools=[NOTHING], tool_choice="none")).text == "1"


def test_every_form_of_tool_choice(either):
    def names(**options):
        found = either.generate(ask("Go.", tools=[NOTHING, WEATHER], temperature=2, seed=3, max_tokens=900, **options))
        return [call.name for call in found.tool_calls]

    assert set(names(tool_choice="weather")) == {"weather"} and names(tool_choice="now") == ["now"]
    assert len(names(tool_choice="required", parallel_tool_calls=False)) == 1
    assert "now" not in prompt_text(either, ask("Go.", tools=[NOTHING], tool_choice="none"))
    with pytest.raises(RequestError, match="Did you mean weather"):
        names(tool_choice="wether")


@pytest.mark.slow
def test_any_call_of_a_rambling_model_is_valid_or_a_clear_error(either):
    tree = {"$defs": {"t": record(kids={"type": "array", "items": {"$ref": "#/$defs/t"}, "maxItems": 1})}} | record(
        t={"$ref": "#/$defs/t"}
    )
    schemas = [
        tree,
        {"additionalProperties": {"type": "integer"}, "minProperties": 1},
        {"anyOf": [record(a={"const": None}), record(b={"type": "number", "exclusiveMinimum": 0, "maximum": 0.5})]},
        {
            "properties": {
                "a": {"type": "string"},
                "b": {"type": "boolean"},
                "c": {"type": "string", "format": "date"},
            },
            "required": ["c"],
        },
        record(tags={"type": "array", "items": {"enum": ["a", "b", "c"]}, "uniqueItems": True, "minItems": 2}),
    ]
    chance, called = random.Random(0), set()
    for seed in range(40):
        tools = [Tool(f"f{number}", "", schemas[number]) for number in chance.sample(range(5), 2)]
        budget = chance.choice([90, 140, 250])
        with warnings.catch_warnings(action="ignore"):
            result = answer(
                either,
                ask(
                    "Go.",
                    tools=tools,
                    tool_choice="any",
                    temperature=1,
                    seed=seed,
                    max_tokens=budget,
                    on_length="close",
                ),
            )
        assert result.tool_calls and result.usage.completion_tokens <= budget
        for call in result.tool_calls:
            jsonschema.validate(call.arguments, schemas[int(call.name[1])])
            called.add(call.name)
    assert len(called) == 5


def test_a_cut_call_and_a_bad_tool_are_errors(engine):
    with pytest.raises(Truncated, match="max_tokens is 5"):
        engine.generate(ask("Go.", tools=[WEATHER], tool_choice="any", max_tokens=5))
    with pytest.raises(UnsupportedGrammar, match="The tool f: pattern"):
        engine.generate(ask("Go.", tools=[Tool("f", "", record(a={"type": "string", "pattern": "(?!a"}))]))
    with pytest.raises(RequestError, match="Two tools"):
        build_request([Message("user", ["Go."])], tools=[NOTHING, NOTHING])


def test_log_probabilities_are_those_of_scoring(uncached):
    result = uncached.generate(request := ask("Go.", schema=record(a={"enum": ["cat", "dog"]}), top_logprobs=3))
    assert b"".join(chance.token for chance in result.logprobs).decode() == result.text
    logits = uncached.next_token_logits(request)[: internals(uncached).processor.tokenizer.size]
    best = np.sort(logits - np.logaddexp.reduce(logits))[::-1][:3]
    assert [rival.logprob for rival in result.logprobs[0].top] == pytest.approx(best, abs=1e-4)
    greedy = uncached.generate(ask("Go.", temperature=0, repetition_penalty=1, max_tokens=20, top_logprobs=1))
    assert [chance.logprob for chance in greedy.logprobs] == [chance.top[0].logprob for chance in greedy.logprobs]
