import asyncio
import json
import subprocess
import sys
import threading

import llm as llm_library
import pytest

from lfm_tasks import Message, Request, Sampling
from support import ask, noise, picture, record
from support.cli import llm
from support.hub import Quiet, serving
from support.random_models import edit_weights, write_lfm

SHORT = ["-o", "temperature", "0", "-o", "max_tokens", "6"]
GREEDY = {"temperature": 0, "max_tokens": 6}


@pytest.fixture
def photo(tmp_path):
    noise().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def last_log():
    return json.loads(llm("logs", "-n", "1", "--json")[0])[0]


def test_a_picture_is_answered_and_logged(tiny, photo, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))  # A new store has no cached image features.
    out, err = llm("-m", tiny, "-a", photo, "What is this?", "-u", *SHORT)
    assert out == engine.generate(ask(picture(), "What is this?", **GREEDY)).text + "\n"
    assert "Token usage" in err
    log = last_log()
    details = log["response_json"]
    assert (log["output_tokens"], details["finish_reason"], details["revision"]) == (6, "length", engine.revision)
    assert details["timings"]["vision_seconds"] > 0


def test_a_system_prompt_stdin_and_several_pictures_arrive(tiny, photo, engine):
    out, _ = llm("-m", tiny, "-s", "Be brief.", "-a", photo, "-a", photo, *SHORT, stdin=b"Compare")
    labelled = ["Media-1\n", picture(), "\n", "Media-2\n", picture(), "\n", "Compare"]  # LFM's input form.
    turns = [Message("system", ["Be brief."]), Message("user", labelled)]
    assert out == engine.generate(Request(turns, sampling=Sampling(**GREEDY))).text + "\n"
    assert last_log()["input_tokens"] == engine.count_tokens(Request(turns))


def test_a_piped_picture_with_no_words_gets_a_question(tiny, photo, engine):
    llm("-m", tiny, "-a", "-", *SHORT, stdin=photo.read_bytes())
    assert last_log()["input_tokens"] == engine.count_tokens(ask(picture(), "Describe the image."))


def test_a_conversation_continues_with_its_picture_and_a_new_system_prompt(tiny, photo, engine):
    first, _ = llm("-m", tiny, "-s", "Old.", "-a", photo, "One", *SHORT)
    llm("-c", "-s", "A newer one.", "Two", *SHORT)
    turns = [("system", ["A newer one."]), ("user", [picture(), "One"]), ("assistant", [first[:-1]]), ("user", ["Two"])]
    assert last_log()["input_tokens"] == engine.count_tokens(Request([Message(*turn) for turn in turns]))
    photo.unlink()
    assert str(photo) in llm("-c", "Three", code=1)[1]


@pytest.mark.slow
def test_a_logged_command_does_not_encode_a_picture_twice(tiny, photo, tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))
    arguments = ["-m", tiny, "-a", photo, "Hi", *SHORT]
    expected, _ = llm(*arguments, "--no-log")
    assert not list(tmp_path.glob("store/*/pictures/*"))

    def encodes():
        assert llm(*arguments)[0] == expected
        return last_log()["response_json"]["timings"]["vision_seconds"] > 0

    assert [encodes(), encodes()] == [True, False]
    [kept] = tmp_path.glob("store/*/pictures/*")
    kept.write_bytes(kept.read_bytes()[:-4] + b"torn")
    assert encodes()


def test_chat_keeps_its_history(tiny):
    llm("chat", "-m", tiny, *SHORT, stdin=b"One\nTwo\nexit\n")
    first, second = json.loads(llm("logs", "-n", "2", "--json")[0])
    assert second["input_tokens"] > first["input_tokens"] + 6


def test_both_schema_flags_work(tiny, photo):
    assert set(json.loads(llm("-m", tiny, "-a", photo, "--schema", "red bool, big bool")[0])) == {"red", "big"}
    out, _ = llm(
        "-m", tiny, "Hi", "--schema-multi", "red bool, big bool", "-o", "on_length", "close", "-o", "max_tokens", "60"
    )
    assert all(set(item) == {"red", "big"} for item in json.loads(out)["items"])


@pytest.mark.slow
def test_a_cut_answer_is_an_error_or_a_flagged_close(tiny):
    schema = json.dumps(
        record(story={"type": "string", "pattern": "^[a-z]*$"}, more={"type": "string", "pattern": "^[a-z]*$"})
    )
    arguments = ["-m", tiny, "Hi", "--schema", schema, "-o", "max_tokens", "22"]
    out, err = llm(*arguments, code=1)
    assert not out and "max_tokens" in err
    out, err = llm(*arguments, "-o", "on_length", "close")
    assert list(json.loads(out)) == ["story", "more"] and "closed early" in err
    assert (last_log()["response_json"]["finish_reason"], last_log()["response_json"]["closed"]) == ("length", True)


