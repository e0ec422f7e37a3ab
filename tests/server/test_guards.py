"""What the server refuses."""

import copy
import json
import random
import socket

import ollama
import openai
import pytest

from llm_lfm.server.settings import MAX_BODY_BYTES, MAX_JSON_VALUES, Settings
from support import noise, record
from support.cli import llm
from support.serving import data_url, encoded, eventually, head, in_base64

HELLO = {"model": "tiny", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]"}, 200),
        ({"host": "host.docker.internal:11435"}, 200),
        ({"host": "evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"host": "["}, 403),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_web_pages_are_kept_out(server, headers, status):
    assert server.http.post("/v1/chat/completions", json=HELLO, headers=headers).status_code == status
    assert server.http.get("/api/tags", headers=headers).status_code == status


def test_a_key_and_the_settings_that_let_others_in(serve):
    site = "http://localhost:3000"
    settings = ("--allow-origin", site, "--allow-host", "AI.example", "--ignore-option", "n", "-m", "tiny")
    settings += ("--ignore-option", "think", "--ignore-option", "previous_response_id")
    with serve(*settings, LLM_LFM_API_KEY="sesame") as server:
        assert [model.id for model in server.openai("sesame").models.list()] == ["tiny"]
        assert server.ollama(headers={"Authorization": "bearer sesame"}).list().models
        for key in ("sesam", "sesame1"):
            with pytest.raises(openai.AuthenticationError):
                server.openai(key).models.list()
        with pytest.raises(ollama.ResponseError, match="API key"):
            server.ollama().list()
        assert server.http.get("/api/tags", headers={"authorization": b"Bearer s\xe9same"}).status_code == 401
        assert server.http.get("/health").json() == {"status": "ok"}

        asks = {
            "origin": site,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        assert server.http.options("/api/chat", headers=asks).headers["access-control-allow-origin"] == site
        server.http.headers.update({"authorization": "Bearer sesame", "origin": site, "host": "ai.example"})
        assert server.post("/v1/chat/completions", **HELLO, n=2).headers["access-control-allow-origin"] == site
        assert server.post("/v1/chat/completions", **HELLO, n=2).status_code == 200
        assert server.post("/api/generate", model="tiny", prompt="Hi", think=True, num_predict=1).status_code == 200
        stored = {"input": "Hi", "previous_response_id": "resp_1", "max_output_tokens": 1}
        assert server.post("/v1/responses", model="tiny", **stored).status_code == 200
        assert server.post("/v1/chat/completions", **HELLO | {"model": "other"}).status_code == 404
        assert "sesam" not in server.log()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs --api-key"),
        ({"host": "::"}, "needs --api-key"),
        ({"host": "0.0.0.0", "api_key": ""}, "one word"),
        ({"host": "example.org"}, "IP address"),
        ({"allowed_origins": ["*"]}, "one site"),
    ],
)
def test_unsafe_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Settings(**settings)


def test_a_port_in_use_is_named(server):
    port = server.address.rpartition(":")[2]
    assert "another program is using it" in llm("lfm", "serve", "--host", "127.0.0.1", "--port", port, code=1)[1]


def test_pictures_come_only_inline(server, circle, tmp_path):
    (path := tmp_path / "circle.jpg").write_bytes(circle)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for source in (f"http://127.0.0.1:{listener.getsockname()[1]}/a.jpg", str(path), path.as_uri()):
            part, item = {"type": "image_url", "image_url": {"url": source}}, {"type": "input_file", "file_url": source}
            for reply in (
                server.post("/v1/chat/completions", model="tiny", messages=[{"role": "user", "content": [part]}]),
                server.post("/v1/responses", model="tiny", input=[{"role": "user", "content": [item]}]),
                server.post("/api/generate", model="tiny", images=[source]),
                server.post("/api/embed", model="tiny-image", input=source),
            ):
                assert reply.status_code == 400 and "not inline" in reply.text
            assert server.post("/api/generate", model="tiny", prompt="Hi", format={"$ref": source}).status_code == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_models_are_only_named_and_never_managed(server, tiny_folder):
    for name in (str(tiny_folder), "HuggingFaceTB/SmolVLM-256M-Instruct", ".", ""):
        for path in ("/api/generate", "/api/show", "/api/embed"):
            assert server.post(path, model=name).status_code == 404
    for method, action in (("POST", "pull"), ("POST", "create"), ("POST", "copy"), ("DELETE", "delete")):
        reply = server.http.request(method, f"/api/{action}", json={"model": "tiny"})
        assert reply.status_code == 404 and "llm lfm add" in reply.json()["error"]
    assert server.http.get("/api/chat").status_code == 405


def test_a_large_body_is_refused_before_it_arrives(server):
    with server.connect(head("/api/chat", MAX_BODY_BYTES + 1).encode()) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    reply = server.http.post("/api/chat", content=(b" " * 2**20 for _ in range((MAX_BODY_BYTES >> 20) + 1)))
    assert reply.status_code == 413 and "64 MiB" in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (lambda: "{", 400, "not valid JSON"),
        (lambda: b"\xff\xfe\xfd", 400, "not valid JSON"),
        (lambda: "[" * 100_000, 400, "not valid JSON"),
        (lambda: "[]", 400, "JSON object"),
        (lambda: "[" + "[]," * MAX_JSON_VALUES + "0]", 413, "values"),
        (lambda: {"prompt": "a" * 1_000_001}, 400, "1,000,000"),
        (lambda: {"images": [in_base64(encoded(noise(8, 8)))] * 257}, 400, "256"),
        (lambda: {"images": [in_base64(b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\2\0")]}, 400, "limit"),
        (lambda: {"prompt": "Hi", "format": {"enum": ["a" * 1_000_001]}}, 400, "1,000,000"),
        (lambda: {"prompt": "Hi", "options": {"num_predict": 10**6}}, 400, "lower max_tokens"),
        (lambda: {"model": "missing", "prompt": "Hi"}, 500, "gone"),
    ],
)
def test_bad_input_names_its_cause(server, body, status, cause):
    content = json.dumps({"model": "tiny"} | given) if isinstance(given := body(), dict) else given
    reply = server.http.post("/api/generate", content=content)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


def test_the_log_has_a_line_for_each_request_and_none_of_its_content(server):
    before = server.log()
    server.post("/api/generate?SECRET", model="tiny", prompt="SECRET", options={"num_predict": 2, "top_k": 3})
    server.post("/api/generate", model="SECRET")
    server.post("/v1/tasks/SECRET")
    server.http.request("SECRET", "/SECRET")
    eventually(lambda: " - - 404" in server.log().removeprefix(before))
    added = server.log().removeprefix(before)
    assert "SECRET" not in added and "POST /api/generate 200 model=tiny tokens=" in added
    assert "POST /v1/tasks/{name} 404 error=task_not_found" in added


def test_no_change_to_a_valid_body_is_a_server_error(server):
    picture, schema = data_url(encoded(noise())), record(ok={"type": "boolean"})
    function = {"name": "look", "description": "Look.", "parameters": schema}
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"ok": true}'}}
    content = [{"type": "image_url", "image_url": {"url": picture, "detail": "low"}}, {"type": "text", "text": "Hi"}]
    turns = [{"role": "user", "content": content}, {"role": "assistant", "content": None, "tool_calls": [call]}]
    turns += [{"role": "tool", "tool_call_id": "a", "content": "Done"}]
    items = [{"role": "user", "content": [{"type": "input_image", "image_url": picture}]}]
    items += [{"type": "function_call", "call_id": "a", **call["function"]}]
    items += [{"type": "function_call_output", "call_id": "a", "output": "Done"}]
    common = {"model": "tiny", "stream": True, "tools": [{"type": "function", "function": function}], "logprobs": True}
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    bodies = {
        "/v1/chat/completions": common | {"messages": turns, "response_format": form, "tool_choice": "auto", "seed": 1},
        "/v1/responses": common | {"input": items, "text": {"format": form}, "reasoning": {"effort": "none"}},
        "/api/chat": common | {"messages": turns, "format": schema, "options": {"seed": 1}, "think": False},
        "/api/embed": {"model": "tiny", "input": ["a"], "keep_alive": "5m", "dimensions": 64, "options": {"seed": 1}},
    }
    odd = [None, True, -1, 2**70, 1.5, float("nan"), "", "\ud800", "data:", [], [None], [[]], {}, {"type": []}]

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    chance, statuses = random.Random(0), set()
    for path in chance.choices(list(bodies), k=300):
        body = copy.deepcopy(bodies[path])
        node, key = chance.choice(list(places(body)))
        node[key] = chance.choice(odd)
        reply = server.http.post(path, content=json.dumps(body | ({} if "embed" in path else {"max_tokens": 3})))
        assert reply.status_code < 500 and "server_error" not in reply.text, (body, server.log()[-2000:])
        statuses.add(reply.status_code)
    assert {200, 400} <= statuses
