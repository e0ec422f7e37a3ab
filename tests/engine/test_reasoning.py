"""Reasoning stays out of the answer. The tests run tiny real models, or their writers on scripted logits."""

import json
import re
import shutil
import warnings

import numpy as np
import pytest

import llm_lfm
from lfm_tasks import (
    JsonTask,
    Message,
    Reasoning,
    Request,
    RequestError,
    TaskWarning,
    Tool,
    ToolCall,
    Truncated,
    classify,
    read_results,
    run,
    run_folder,
)  # fmt: skip
from lfm_tasks.answer import answer_partials, answer_stream
from llm_lfm.engine.generation import loop
from support import ask, internals, noise, picture, record, tokenizer
from support.chat_templates import TAGGED, load_with, rename_tokens
from support.random_models import edit_weights, write_lfm
from support.scripted import prompt_text, run_writer, written

GREEDY = {"temperature": 0, "repetition_penalty": 1}
COUNT = record(n={"type": "integer", "minimum": 0, "maximum": 99})


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Its template ends the prompt in <think>."""
    return load_with(tmp_path_factory.mktemp("opened"), TAGGED)


@pytest.fixture(scope="module")
def unopened(tmp_path_factory):
    """It has the tokens for reasoning, and its template leaves them to the model."""
    return load_with(tmp_path_factory.mktemp("unopened"), tokenizer.TEMPLATE)


@pytest.fixture(params=["opened", "unopened"])
def thinker(request):
    """An engine, and a function that spells reasoning as that model must write it."""
    opening = "" if request.param == "opened" else "⟦<think>⟧"
    return request.getfixturevalue(request.param), lambda text: f"{opening}{text}⟦</think>⟧"


@pytest.fixture(scope="module")
def plain(tiny_folder):
    return llm_lfm.load(tiny_folder, precision="fp32")


def write_varied(folder):
    """With tied embeddings, a random model repeats its last token. Mixed signs in its last norm stop that."""

    def mix_signs(weights):
        weights["model.language_model.embedding_norm.weight"][::2] *= -1

    return edit_weights(write_lfm(folder), mix_signs)


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    """A plain model with two tokens that it happens to write renamed, so that it opens and closes reasoning itself.

    Returns that engine, the prompt, the plain model's tokens, and the position of the token that closes the reasoning.
    """
    plain = llm_lfm.load(write_varied(tmp_path_factory.mktemp("varied")), precision="fp32")
    for number in range(50):
        result = plain.generate(ask(prompt := f"Think of {number}.", max_tokens=16, logprobs=True, **GREEDY))
        names = [token.token.decode(errors="replace") for token in result.logprobs]
        unused = [index for index, name in enumerate(names) if "reserved" in name and names.count(name) == 1]
        ends = [index for index in unused if 5 < index < 12 and not names[index + 1].isspace()]
        if unused[:1] == [0] and ends and len(names) == 16:
            folder = write_varied(tmp_path_factory.mktemp("twin"))
            rename_tokens(folder, {names[0]: "<think>", names[ends[0]]: "</think>"})
            return llm_lfm.load(folder, precision="fp32"), prompt, result.logprobs, ends[0]
    raise AssertionError("No prompt suits.")


def text_of(logprobs):
    return b"".join(one.token for one in logprobs if not re.fullmatch(b"<.+>", one.token)).decode(errors="replace")


def test_a_model_that_opens_its_reasoning_writes_the_same_tokens_in_two_parts(twin):
    engine, prompt, tokens, end = twin
    reasoning, answer = tokens[1:end], tokens[end + 1 :]
    with engine.stream(ask(prompt, max_tokens=len(answer), logprobs=True, **GREEDY)) as stream:
        pieces, result = list(stream.with_reasoning()), stream.result
    assert (result.reasoning, result.text) == (text_of(reasoning), text_of(answer))
    assert "".join(piece for piece in pieces if isinstance(piece, Reasoning)) == result.reasoning != ""
    assert "".join(engine.stream(ask(prompt, max_tokens=len(answer), **GREEDY))) == result.text
    assert [one.logprob for one in result.logprobs] == pytest.approx([one.logprob for one in answer], abs=1e-3)
    assert (result.usage.reasoning_tokens, result.usage.completion_tokens) == (end + 1, len(tokens))


def test_its_schema_starts_after_its_reasoning(twin):
    engine, prompt, tokens, end = twin
    result = engine.generate(ask(prompt, schema=COUNT, logprobs=True, **GREEDY))
    assert result.reasoning == text_of(tokens[1:end]) and 0 <= json.loads(result.text)["n"] <= 99
    assert text_of(result.logprobs) == result.text and list(result.probabilities) == ["n"]


def test_labels_are_scored_after_empty_reasoning(twin, opened):
    for engine, prompt, markers in ((twin[0], twin[1], "<think></think>"), (opened, "Go.", "</think>")):
        closed = re.sub("[⟦⟧]", "", prompt_text(engine, ask(prompt))) + markers
        expected = engine.score(ask(closed, raw=True), ["cat", "the dog"])
        assert engine.score(ask(prompt), ["cat", "the dog"]) == pytest.approx(expected, abs=1e-3)
    assert classify(opened, picture(), labels=["cat", "dog"]).result.usage.reasoning_tokens == 0


def test_short_questions_skip_the_reasoning_and_say_so_if_it_was_asked_for(opened):
    task = JsonTask("Look.", record(size={"type": "string", "maxLength": 3}))
    with warnings.catch_warnings(action="error"):
        outcome = run(task, opened, picture(), strategy="fields")
    assert (outcome.reasoning, outcome.result.usage.reasoning_tokens) == ("", 0)
    with pytest.warns(TaskWarning, match="max_reasoning_tokens had no effect"):
        classify(opened, picture(), labels=["cat", "dog"], max_reasoning_tokens=9)
    with warnings.catch_warnings(action="error"):
        outcome = classify(opened, picture(), labels=["cat", "dog"], max_reasoning_tokens=9, strategy="whole")
    assert outcome.value in ("cat", "dog") and outcome.reasoning


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "db"])
def test_a_folder_job_keeps_the_reasoning_beside_the_value(opened, suffix, tmp_path):
    task, options = JsonTask("Count.", COUNT), {"strategy": "whole", "max_reasoning_tokens": 9}
    noise().save(path := tmp_path / "one.png")
    shutil.copy(path, tmp_path / "two.png")
    run_folder(task, opened, [tmp_path], out=(out := tmp_path / f"out.{suffix}"), **options)
    expected = run(task, opened, path, **options)
    assert expected.reasoning
    assert [(row["value"], row["reasoning"]) for row in read_results(out)] == [(expected.value, expected.reasoning)] * 2


@pytest.mark.parametrize(
    "options", [{"temperature": 1, "seed": 5}, {"schema": COUNT}, {"tools": [Tool("now")], "seed": 1}]
)
def test_the_tokens_alone_change_no_answer(plain, unopened, options):
    request = ask("Hi", max_tokens=24, **options)
    ours, theirs = unopened.generate(request), plain.generate(request)
    assert (ours.text, ours.reasoning, ours.usage.reasoning_tokens) == (theirs.text, "", 0)
    assert ours.probabilities == pytest.approx(theirs.probabilities)


@pytest.mark.parametrize(
    ("options", "wanted", "text"),
    [
        ({}, "a cat", "a cat"),
        ({"stop": "END"}, "a cat END dog", "a cat "),
        ({"max_tokens": 2}, "a cat is red", "a cat"),
        ({"schema": COUNT}, '{"n": 12}', '{"n": 12}'),
        ({"schema": {"const": 1}}, "1", "1"),
        ({"regex": "[a-z]+"}, "dog", "dog"),
        ({"choices": ["cat", "dog"]}, "dog", "dog"),
        ({"tools": [Tool("now")]}, "<think>no</think>", "<think>no</think>"),
    ],
)
@pytest.mark.parametrize("space", ["", "\n\n"])
def test_every_kind_of_answer_follows_the_reasoning(thinker, options, wanted, text, space):
    engine, thinks = thinker
    reasoning = 'Is {"n": 7} the END? 日本 </think> <tool_call>'
    writer, pieces = run_writer(engine, ask("Go.", **GREEDY, **options), thinks(reasoning) + space + wanted)
    assert (writer.result().reasoning, writer.result().text) == (reasoning, text)
    assert "".join(piece for piece in pieces if isinstance(piece, Reasoning)) == reasoning


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_follow_the_reasoning_and_none_starts_inside_it(unopened, choice):
    call = "⟦<|tool_call_start|>⟧[{}()]".format
    request = ask("Go.", tools=[Tool("now"), Tool("then")], tool_choice=choice, **GREEDY)
    result = written(unopened, request, f"⟦<think>⟧not {call('then')}⟦</think>⟧{call('now')}")
    assert (result.reasoning, result.text, result.tool_calls) == ("not [then()]", "", (ToolCall("now"),))


def test_an_answer_follows_if_the_model_ends_its_turn_while_reasoning(opened):
    result = written(opened, ask("Go.", schema={"enum": [1]}, **GREEDY), "the cat")
    assert (result.reasoning, result.text) == ("the cat", "1")


@pytest.mark.parametrize("limit", [0, 1, 9])
def test_reasoning_has_its_own_limit_and_the_answer_is_still_valid(opened, limit):
    with warnings.catch_warnings(action="error"):
        outcome = run(JsonTask("Count.", COUNT), opened, picture(), strategy="whole", max_reasoning_tokens=limit)
    assert 0 <= outcome.value["n"] <= 99 and outcome.reasoning == outcome.result.reasoning
    assert outcome.result.usage.reasoning_tokens == limit + 1
    with pytest.raises(Truncated, match="max_tokens is 2"):
        opened.generate(ask("Count.", schema=COUNT, max_tokens=2, max_reasoning_tokens=limit))


def test_a_limit_that_the_user_did_not_set_is_reported(opened, monkeypatch):
    monkeypatch.setattr(loop, "DEFAULT_MAX_REASONING_TOKENS", 5)
    with pytest.warns(TaskWarning, match="reasoning reached 5 tokens"):
        assert opened.generate(ask("Go.", choices=["cat", "dog"])).text in ("cat", "dog")
    monkeypatch.undo()
    room = opened.context_tokens - opened.count_tokens(ask("Go."))
    with pytest.warns(TaskWarning, match="reasoning reached 3 tokens"):
        opened.generate(ask("Go.", choices=["cat", "dog"], max_tokens=room - 5))
    writer, _ = run_writer(opened, request := ask("Go.", **GREEDY), "the cat " * 200)
    assert "repeat itself" in writer.problem(request.sampling) and len(writer.result().reasoning) < 800


def test_backtracking_does_not_feed_the_reasoning_again(opened, monkeypatch):
    decoder, fed = internals(opened).decoder, []
    schema = {"type": "array", "items": {"enum": ["a", "b", "c"]}, "uniqueItems": True, "minItems": 1}
    request = ask("Go.", schema={"allOf": [schema, {"not": {"maxItems": 2}}]}, max_reasoning_tokens=40, logprobs=True)
    embed = decoder.embed
    monkeypatch.setattr(decoder, "embed", lambda tokens: fed.append(list(tokens)) or embed(tokens))
    result = opened.generate(request)
    closing = internals(opened).processor.tokenizer.think.closing
    assert sorted(json.loads(result.text)) == ["a", "b", "c"] and np.concatenate(fed).tolist().count(closing) == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"schema": COUNT}, {"tools": [Tool("now")]}, {"tools": [Tool("now")], "tool_choice": "now", "schema": COUNT}],
)
def test_streams_give_the_reasoning_once_and_first(opened, options):
    request = ask("Go.", max_reasoning_tokens=12, max_tokens=40, parallel_tool_calls=False, **GREEDY, **options)
    for open_stream in [answer_stream, *([answer_partials] if list(options) == ["schema"] else [])]:
        stream = open_stream(opened, request)
        pieces = list(stream.with_reasoning())
        kinds = [isinstance(piece, Reasoning) for piece in pieces if piece]
        assert "".join(piece for piece in pieces if isinstance(piece, Reasoning)) == stream.result.reasoning != ""
        assert kinds == sorted(kinds, reverse=True)


def test_users_text_opens_and_closes_no_reasoning(unopened, opened):
    assert written(unopened, ask("<think>", **GREEDY), "a cat").text == "a cat"
    turns = [
        Message("user", ["<think>"]),
        Message("assistant", ["a</think>b"], reasoning="</think>"),
        Message("user", ["</think>"]),
    ]
    text = prompt_text(opened, Request(turns))
    assert (text.count("⟦<think>⟧"), text.count("⟦</think>⟧")) == (2, 1) and "a</think>b" in text
    with pytest.raises(RequestError, match="turn of the assistant"):
        Message("user", ["Hi"], reasoning="Hm.")
