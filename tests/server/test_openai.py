"""OpenAI's routes, through the real openai package and ChatOpenAI."""

import json
from typing import Literal

import numpy as np
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from lfm_tasks import Image, Message, ToolCall
from lfm_tasks.answer import answer
from lfm_tasks.request import build_request
from support import ask, record
from support.documents import pdf_of_rows
from support.serving import data_url

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {"name": "weather", "parameters": record(city={"enum": ["Oslo", "Rome"]}) | {"additionalProperties": False}}
QUESTION = "What colour is the circle?"


class Drawing(BaseModel):
    circle_colour: Literal["red", "green", "blue"]


@pytest.fixture(scope="module")
def client(server):
    return server.openai()


def about(picture, text=QUESTION):
    image = {"type": "image_url", "image_url": {"url": data_url(picture)}}
    return [{"role": "user", "content": [{"type": "text", "text": text}, image]}]


def test_models_are_listed_with_their_context(client):
    listed = {model.id: model for model in client.models.list()}
    assert {"tiny", "smolvlm", "lfm-vl"} <= listed.keys()
    assert listed["smolvlm"].max_model_len == client.models.retrieve("smolvlm").max_model_len == 8192


@pytest.mark.parametrize("more", [{}, {"presence_penalty": 2, "frequency_penalty": 1}, {"temperature": 1, "seed": 3}])
def test_whole_and_streamed_answers_are_the_engines_own(client, engine, circle, more):
    options = {"temperature": 0, "max_tokens": 12, "logprobs": True, "top_logprobs": 2} | more
    own = answer(engine, ask(Image.open(circle), QUESTION, **options))
    whole = client.chat.completions.create(model="tiny", messages=about(circle), **options)
    with client.chat.completions.stream(
        model="tiny", messages=about(circle), stream_options={"include_usage": True}, **options
    ) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.current_completion_snapshot
    assert len(pieces) > 2
    for completion in (whole, streamed):
        [choice] = completion.choices
        assert (choice.message.content, choice.finish_reason) == (own.text, "length")
        assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (own.usage.prompt_tokens, 12)
        assert [item.logprob for item in choice.logprobs.content] == [item.logprob for item in own.logprobs]
        assert {len(item.top_logprobs) for item in choice.logprobs.content} == {2}


def test_a_picture_is_parsed_into_a_type_with_its_confidence(client, circle):
    completion = client.chat.completions.parse(model="smolvlm", messages=about(circle), response_format=Drawing)
    assert completion.choices[0].message.parsed == Drawing(circle_colour="red")
    assert completion.lfm["confidence"] == completion.lfm["probabilities"]["circle_colour"] > 0.5
    assert completion.lfm["strategy"] == "fields"


def test_a_pdf_gives_evidence(client):
    pdf = data_url(pdf_of_rows(["Nordlicht GmbH", "Total | 12.50"]), "application/pdf")
    content = [{"type": "file", "file": {"file_data": pdf, "filename": "a.pdf"}}, {"type": "text", "text": "Read it."}]
    completion = client.chat.completions.create(
        model="smolvlm",
        messages=[{"role": "user", "content": content}],
        response_format={
            "type": "json_schema",
            "json_schema": {"name": "b", "schema": record(total={"type": "number"})},
        },
        extra_body={"strategy": "grounded"},
    )
    assert json.loads(completion.choices[0].message.content) == {"total": 12.5}
    assert completion.lfm["evidence"]["total"]["text"] == "12.50"


def test_a_cut_answer_is_a_finish_reason_and_never_broken_json(client):
    class Story(BaseModel):
        text: str

    call = {"model": "tiny", "messages": HELLO, "response_format": Story, "max_tokens": 14, "temperature": 9, "seed": 0}
    with pytest.raises(openai.LengthFinishReasonError) as raised:
        client.chat.completions.parse(**call, extra_body={"strategy": "plain"})
    cut = raised.value.completion
    assert cut.choices[0].message.content == "" and cut.usage.completion_tokens > 5
    assert "max_tokens" in cut.lfm["warnings"][0]
    closed = client.chat.completions.parse(**call, extra_body={"strategy": "plain", "on_length": "close"})
    assert closed.choices[0].message.parsed and closed.lfm["closed"] and "closed early" in closed.lfm["warnings"][0]


def test_a_streamed_tool_call_can_be_answered(client, engine):
    tools = [{"type": "function", "function": WEATHER | {"strict": True}}]
    choice = {"type": "function", "function": {"name": "weather"}}
    with client.chat.completions.stream(
        model="tiny", messages=HELLO, tools=tools, tool_choice=choice, parallel_tool_calls=False
    ) as stream:
        [first] = stream.get_final_completion().choices
    [call] = first.message.tool_calls
    assert first.finish_reason == "tool_calls" and call.function.parsed_arguments["city"] in ("Oslo", "Rome")
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    second = client.chat.completions.create(
        model="tiny", messages=[*HELLO, first.message, result], temperature=0, max_tokens=6
    )
    called = Message("assistant", [], [ToolCall("weather", call.function.parsed_arguments)])
    turns = [Message("user", ["Hello"]), called, Message("tool", ["Rain"], tool_name="weather")]
    own = answer(engine, build_request(turns, temperature=0, max_tokens=6))
    assert (second.choices[0].message.content, second.usage.prompt_tokens) == (own.text, own.usage.prompt_tokens)


