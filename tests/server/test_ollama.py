"""Ollama's routes, through the real ollama package and ChatOllama."""

import json
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np
import ollama
import pytest
from langchain_core.messages import HumanMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings
from pydantic import BaseModel

from lfm_tasks import Image, Message
from lfm_tasks.answer import answer
from lfm_tasks.request import build_request
from support import record
from support.serving import data_url

HELLO = [{"role": "user", "content": "Hello"}]
QUESTION = "What colour is the circle?"


class Drawing(BaseModel):
    circle_colour: Literal["red", "green", "blue"]


@pytest.fixture(scope="module")
def client(server):
    return server.ollama()


def test_models_are_described_without_being_fetched(client, server):
    sizes = {model.model: model.size for model in client.list().models}
    assert sizes["smolvlm"] > 10**8 and sizes["lfm3-vl"] == 0
    assert client.show("smolvlm:latest").modelinfo == {"general.architecture": "llama", "llama.context_length": 8192}
    assert client.show("lfm3-vl").capabilities == ["completion", "tools", "vision", "thinking"]
    assert client.show("smollm").capabilities == ["completion", "tools"]
    assert server.http.get("/api/version").json()["version"].count(".") == 2


def test_chat_and_generate_give_the_engines_own_answer(client, engine, circle):
    turns = [Message("system", ["Be brief."]), Message("user", [Image.open(circle), QUESTION])]
    own = answer(engine, build_request(turns, temperature=1, seed=4, top_k=5, repetition_penalty=1.3, max_tokens=9))
    options = {"temperature": 1, "seed": 4, "top_k": 5, "repeat_penalty": 1.3, "num_predict": 9, "num_gpu": 0}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION, "images": [circle]}]
    chat = {"model": "tiny", "messages": messages, "options": options, "logprobs": True}
    generate = {"model": "tiny", "prompt": QUESTION, "system": "Be brief.", "images": [circle], "options": options}
    generate |= {"top_logprobs": 2}
    for parts in ([client.chat(**chat)], list(client.chat(**chat, stream=True)), [client.generate(**generate)],
                  list(client.generate(**generate, stream=True))):  # fmt: skip
        assert "".join(part.get("response") or part.get("message", {}).get("content", "") for part in parts) == own.text
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        last = parts[-1]
        assert (last.done_reason, last.prompt_eval_count, last.eval_count) == ("length", own.usage.prompt_tokens, 9)
        assert len(last.logprobs) == 9 and last.total_duration > last.eval_duration > 0


def test_a_format_gives_valid_json_and_confidence(client, server, circle):
    reply = client.generate("smolvlm", QUESTION, images=[circle], format=Drawing.model_json_schema())
    assert Drawing.model_validate_json(reply.response).circle_colour == "red"
    options = {"on_length": "close", "num_predict": 20}
    reply = server.post("/api/chat", model="tiny", messages=HELLO, format="json", options=options, stream=False).json()
    assert isinstance(json.loads(reply["message"]["content"]), dict) and reply["lfm"]["strategy"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tools_arguments_are_an_object(client, stream):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": record(city={"enum": ["Oslo"]})}}]
    options = {"tool_choice": "required", "parallel_tool_calls": False}
    reply = client.chat("tiny", HELLO, tools=tools, options=options, stream=stream)
    [call] = [call for part in (reply if stream else [reply]) for call in part.message.tool_calls or ()]
    assert (call.function.name, call.function.arguments) == ("weather", {"city": "Oslo"})


def test_think_turns_reasoning_on_and_off(client):
    options = {"num_predict": 3}
    assert client.chat("thinker", HELLO, think=True, options=options | {"max_reasoning_tokens": 5}).message.thinking
    assert not client.chat("thinker", HELLO, think=False, options=options).message.thinking
    assert client.chat("tiny", HELLO, think=False, options=options).done
    with pytest.raises(ollama.ResponseError, match="tiny does not support thinking"):
        client.chat("tiny", HELLO, think=True)


def test_an_empty_request_loads_or_unloads_a_model(client, server):
    assert client.generate("other", keep_alive="1h30m").done_reason == "load"
    [model] = [model for model in client.ps().models if model.model == "other"]
    assert timedelta(minutes=80) < model.expires_at - datetime.now(UTC) <= timedelta(minutes=90)
    assert client.chat("other", keep_alive=0).done_reason == "unload"
    assert "other" not in server.loaded()


def test_a_prompt_at_the_wrong_route_is_not_taken_for_an_empty_request(server):
    for path, name, value in (("/api/chat", "prompt", "Hello"), ("/api/generate", "messages", HELLO)):
        reply = server.post(path, model="tiny", **{name: value})
        assert reply.status_code == 400 and reply.json()["error"].startswith(name)


def test_numbers_are_read_as_ollama_reads_them(server):
    options = {"num_predict": 3.0, "top_k": 40.0, "seed": -1.0, "temperature": 0}
    reply = server.post("/api/chat", model="tiny", messages=HELLO, options=options, num_predict=-1, stream=False)
    assert reply.json()["eval_count"] == 3


def test_a_text_that_begins_like_a_data_url_is_embedded_as_text(client, engine):
    [vector] = client.embed("tiny", "Data: rows, columns").embeddings
    np.testing.assert_array_equal(np.float32(vector), engine.embed("Data: rows, columns"))


def test_embeddings_are_the_engines_own(client, server, engine, circle):
    [vector] = client.embed("tiny", data_url(circle)).embeddings
    np.testing.assert_array_equal(np.float32(vector), engine.embed_image(circle))
    vector = OllamaEmbeddings(model="tiny", base_url=server.address).embed_query("a cat")
    np.testing.assert_array_equal(np.float32(vector), engine.embed("a cat"))
    for given, cause in (({"input": ["a cat", data_url(circle)]}, "one kind"), ({"input": "a", "dimensions": 8}, "64")):
        with pytest.raises(ollama.ResponseError, match=cause):
            client.embed("tiny", **given)


def test_chat_ollama_works_unchanged(server, circle):
    chat = ChatOllama(model="smolvlm", base_url=server.address, validate_model_on_init=True)
    message = HumanMessage([{"type": "text", "text": QUESTION}, {"type": "image_url", "image_url": data_url(circle)}])
    assert chat.with_structured_output(Drawing).invoke([message]) == Drawing(circle_colour="red")
    reply = chat.invoke([message])
    assert "red" in reply.text.lower() and reply.usage_metadata["input_tokens"] > 64


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"options": {"mirostat": 2}}, "mirostat"),
        ({"options": {"repeat_last_n": 64}}, "repeat_last_n"),
        ({"options": {"num_predict": "many"}}, "num_predict"),
        ({"suffix": "The end."}, "suffix"),
        ({"template": "{{ .Prompt }}"}, "template"),
        ({"context": [1, 2]}, "context"),
        ({"keep_alive": "soon"}, "keep_alive"),
    ],
)
def test_an_option_that_cannot_be_followed_is_named(client, given, named):
    with pytest.raises(ollama.ResponseError, match=f"^{named} ") as raised:
        list(client.generate("tiny", "Hello", stream=True, **given))
    assert raised.value.status_code == 400


def test_options_that_are_off_or_tune_ollama_change_nothing(client):
    plain = {"temperature": 0, "num_predict": 5}
    idle = {"mirostat": 0, "tfs_z": 1.0, "typical_p": 1, "seed": -1, "num_ctx": 2, "num_thread": 64, "use_mmap": False}
    with_them = client.generate("tiny", "Hello", options=plain | idle)
    assert with_them.response == client.generate("tiny", "Hello", options=plain).response
