"""The mask allows every spelling of a call, and no call that breaks its tool's schema."""

import json
import random

import jsonschema
import pytest

from lfm_tasks import Tool, ToolCall
from llm_lfm.engine.prompt.tool_formats import CallGrammar
from support import ask, internals, record
from support.chat_templates import TAGGED, load_with
from support.random_calls import INTEGER, STRING, follows, marked, random_object
from support.scripted import written


def allows(engine, tool, text):
    processor = internals(engine).processor
    constraint = processor.grammars.compile(CallGrammar((tool,), processor.prompts.call_format, 1), raw=True)
    matcher, tokens = constraint.matcher_after([]), engine.tokenize(text)
    return matcher.validate_tokens(tokens) == len(tokens)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return load_with(tmp_path_factory.mktemp("tagged"), TAGGED)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["engine", "tagged"])
def test_a_call_that_is_cut_anywhere_is_closed_validly(name, request):
    engine, chance, closed = request.getfixturevalue(name), random.Random(1), 0
    call_format = internals(engine).processor.prompts.call_format
    for _ in range(12):
        schema, arguments = random_object(chance, 1, lambda text: False)
        tool = Tool("f", "", schema)
        text = marked(call_format.written([ToolCall("f", arguments)], str).removesuffix("<|tool_call_end|>"))
        shortest = internals(engine).processor.grammars.compile(CallGrammar((tool,), call_format, 16), raw=True)
        budget = shortest.shortest_tokens + chance.randrange(1, 30)
        options = {"tool_choice": "f", "on_length": "close", "max_tokens": budget, "max_reasoning_tokens": 0}
        result = written(engine, ask("Go.", tools=[tool], **options), "⟦</think>⟧" * (name == "tagged") + text)
        jsonschema.validate(result.tool_calls[0].arguments, json.loads(json.dumps(schema).replace("\\\\p{L}", ".")))
        closed += result.closed
    assert closed


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("city='Paris', xs=['a']", {"city": "Paris", "xs": ["a"]}),
        ("""xs=[{'k': None, "j": false}], city='It\\'s'""", {"xs": [{"k": None, "j": False}], "city": "It's"}),
        ("xs=[True, null], city=''", {"xs": [True, None], "city": ""}),
        ('city="say "x""', {"city": 'say "x"'}),
        ("city='a\nb\\tC:\\Users\\x01\\ud83d\\ude42'", {"city": "a\nb\tC:\\Users\x01🙂"}),
    ],
)  # fmt: skip
def test_python_spellings(engine, text, arguments):
    tool = Tool("f", "", record(city=STRING, xs={"type": "array"}) | {"required": ["city"]})
    assert follows(engine, [tool], f"⟦<|tool_call_start|>⟧[f({text})]") == (ToolCall("f", arguments),)


@pytest.mark.parametrize(
    "text",
    ["a=1, a", "b='x')", ")", "a='", "a=1, b='y", "a=1, c", "a=1, b='x', d='2024-13", "a=1, e=['x', 'x',", "a=1, e=[]"],
)
def test_the_mask_itself_refuses_what_breaks_the_schema(engine, text):
    items = {"type": "array", "items": STRING, "minItems": 1, "maxItems": 2}
    schema = record(a={"type": "integer"}, b=STRING | {"pattern": "^x"}, d=STRING | {"format": "date"}, e=items)
    tool = Tool("f", "", schema | {"required": ["a"]})
    assert allows(engine, tool, f"[f({text[:-1]}") and not allows(engine, tool, f"[f({text}")


@pytest.mark.parametrize(("count", "required"), [(30, 15), (64, 64), (100, 40)])
def test_many_keywords_come_in_any_order(engine, count, required):
    keys = [f"k{number}" for number in range(count)]
    schema = record(**dict.fromkeys(keys, INTEGER)) | {"required": keys[:required]}
    tool = Tool("f", "", schema | {"additionalProperties": {"type": "integer"}})
    arguments = {key: int(key[1:]) for key in random.Random(0).sample(keys, count)}
    spelled = [f"{key}={value}" for key, value in arguments.items()]
    [call] = follows(engine, [tool], f"⟦<|tool_call_start|>⟧[f({', '.join(spelled)})]")
    assert list(call.arguments.items()) == list(arguments.items())
    assert not allows(engine, tool, f"[f({', '.join(one for one in spelled if one != 'k3=3')})")


def test_more_required_keywords_than_bits_still_give_a_valid_call(engine):
    arguments = {f"k{number}": number for number in range(70)}
    tool = Tool("f", "", record(**dict.fromkeys(arguments, INTEGER)))
    text = ", ".join(f"{key}={value}" for key, value in arguments.items())
    assert follows(engine, [tool], f"⟦<|tool_call_start|>⟧[f({text})]") == (ToolCall("f", arguments),)


def test_a_repeated_key_that_the_mask_cannot_see_ends_the_call(engine, tagged):
    request = ask("Go.", tools=[Tool("f", "", {"additionalProperties": {"type": "integer"}})], temperature=0)
    assert written(engine, request, "⟦<|tool_call_start|>⟧[f(a=1, a=2)]").tool_calls[0] == ToolCall("f", {"a": 1})
    parameter = "<parameter=a>\n1\n</parameter>\n"
    text = marked(f"</think><tool_call>\n<function=f>\n{parameter * 2}</function>\n</tool_call>")
    assert written(tagged, request, text).tool_calls[0] == ToolCall("f", {"a": 1})


def test_a_repeated_tagged_call_ends_the_answer(tagged):
    text = marked("</think>the cat" + "\n\n".join(["<tool_call>\n<function=now>\n</function>\n</tool_call>"] * 3))
    result = written(tagged, ask("Go.", tools=[Tool("now")], temperature=0), text)
    assert (result.text, result.finish, result.tool_calls) == ("the cat", "tool_calls", (ToolCall("now"),))


def test_tagged_calls_need_no_control_tokens(tmp_path):
    engine = load_with(tmp_path, TAGGED, {"<tool_call>": "<unused>", "</tool_call>": "</unused>"})
    call = "<tool_call>\n<function=f>\n<parameter=a>\n{}\n</parameter>\n</function>\n</tool_call>"
    request = ask("Go.", tools=[Tool("f", "", record(a=STRING))], temperature=0)
    result = written(engine, request, f"⟦</think>⟧{call.format(12)}\n\n{call.format('null')}")
    assert result.tool_calls == (ToolCall("f", {"a": "12"}), ToolCall("f", {"a": "null"}))