def test_reasoning_is_kept_apart_and_can_be_turned_off(client):
    call = {"model": "thinker", "messages": HELLO, "max_tokens": 4}
    limit = {"extra_body": {"max_reasoning_tokens": 6}}
    whole = client.chat.completions.create(**call, **limit)
    deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**call, **limit, stream=True)]
    reasoning = "".join(getattr(delta, "reasoning_content", "") for delta in deltas)
    assert reasoning == whole.choices[0].message.reasoning_content != ""
    assert "".join(delta.content or "" for delta in deltas) == whole.choices[0].message.content
    assert not client.chat.completions.create(**call, reasoning_effort="none").choices[0].message.model_extra


def test_a_response_streams_its_events_in_order(client):
    call = {"model": "thinker", "input": "Hello", "instructions": "Be brief.", "max_output_tokens": 4}
    call |= {"include": ["message.output_text.logprobs"], "extra_body": {"max_reasoning_tokens": 6}}
    whole, events = client.responses.create(**call), list(client.responses.create(**call, stream=True))
    names = [event.type.removeprefix("response.") for event in events]
    item = "output_item.added content_part.added {0}.delta {0}.done content_part.done output_item.done"
    order = f"created in_progress {item.format('reasoning_text')} {item.format('output_text')} incomplete"
    assert [name for name, before in zip(names, ["", *names], strict=False) if name != before] == order.split()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == whole.output_text
    for response in (whole, events[-1].response):
        reasoning, message = response.output
        assert reasoning.content[0].text and len(message.content[0].logprobs) == 4
        assert response.incomplete_details.reason == "max_output_tokens"
        assert response.usage.output_tokens == response.usage.output_tokens_details.reasoning_tokens + 4


def test_a_response_parses_a_picture(client, circle):
    content = [{"type": "input_image", "image_url": data_url(circle)}, {"type": "input_text", "text": QUESTION}]
    call = {"model": "smolvlm", "input": [{"role": "user", "content": content}], "text_format": Drawing}
    with client.responses.stream(**call) as stream:
        streamed = stream.get_final_response()
    for response in (client.responses.parse(**call), streamed):
        assert response.output_parsed == Drawing(circle_colour="red") and response.lfm["confidence"] > 0.5


def test_a_responses_call_and_its_output_are_one_conversation(client):
    tools = [{"type": "function", "strict": True} | WEATHER]
    with client.responses.stream(
        model="tiny", input=HELLO, tools=tools, tool_choice="required", parallel_tool_calls=False
    ) as stream:
        [call] = stream.get_final_response().output
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
    response = client.responses.create(model="tiny", input=[*HELLO, call, output], temperature=0, max_output_tokens=6)
    function = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": call.arguments}}
    turns = [{"role": "assistant", "tool_calls": [function]}, {"role": "tool", "tool_call_id": "a", "content": "Rain"}]
    chat = client.chat.completions.create(model="tiny", messages=[*HELLO, *turns], temperature=0, max_tokens=6)
    assert response.output_text == chat.choices[0].message.content
    assert response.usage.input_tokens == chat.usage.prompt_tokens


def test_embeddings_are_the_engines_own(client, engine, circle):
    lenient = client.with_options()
    lenient._strict_response_validation = False  # Its check does not allow for the base64 that it asks for.
    [picture] = lenient.embeddings.create(model="tiny-image", input=data_url(circle)).data
    np.testing.assert_array_equal(np.float32(picture.embedding), engine.embed_image(circle))
    texts = client.embeddings.create(model="tiny", input=["a cat", "a dog"], encoding_format="float")
    np.testing.assert_array_equal(np.float32(texts.data[1].embedding), engine.embed("a dog"))
    assert texts.usage.prompt_tokens == engine.count_tokens(ask("a cat")) + engine.count_tokens(ask("a dog"))


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_chat_openai_works_unchanged(server, circle, use_responses_api):
    settings = {"base_url": f"{server.address}/v1", "api_key": "unused", "use_responses_api": use_responses_api}
    chat, message = ChatOpenAI(model="smolvlm", **settings), HumanMessage(about(circle)[0]["content"])
    assert chat.with_structured_output(Drawing).invoke([message]) == Drawing(circle_colour="red")
    assert "red" in "".join(chunk.text for chunk in chat.stream([message])).lower()
    called = ChatOpenAI(model="tiny", **settings).bind_tools([WEATHER], tool_choice="weather").invoke("Hello")
    assert called.tool_calls[0]["args"]["city"] in ("Oslo", "Rome")


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"n": 2}, "n"),
        ({"logit_bias": {"5": 10}}, "logit_bias"),
        ({"extra_body": {"temprature": 1}}, "temprature"),
        ({"temperature": -1}, "temperature"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": {"json_schema": {"name": "a", "schema": {}}}}, "response_format.type"),
        ({"messages": [{"role": "robot", "content": "Hello"}]}, "messages.0.role"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_an_option_that_cannot_be_followed_is_named(client, given, named, stream):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(**{"model": "tiny", "messages": HELLO, "stream": stream} | given)
    assert raised.value.param == named and named in raised.value.body["message"]


def test_stored_responses_are_refused(client):
    with pytest.raises(openai.BadRequestError, match="stores nothing") as raised:
        client.responses.create(model="tiny", input="And then?", previous_response_id="resp_1")
    assert raised.value.param == "previous_response_id"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"input": [{"id": "msg_1"}]}, "stores nothing"),
        ({"input": []}, "nothing to answer"),
        ({"input": ["Hello"]}, "input.0 must be an object"),
        ({"input": "Hello", "reasoning": {"mode": "pro"}}, "reasoning.mode"),
    ],
)
def test_a_response_that_cannot_be_given_says_why(client, given, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.responses.create(model="tiny", **given)


def test_too_many_tokens_have_openais_code(client):
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(model="tiny", input="Hello", max_output_tokens=10**6, stream=True)
    assert raised.value.code == "context_length_exceeded"
