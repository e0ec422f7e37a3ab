"""The queue, hang-ups, slow clients, the memory budget and stopping."""

import json
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from lfm_tasks import classify
from lfm_tasks.background import Abandoned, stopping_when
from llm_lfm import roster
from llm_lfm.server import models
from llm_lfm.server.errors import HttpError
from llm_lfm.server.request_queue import RequestQueue
from llm_lfm.server.settings import MAX_HELD_BYTES, STOP_SECONDS, Settings
from support import ask, picture
from support.serving import eventually, head

# Its answer would take minutes, because nothing but its length can end it.
ENDLESS = {
    "model": "tiny",
    "prompt": "Hi",
    "options": {"regex": "[a-z]{30000}", "num_predict": 31_000, "temperature": 9},
}
SHORT = {"model": "tiny", "prompt": "Hi", "options": {"num_predict": 1}}


def read_all(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(65536), b""))


@pytest.fixture(scope="module")
def small(serve):
    with serve("--max-requests", 2, "--client-timeout", 1, "--keep-alive", 1) as server:
        yield server


def test_concurrent_requests_get_the_answers_that_they_would_get_alone(server, engine):
    def asked(number):
        options = {"temperature": 1, "seed": number, "num_predict": 20}
        return server.post("/api/generate", model="tiny", prompt=f"Q{number}", options=options, stream=False).json()

    with ThreadPoolExecutor(16) as pool:
        texts = [reply["response"] for reply in pool.map(asked, range(16))]
    assert texts == [engine.generate(ask(f"Q{n}", temperature=1, seed=n, max_tokens=20)).text for n in range(16)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_says_when_to_retry_and_a_hang_up_frees_it(small, stream):
    small.post("/api/generate", **SHORT)
    hang_ups = small.log().count(" 499 ")
    with small.send("/api/generate", **ENDLESS, stream=stream), small.send("/api/generate", **ENDLESS, stream=stream):
        eventually(lambda: small.post("/api/generate").status_code == 429)
        with pytest.raises(openai.RateLimitError) as raised:
            small.openai().responses.create(model="tiny", input="Hi")
        assert raised.value.response.headers["retry-after"] == "5"
        assert small.loaded() == ["tiny"]  # The routes that need no model still answer.
    eventually(lambda: small.log().count(" 499 ") == hang_ups + 2)
    eventually(lambda: not small.loaded())  # A model is unloaded only once nothing runs on it.
    assert small.post("/api/generate", **SHORT).status_code == 200


def test_leaving_after_the_last_event_is_no_hang_up(server):
    before, body = server.log(), {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "stream": True}
    for _ in range(60):
        with server.send("/v1/chat/completions", model="other", **body) as connection, connection.makefile() as lines:
            assert "data: [DONE]\n" in lines
    eventually(lambda: server.log().removeprefix(before).count("model=other") == 60)
    assert " 499 " not in server.log().removeprefix(before)


def test_waiting_bodies_are_limited_in_size():
    queue = RequestQueue(4)
    with queue.place() as first, queue.place() as second:
        first(MAX_HELD_BYTES)
        with pytest.raises(HttpError, match="512 MiB"):
            second(1)
    with queue.place() as third:
        third(MAX_HELD_BYTES)


def test_slow_clients_are_dropped(small):
    silent, in_headers = small.connect(), small.connect(b"POST /api/chat HTTP/1.1\r\nHost: 127")
    in_body = small.connect(f"{head('/api/chat', 100)}{{".encode())
    assert read_all(silent) == read_all(in_headers) == b""
    assert read_all(in_body).startswith(b"HTTP/1.1 408")


@pytest.mark.slow
def test_sigterm_lets_short_requests_finish_and_ends_long_ones(serve):
    with serve() as server:
        text = json.dumps(SHORT)
        endless, short = (
            server.send("/api/generate", **ENDLESS),
            server.connect(head("/api/generate", len(text)).encode()),
        )
        eventually(server.loaded)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "Stopping" in server.log())
        short.sendall(text.encode())
        assert b'"done":true' in read_all(short)
        assert read_all(endless).startswith(b"HTTP/1.1 503")
        assert server.process.wait(60) == 0 and server.log().endswith("Stopped.\n")


def test_a_second_ctrl_c_ends_the_running_requests_with_a_reply(serve):
    with serve() as server:
        endless = server.send("/api/generate", **ENDLESS)
        eventually(server.loaded)
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: "Stopping" in server.log())
        server.process.send_signal(signal.SIGINT)
        endless.settimeout(STOP_SECONDS / 2)
        assert read_all(endless).startswith(b"HTTP/1.1 503")
        assert server.process.wait(60) == 0


@pytest.fixture
def specs(tiny_folder, engine):
    return [roster.ModelSpec(f"budget-{number}", str(tiny_folder)) for number in range(3)]


def test_the_model_that_was_idle_longest_makes_room_and_is_freed(specs):
    served, engines = models.ServedModels(Settings(memory_mib=450)), {}  # A tiny model counts as its cache, 192 MiB.
    for spec in (specs[0], specs[1], specs[0], specs[2]):
        with served.using(spec) as engine:
            classify(engine.with_teaching_cache(), picture(), labels=["cat", "dog"])
            assert engines.setdefault(spec, weakref.ref(engine))() is engine
    assert [model.spec for model in served.loaded()] == [specs[0], specs[2]]
    assert engines[specs[1]]() is None


def test_a_busy_model_is_never_unloaded(specs, monkeypatch):
    served = models.ServedModels(Settings(memory_mib=1))

    def use_another():
        with served.using(specs[1]):
            return [model.spec for model in served.loaded()]

    with served.using(specs[0], keep_alive_seconds=-1):
        with pytest.raises(Abandoned):
            stopping_when(lambda: True).run(use_another)
        monkeypatch.setattr(models, "MEMORY_WAIT_SECONDS", 0)
        with pytest.raises(HttpError, match="raise --memory"):
            use_another()
    assert use_another() == [specs[1]]
