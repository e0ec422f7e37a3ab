"""Tasks on another provider's model. The tests use OpenAI's real client, with a server on loopback."""

import asyncio
import base64
import io
import json

import PIL.Image
import pydantic
import pytest
from langchain_openai import ChatOpenAI
from llm import Model

from langchain_lfm import ChatLFM, LangChainEngine, image_block, task_runnable
from lfm_tasks import (
    Image,
    JsonTask,
    Lark,
    Message,
    ModelError,
    ParseError,
    Regex,
    Request,
    RequestError,
    TextTask,
    Truncated,
    UnsupportedGrammar,
    classify,
    run,
    run_folder,
)
from lfm_tasks.presets import Classify
from llm_lfm import LLMEngine, OnnxEngine
from support import noise, record
from support.cli import llm
from support.documents import pdf_with_text
from support.provider import providing


class Pet(pydantic.BaseModel):
    legs: int = pydantic.Field(description="how many legs it has")


TASK = JsonTask("Look.", Pet)


@pytest.fixture
def provider(user_folder, monkeypatch):
    with providing(user_folder, monkeypatch) as server:
        yield server


@pytest.fixture(params=["llm", "LangChain"])
def connect(request, provider):
    def connect(*replies, native, **settings):
        provider.replies[:] = replies
        if request.param == "llm":
            return LLMEngine("native" if native else "loose", **settings)
        profile = {"structured_output": native}
        chat = ChatOpenAI(model="far", base_url=provider.url, api_key="unused", profile=profile, max_retries=0)
        return LangChainEngine(chat, **settings)

    return connect


def test_a_native_schema_is_used_and_the_picture_arrives_upright(connect, provider):
    (tags := PIL.Image.Exif())[0x0112] = 6
    noise(96, 64).save(file := io.BytesIO(), "JPEG", exif=tags)
    outcome = run(TASK, connect('{"legs": 4}', native=True), file.getvalue(), temperature=0.5)
    assert (outcome.value, outcome.result.usage.prompt_tokens) == (Pet(legs=4), 11)
    [body] = provider.bodies
    assert "legs" in body["response_format"]["json_schema"]["schema"]["properties"] and body["temperature"] == 0.5
    [url] = [part["image_url"]["url"] for part in body["messages"][0]["content"] if part["type"] == "image_url"]
    assert PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (64, 96)


def test_otherwise_the_schema_is_described_and_retried_once(connect, provider):
    assert run(TASK, connect('{"legs": "four"}', '```json\n{"legs": 4}\n```', native=False)).value == Pet(legs=4)
    first, second = provider.bodies
    assert "response_format" not in first and "how many legs it has" in first["messages"][0]["content"]
    assert "$.legs" in second["messages"][-1]["content"]
    with pytest.raises(ParseError) as caught:
        run(TASK, connect("one", "two", "three", native=False))
    assert caught.value.raw == "two"


def test_a_hosted_model_reads_a_document_in_a_job_with_evidence(connect, provider, tmp_path):
    (path := tmp_path / "bill.pdf").write_bytes(pdf_with_text([[(50, 50, "Terms")], [(50, 50, "Total: 1.234,56 €")]]))
    task, rows = JsonTask("Read.", record(total={"type": "number"})), []
    engine = connect(*['{"total": 1234.56}'] * 3, native=True)
    run_folder(task, engine, path, on_row=rows.append, per="document", strategy="grounded", locale="de-DE")
    [row] = rows
    assert (row["value"], row["error"]) == ({"total": 1234.56}, None) and row["evidence"]["total"]["page"] == 2


def test_strict_refuses_what_cannot_be_enforced(connect, provider):
    for call in (
        lambda: run(TASK, connect(native=False, strict=True)),
        lambda: run(TASK, connect(native=False), strict=True),
        lambda: run(TextTask("Hi", Lark('start: "a"')), connect(native=True)),
    ):
        with pytest.raises(UnsupportedGrammar):
            call()
    assert not provider.bodies


def test_regexes_and_labels_are_checked(connect):
    assert run(TextTask("Hi", Regex(r"\d+")), connect("many", " 12\n", native=True)).value == "12"
    assert classify(connect('{"category": "dog"}', native=True), noise(), labels=["cat", "dog"]).value == "dog"


@pytest.mark.parametrize("native", [True, False])
def test_a_cut_answer_is_truncated(connect, native):
    with pytest.raises(Truncated) as caught:
        run(TASK, connect('{"legs": 12...', native=native), max_tokens=5)
    assert caught.value.partial == '{"legs": 12'


def test_failures_and_options_that_it_lacks_are_errors(connect):
    with pytest.raises(ModelError, match="no credit"):
        run(TASK, connect(native=True))
    with pytest.raises(RequestError, match="no option like detail"):
        run(TASK, connect(native=True), detail="low")


