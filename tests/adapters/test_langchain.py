import asyncio
import base64
import io
import pickle
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pydantic.v1
import pytest
from langchain_core import exceptions
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

import lfm_tasks
from langchain_lfm import ChatLFM, image_block
from support import ask, noise, picture, record
from support.hub import Quiet, serving

noise().save(file := io.BytesIO(), "PNG")
PNG = file.getvalue()
ENCODED = base64.b64encode(PNG).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"
ENDLESS = {"temperature": 0.6, "min_p": 0, "repetition_penalty": 3, "max_tokens": 30000, "seed": 1}


@pytest.fixture
def chat(tiny):
    return ChatLFM(model=tiny, temperature=0, max_tokens=8)


@pytest.fixture
def expected(engine):
    return engine.generate(ask(picture(), "Hi", temperature=0, max_tokens=8)).text


def showing(block):
    return [HumanMessage([block, {"type": "text", "text": "Hi"}])]


def test_every_way_of_calling_gives_one_answer(chat, expected):
    messages = showing(image_block(PNG))

    async def call_async():
        streamed = "".join([chunk.text async for chunk in chat.astream(messages)])
        return [streamed, (await chat.ainvoke(messages)).text, *(m.text for m in await chat.abatch([messages] * 2))]

    chunks = list(chat.stream(messages))
    texts = [chat.invoke(messages).text, "".join(chunk.text for chunk in chunks), *asyncio.run(call_async())]
    assert {*texts, *(message.text for message in chat.batch([messages] * 3))} == {expected}
    assert [bool(chunk.usage_metadata) for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


def test_a_message_carries_usage_and_metadata(chat):
    messages = [SystemMessage("Be brief."), *showing(image_block(PNG)), AIMessage("Yes"), HumanMessage("More")]
    answer = chat.invoke(messages)
    assert answer.usage_metadata["input_tokens"] == chat.get_num_tokens_from_messages(messages)
    assert answer.usage_metadata["output_tokens"] == 8
    assert {"model_name": "tiny", "finish_reason": "length", "images": 1}.items() <= answer.response_metadata.items()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": ENCODED, "mime_type": "image/png"},
        {"type": "image", "url": DATA_URL},
        {"type": "image", "url": ENCODED},
        {"type": "image", "source_type": "base64", "data": ENCODED, "mime_type": "image/png"},
        {"type": "image", "source_type": "url", "url": DATA_URL},
        {"type": "image_url", "image_url": DATA_URL},
        {"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}},
        {"type": "input_image", "image_url": DATA_URL},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
        {"type": "media", "mime_type": "image/png", "data": ENCODED},
        {"type": "media", "mime_type": "image/png", "data": PNG},
        {"type": "file", "base64": ENCODED, "mime_type": "image/png"},
    ],
    ids=lambda block: "-".join(block),
)
def test_every_spelling_of_a_picture_is_read(chat, expected, block):
    assert chat.invoke(showing(block)).text == expected


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"type": "image", "file_id": "file-1"}, "file_id"),
        ({"type": "audio", "base64": "AAAA", "mime_type": "audio/wav"}, "not 'audio'"),
        ({"type": "image", "base64": "!!", "mime_type": "image/png"}, "not valid base64"),
    ],
)
def test_a_block_that_cannot_be_used_is_an_error(chat, block, message):
    with pytest.raises(exceptions.ModelInvalidRequestError, match=message):
        chat.invoke(showing(block))


def test_a_data_url_inside_text_is_pointed_out(chat):
    with pytest.warns(lfm_tasks.TaskWarning, match="image block"):
        chat.invoke(f"Describe {DATA_URL[:200]}")


def test_paths_in_messages_are_opt_in(chat, expected, tmp_path):
    (path := tmp_path / "a b.png").write_bytes(PNG)
    for block in (
        {"type": "image", "url": str(path)},
        {"type": "image", "path": path},
        {"type": "image_url", "image_url": path.as_uri()},
    ):
        with pytest.raises(lfm_tasks.ImageError, match="allow_local_files"):
            chat.invoke(showing(block))
        assert chat.model_copy(update={"allow_local_files": True}).invoke(showing(block)).text == expected
    with pytest.raises(lfm_tasks.ImageError, match="larger than the limit"):
        ChatLFM(model="tiny", allow_local_files=True, max_file_bytes=100).invoke(showing(block))


def test_urls_are_opt_in_and_bounded(chat, expected):
    asked = []

    class Site(Quiet):
        def do_GET(self):
            asked.append(self.path)
            if self.path == "/moved":
                return self.reply(status=302, Location="/photo")
            self.reply(
                b"" if self.path == "/slow" else PNG, 404 if self.path == "/gone" else 200, Content_Length=len(PNG)
            )
            return self.path == "/slow" and self.rfile.read(1)

    with serving(Site) as server:

        def fetch(path, **settings):
            return chat.model_copy(update=settings).invoke(showing({"type": "image", "url": server.url + path})).text

        with pytest.raises(lfm_tasks.ImageError, match="allow_urls"):
            fetch("/photo")
        assert not asked
        assert fetch("/moved", allow_urls=True) == fetch("/café photo", allow_urls=True) == expected
        for path, settings, message in [
            ("/gone", {}, "404"),
            ("/slow", {"fetch_seconds": 0.2}, "timed out"),
            ("/photo", {"max_file_bytes": 100}, "larger than the limit"),
        ]:
            with pytest.raises(lfm_tasks.ImageError, match=message):
                fetch(path, allow_urls=True, **settings)


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    asleep: bool


