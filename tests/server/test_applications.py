"""Requests with the members that four applications send. The applications themselves are not run."""

import asyncio
import json
import re
from pathlib import Path

import ollama
import pytest
import yaml

from support import record
from support.serving import data_url, in_base64

MANUAL = Path(__file__).parents[2] / "docs/server-clients.md"
QUESTION = "What colour is the circle?"
COLOUR = record(colour={"type": "string", "enum": ["red", "green", "blue"]})


def test_home_assistant(server, circle):
    """As in homeassistant/components/ollama/entity.py. A tool's result has neither an id nor a name."""

    async def chat(model, messages, **more):
        client = ollama.AsyncClient(server.address)
        assert model in {listed["model"] for listed in (await client.list())["models"]}
        settings = {"keep_alive": "-1.0s", "options": {"num_ctx": 8192.0}, "think": False, "stream": True}
        parts = [part async for part in await client.chat(model=model, messages=messages, **settings, **more)]
        assert parts[-1]["done"]
        return "".join(part["message"]["content"] for part in parts)

    picture = ollama.Message(role="user", content=QUESTION, images=[ollama.Image(value=circle)])
    assert json.loads(asyncio.run(chat("smolvlm", [picture], format=COLOUR))) == {"colour": "red"}
    parameters = {"type": "object", "properties": {"name": {"type": "string"}}, "required": []}
    tools = [{"type": "function", "function": {"name": "HassTurnOn", "parameters": parameters}}]
    call = ollama.Message.ToolCall(function={"name": "HassTurnOn", "arguments": {"name": "Lamp"}})
    history = [
        ollama.Message(role="system", content="You control a house."),
        ollama.Message(role="user", content="Turn on the lamp. Then say whether that worked."),
        ollama.Message(role="assistant", tool_calls=[call]),
        ollama.Message(role="tool", content='{"success": true}'),
    ]
    worked = asyncio.run(chat("tiny", history, tools=tools, format=record(worked={"type": "boolean"})))
    assert json.loads(worked).keys() == {"worked"}


def test_frigate_as_an_ollama_client(server, circle):
    """As in frigate/genai/plugins/ollama.py, which always sends these three options."""
    client = server.ollama()
    assert "thinking" not in client.show("smolvlm").get("capabilities")
    options = {"temperature": 0.5, "repeat_penalty": 1.05, "presence_penalty": 0.3}
    reply = client.generate("smolvlm", QUESTION, images=[circle, circle], format=COLOUR, options=options)
    assert json.loads(reply["response"])["colour"] in ("red", "green", "blue") and reply["prompt_eval_count"] > 128


def test_frigate_as_an_openai_client(server, circle):
    """As in frigate/genai/plugins/openai.py."""
    picture = {"type": "image_url", "image_url": {"url": data_url(circle), "detail": "low"}}
    schema = {"name": "review", "strict": True, "schema": COLOUR | {"additionalProperties": False}}
    completion = server.openai().chat.completions.create(
        model="smolvlm",
        messages=[{"role": "user", "content": [{"type": "text", "text": QUESTION}, picture, picture]}],
        response_format={"type": "json_schema", "json_schema": schema},
    )
    assert json.loads(completion.choices[0].message.content) == {"colour": "red"}


def test_frigate_with_the_manuals_settings_gets_an_answer_that_is_cut_short(server):
    """Frigate passes its `runtime_options` to every call, with a schema or without one."""
    [block] = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    call = {"model": "tiny", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40, "temperature": 0}
    call |= yaml.safe_load(block)["genai"]["lfm"]["runtime_options"]
    schema = {"name": "review", "schema": record(scene={"type": "string", "minLength": 5})}
    create = server.openai().chat.completions.create
    review = create(**call, response_format={"type": "json_schema", "json_schema": schema})
    assert review.lfm["closed"] and json.loads(review.choices[0].message.content)["scene"]
    assert create(**call).usage.completion_tokens > 0


def test_paperless_gpt(server, circle):
    """As langchaingo writes them for ocr/llm_provider.go. It leaves out `stream`, and always reads JSON lines."""
    options = {"num_ctx": 8192, "top_k": 1, "num_predict": 20, "temperature": 0}
    message = {"role": "user", "content": QUESTION, "images": [in_base64(circle)]}
    reply = server.post("/api/chat", model="smolvlm", messages=[message], format="", options=options)
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert "red" in "".join(json.loads(line)["message"]["content"] for line in reply.iter_lines()).lower()
    content = [{"type": "image_url", "image_url": {"url": data_url(circle)}}, {"type": "text", "text": QUESTION}]
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_completion_tokens": 20}
    [choice] = server.post("/v1/chat/completions", model="smolvlm", **body).json()["choices"]
    assert "red" in choice["message"]["content"].lower()
    options = {"think": True, "num_predict": 2, "max_reasoning_tokens": 6}
    assert '"thinking":' in server.post("/api/chat", model="thinker", messages=[message], options=options).text


@pytest.mark.parametrize("protocol", ["openai", "ollama"])
def test_open_webui(server, circle, protocol):
    """As in backend/open_webui/utils/payload.py, with the settings of a chat filled in."""
    settings = {"temperature": 0.1, "top_p": 0.9, "min_p": 0.0, "seed": 0, "stop": ["###"], "frequency_penalty": 0.1}
    if protocol == "openai":
        content = [{"type": "text", "text": QUESTION}, {"type": "image_url", "image_url": {"url": data_url(circle)}}]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 20, "logit_bias": {}, **settings}
        events = server.post("/v1/chat/completions", model="smolvlm", stream=True, **body).text.split("\n\n")
        assert events[-2:] == ["data: [DONE]", ""]
        deltas = [json.loads(event.removeprefix("data: "))["choices"][0]["delta"] for event in events[:-2]]
    else:
        body = {"messages": [{"role": "user", "content": QUESTION, "images": [in_base64(circle)]}], "num_predict": 20}
        body |= {"options": settings | {"num_ctx": 2048, "num_batch": 512, "num_keep": 24}, "metadata": {"a": 1}}
        lines = server.post("/api/chat", model="smolvlm", stream=True, keep_alive=None, **body).iter_lines()
        deltas = [json.loads(line)["message"] for line in lines]
    assert "red" in "".join(delta.get("content", "") for delta in deltas).lower()