def test_a_folder_is_answered_again_only_if_a_setting_changes_answers(provider, tmp_path):
    noise().save(tmp_path / "a.png")
    provider.replies[:] = ["A cat."] * 9

    def answered(chat):
        return run_folder(
            TextTask("Look."), LangChainEngine(chat), [tmp_path / "a.png"], out=tmp_path / "a.jsonl"
        ).answered

    def chat(**settings):
        return ChatOpenAI(**{"model": "far", "base_url": provider.url, "api_key": "first-secret"} | settings)

    assert [answered(chat(temperature=value)) for value in (0, 0, 1)] == [1, 0, 1]
    moved = chat(
        temperature=1, api_key="secret", default_headers={"X-Id": "secret"}, timeout=9, max_retries=1, tags=["a"]
    )
    assert answered(moved) == 0 and "secret" not in LangChainEngine(moved).fingerprint
    moved.extra_body = {"top_k": 3}
    assert answered(moved) == 1
    assert "secret" not in LangChainEngine(chat(base_url="http://me:secret@127.0.0.1/v1?key=secret")).fingerprint
    # With no fingerprint, the job hash is the one that earlier releases wrote.
    assert LangChainEngine(ChatOpenAI(model="far", api_key="unused")).fingerprint is None


def test_an_llm_name_that_is_pointed_at_another_model_gets_another_fingerprint(provider, user_folder):
    before, path = LLMEngine("loose").fingerprint, user_folder / "extra-openai-models.yaml"
    assert LLMEngine("loose").fingerprint == before != LLMEngine("loose", temperature=1).fingerprint
    path.write_text(path.read_text().replace('"far"', '"farther"'))
    assert LLMEngine("loose").fingerprint != before


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
def test_a_picture_in_any_turn_reaches_the_provider(connect, provider, role):
    messages = [Message(role, [Image.open(noise()), "Here."]), Message("user", ["What is it?"])]
    connect("A cat.", native=False).generate(Request(messages))
    assert json.dumps(provider.bodies[0]["messages"]).count("data:image/") == 1


def test_an_llm_plugin_that_ignores_messages_still_gets_the_picture():
    class Older(Model):
        model_id, attachment_types = "older", frozenset({"image/png", "image/jpeg"})

        def execute(self, prompt, stream, response, conversation):
            yield f"{prompt.system} {prompt.prompt} {len(prompt.attachments)}"

    assert run(TextTask("Look."), LLMEngine(Older()), noise(), system="Be brief.").value == "Be brief. Look. 1"
    with pytest.raises(RequestError, match=r"^Unknown option 'colour'"):
        run(TextTask("Look."), LLMEngine(Older(), colour="red"))


def test_a_template_runs_on_another_provider(provider, tmp_path):
    noise().save(tmp_path / "a.png")
    provider.replies[:] = ['{"category": "$5 note"}'] * 2
    for model in ("native", "loose"):
        out, _ = llm(
            "-t", "lfm:classify", "-p", "labels", "$5 note,coin", "-m", model, "-a", tmp_path / "a.png", "--no-stream"
        )
        assert json.loads(out) == {"category": "$5 note"}
        assert "$5 note" in json.dumps(provider.bodies[-1]["messages"])
    assert ["response_format" in body for body in provider.bodies] == [True, False]


def test_our_own_models_answer_alike_through_both_wrappers(tiny, engine):
    labels = ["cat", "dog", "red"]
    expected = classify(engine, noise(), labels=labels).probabilities
    for wrapper in (LLMEngine(tiny), LangChainEngine(ChatLFM(model=tiny))):
        assert classify(wrapper, noise(), labels=labels).probabilities == expected


def test_a_runnable_scores_the_labels_without_a_picture_once(tiny, monkeypatch):
    scored, score = [], OnnxEngine.score

    def noting(self, request, candidates):
        scored.append(len(request.images))
        return score(self, request, candidates)

    monkeypatch.setattr(OnnxEngine, "score", noting)
    runnable = task_runnable(Classify(["one label", "another label"]), ChatLFM(model=tiny))
    for seed in range(3):
        runnable.invoke(noise(seed=seed))
    assert scored.count(0) == 3  # Once for each wording.


def test_a_task_is_a_runnable(tiny, engine, tmp_path):
    noise().save(path := tmp_path / "a.png")
    runnable, expected = task_runnable(TASK, ChatLFM(model=tiny)), run(TASK, engine, path).value
    assert runnable.batch([path, str(path), image_block(path), [path]]) == [expected] * 4
    assert asyncio.run((runnable | (lambda pet: pet.legs)).ainvoke(path)) == expected.legs