class OldPet(pydantic.v1.BaseModel):
    kind: Literal["cat", "dog"]
    asleep: bool


class PetDict(TypedDict):
    kind: Annotated[Literal["cat", "dog"], ..., "The species"]
    asleep: NotRequired[bool | None]


PET_SCHEMA = record(kind={"enum": ["cat", "dog"]})


@pytest.mark.parametrize("method", ["json_schema", "function_calling", "json_mode"])
@pytest.mark.parametrize("schema", [Pet, OldPet, PetDict, PET_SCHEMA, {"name": "pet", "parameters": PET_SCHEMA}])
def test_structured_output_gives_the_asked_type(tiny, schema, method):
    structured = ChatLFM(model=tiny).with_structured_output(schema, method=method)
    value = structured.invoke(showing(image_block(PNG)))
    assert type(value) is (schema if schema in (Pet, OldPet) else dict)
    assert dict(value)["kind"] in ("cat", "dog")
    assert list(structured.stream(showing(image_block(PNG)))) == [value]


def test_include_raw_gives_the_message_too(tiny):
    out = asyncio.run(ChatLFM(model=tiny).with_structured_output(Pet, include_raw=True).ainvoke("Hi"))
    assert out["parsing_error"] is None and out["parsed"] == Pet.model_validate_json(out["raw"].text)


def test_a_cut_answer_is_never_repaired(tiny):
    letters = {"type": "string", "pattern": "^[a-z]*$"}
    schema, chat = record(story=letters, more=letters), ChatLFM(model=tiny, max_tokens=22)
    for call in (lambda runnable: runnable.invoke("Hi"), lambda runnable: list(runnable.stream("Hi"))):
        with pytest.raises(lfm_tasks.Truncated, match="max_tokens"):
            call(chat.with_structured_output(schema))
    out = chat.with_structured_output(schema, include_raw=True).invoke("Hi")
    assert out["parsed"] is None and out["raw"].text == out["parsing_error"].partial != ""
    with pytest.warns(lfm_tasks.TaskWarning, match="closed early"):
        out = chat.with_structured_output(schema, include_raw=True, on_length="close").invoke("Hi")
    assert list(out["parsed"]) == ["story", "more"] and out["raw"].response_metadata["closed"]


def test_a_models_own_validator_has_the_last_word(tiny):
    class Never(Pet):
        @pydantic.field_validator("kind")
        @classmethod
        def refuse(cls, kind):
            raise ValueError("no pets here")

    with pytest.raises(exceptions.OutputParserException, match="no pets here") as caught:
        ChatLFM(model=tiny).with_structured_output(Never).invoke("Hi")
    assert "kind" in pickle.loads(pickle.dumps(caught.value)).raw


def test_misspelt_and_out_of_range_options_are_errors(chat):
    for options in ({"temprature": 1}, {"top_p": 2.5}, {"detail": "best"}):
        with pytest.raises(pydantic.ValidationError) as in_constructor:
            ChatLFM(**options)
        with pytest.raises(exceptions.ModelInvalidRequestError) as in_call:
            chat.invoke("Hi", **options)
        assert str(pickle.loads(pickle.dumps(in_constructor.value))) == str(in_call.value)
    with pytest.raises(lfm_tasks.RequestError, match=r"^threads must be a whole number; got 'all'\.$"):
        ChatLFM(threads="all")


def test_errors_are_langchains_own(chat, tiny):
    with pytest.raises(exceptions.ContextOverflowError):
        chat.invoke("Hi", max_tokens=40_000)
    with pytest.raises(exceptions.ModelNotFoundError):
        ChatLFM(model="absent").invoke("Hi")
    with pytest.raises(exceptions.ModelTimeoutError):
        ChatLFM(model=tiny, timeout=0.01, **ENDLESS).invoke("Hi")


def test_cached_answers_are_kept_apart_by_model_and_settings(tiny):
    cache = InMemoryCache()
    for options in ({}, {}, {"precision": "fp32"}, {"detail": "low"}, {"seed": 1}):
        ChatLFM(model=tiny, cache=cache, max_tokens=2, **options).invoke("Hi")
    for schema in (Pet, Pet, PET_SCHEMA):
        ChatLFM(model=tiny, cache=cache).with_structured_output(schema).invoke("Hi")
    assert len(cache._cache) == 6


def test_real_weights_describe_a_picture(smolvlm):
    from llm_lfm.engine import drawings

    drawings.shape("triangle", "blue").save(file := io.BytesIO(), "JPEG")
    question = [HumanMessage([image_block(file.getvalue()), {"type": "text", "text": "What shape is this?"}])]
    assert "triangle" in ChatLFM(model="smolvlm").invoke(question).text.lower()