def test_a_hopeless_schema_is_refused_before_any_download():
    schema = json.dumps(record(name={"type": "string", "pattern": "^(?!a"}))
    _, err = llm("-m", "lfm-vl", "Hi", "--schema", schema, code=1, env={"HF_HUB_OFFLINE": "1"})
    assert "pattern '^(?!a' at #/properties/name" in err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["temperature", "-1"], "from 0 to 100"),
        (["temprature", "1"], "temprature"),
        (["detail", "hi"], "auto, low, high"),
    ],
)
def test_a_bad_option_is_an_error(tiny, option, message):
    assert message in llm("-m", tiny, "Hi", "-o", *option, code=1)[1]


@pytest.mark.parametrize("choices", ["red, dark blue", '["red", "dark blue"]'])
def test_list_options_are_read_from_text(tiny, choices):
    assert llm_library.get_model(tiny).prompt("Hi", options={"choices": choices}).text() in ("red", "dark blue")


def test_a_url_and_a_pdf_can_be_attached(tiny, photo, tmp_path):
    class Photo(Quiet):
        def do_GET(self):
            self.reply(photo.read_bytes())

    noise().save(tmp_path / "two.pdf", save_all=True, append_images=[noise(seed=1)])
    with serving(Photo) as server:
        attachments = [
            llm_library.Attachment(url=f"{server.url}/a"),
            llm_library.Attachment(path=str(tmp_path / "two.pdf")),
        ]
        response = llm_library.get_model(tiny).prompt(
            "Hi", attachments=attachments, options={"detail": "low", **GREEDY}
        )
        assert response.json()["images"] == 3


def test_the_async_model_answers_alike_and_stops_when_cancelled(tiny, engine):
    model = llm_library.get_async_model(tiny)

    async def cancel_midway():
        endless = {"temperature": 0.6, "min_p": 0, "repetition_penalty": 3, "max_tokens": 30000, "seed": 1}
        started = asyncio.Event()

        async def read():
            async for _ in model.prompt("Hi", options=endless):
                started.set()

        task = asyncio.create_task(read())
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        for thread in [thread for thread in threading.enumerate() if thread.name == "llm-lfm"]:
            thread.join(5)
            assert not thread.is_alive()
        return await model.prompt("Hi", options=GREEDY).text()

    assert asyncio.run(cancel_midway()) == engine.generate(ask("Hi", **GREEDY)).text


def test_listing_models_imports_nothing_heavy():
    heavy = "onnxruntime onnx llguidance jsonschema PIL langchain_core tokenizers huggingface_hub jinja2 tomlkit"
    heavy += " starlette uvicorn lfm_tasks.request lfm_tasks.image"
    script = (
        "import sys, llm.cli; llm.cli.cli(['models', '--options'], standalone_mode=False);"
        f"print('heavy:', [name for name in {heavy.split()} if name in sys.modules])"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "LFM: lfm-vl\n" in out and "Most tiles for one picture" in out and "heavy: []" in out


@pytest.mark.slow
def test_models_are_added_pulled_listed_and_removed(tmp_path, user_folder):
    folder = write_lfm(tmp_path / "my model")
    llm("lfm", "add", "mine", folder, "--precision", "fp32")
    assert "LFM: mine" in llm("models")[0]
    llm("lfm", "pull", "mine")
    assert [line.split()[:4] for line in llm("lfm", "models")[0].splitlines()][-1] == ["mine", "fp32", "2", "MiB"]
    assert "2 MiB" in llm("lfm", "remove", "mine")[0]
    assert "mine" not in llm("lfm", "models")[0] and (folder / "model.safetensors").exists()
    assert "neither a folder nor a hub id" in llm("lfm", "add", "mine", tmp_path / "absent", code=1)[1]
    assert "already names" in llm("lfm", "add", "gpt-4o", folder, code=1)[1]


@pytest.mark.slow
def test_check_fails_for_a_model_that_ignores_its_pictures(tmp_path, tiny):
    assert "Wrong image features change the answers" in llm("lfm", "check", tiny, "--quick")[0]

    def blind(weights):
        for kind in ("weight", "bias"):
            weights[f"model.multi_modal_projector.linear_2.{kind}"].fill(0)

    out, err = llm("lfm", "check", edit_weights(write_lfm(tmp_path), blind), code=1)
    assert "not using its pictures" in err and "shuffled features change NOTHING" in out and "Strategies" not in out


@pytest.mark.slow
def test_smolvlm_passes_its_check(smolvlm):
    out, _ = llm("lfm", "check", "smolvlm", "--quick")
    assert "4 of 4 answers are as expected" in out
    assert all(heading in out for heading in ("Top 8 first-step logits", "Drift from fp32", "tokens/s"))
