"""Tools, agents and embeddings, through both llm and LangChain."""

import base64
import json
from pathlib import Path
from typing import Literal

import llm
import numpy as np
import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.vectorstores import InMemoryVectorStore

from langchain_lfm import ChatLFM, LFMImageEmbeddings, image_block, look_tools
from lfm_tasks import RequestError, TaskWarning
from llm_lfm import Look
from llm_lfm.engine import drawings
from support import cli, noise, record

FUNCTIONS = """
import typing
def weather(city: typing.Literal["Oslo", "Rome"]):
    "Get the weather."
    return f"sunny in {city}"
"""


class Verdict(pydantic.BaseModel):
    sky: Literal["sunny", "rainy"]


def weather(city: Literal["Oslo", "Rome"]) -> str:
    """Get the weather."""
    return f"It is sunny in {city}."


@pytest.fixture
def shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shapes").mkdir()
    for kind, colour in (("circle", "red"), ("triangle", "blue")):
        drawings.shape(kind, colour).save(f"shapes/{kind}.png")
    drawings.shape("circle", "red").resize((400, 380)).save("query.jpg")


@pytest.mark.slow
def test_the_llm_command_runs_a_tool_and_the_schema_holds_after_its_result(tiny):
    schema = json.dumps(Verdict.model_json_schema())
    out, err = cli.llm(
        "-m", tiny, "--functions", FUNCTIONS, "-o", "tool_choice", "weather", "--schema", schema, "--td", "Go."
    )
    assert "sunny in" in err and Verdict.model_validate_json(out)
    cli.llm("-c", "-o", "max_tokens", 3, "And now?")
    _, err = cli.llm(
        "-m", tiny, "-T", "llm_version", "-o", "tool_choice", "required", "-o", "max_tokens", 30, "--td", "Go."
    )
    assert "Tool call: llm_version({})" in err


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_chain_shows_the_model_a_tools_picture(tiny, tmp_path, is_async):
    noise().save(tmp_path / "a.png")

    def snap():
        return llm.ToolOutput("Here.", attachments=[llm.Attachment(path=str(tmp_path / "a.png"))])

    model = (llm.get_async_model if is_async else llm.get_model)(tiny)
    chain = model.chain("Go.", tools=[snap], schema=Verdict, options={"tool_choice": "snap"})
    assert Verdict.model_validate_json(await chain.text() if is_async else chain.text())
    assert [response.response_json["images"] for response in chain._responses] == [0, 1]


@pytest.mark.parametrize(
    "choice",
    [
        "weather",
        "any",
        "required",
        True,
        {"type": "function", "function": {"name": "weather"}},
        {"type": "tool", "name": "weather"},
    ],
)
def test_bind_tools_gives_valid_calls_whole_and_streamed(tiny, choice):
    chat = ChatLFM(model=tiny).bind_tools([weather], tool_choice=choice)
    first, *rest = chat.stream("Go.")
    for message in (chat.invoke("Go."), sum(rest, first)):
        assert message.tool_calls[0]["args"]["city"] in ("Oslo", "Rome") and message.tool_calls[0]["id"]
        assert message.response_metadata["finish_reason"] == "tool_calls"


def test_a_recursive_tool_keeps_its_schema_and_a_wrong_choice_fails_at_binding(tiny):
    class Node(pydantic.BaseModel):
        next: "Node | None"

    chat = ChatLFM(model=tiny, on_length="close", max_tokens=80)
    Node.model_validate(chat.bind_tools([Node], tool_choice="Node").invoke("Go.").tool_calls[0]["args"])
    with pytest.raises(RequestError, match="Unknown tool_choice"):
        chat.bind_tools([weather], tool_choice="rain")


@pytest.mark.parametrize(
    ("tools", "form"), [([weather], None), ([], Verdict), ([weather], Verdict), ([], ToolStrategy(Verdict))]
)
def test_create_agent(smolvlm, tools, form):
    @wrap_model_call
    def insist(request, handler):  # This model would not choose a tool itself.
        is_first = tools and len(request.messages) == 1
        return handler(request.override(model=ChatLFM(model="smolvlm", tool_choice="any")) if is_first else request)

    chat = ChatLFM(model="smolvlm", max_tokens=60, parallel_tool_calls=False)
    state = create_agent(chat, tools, response_format=form, middleware=[insist]).invoke(
        {"messages": ["Is it sunny in Oslo?"]}
    )
    assert any(
        isinstance(message, ToolMessage) and "sunny in" in message.text for message in state["messages"]
    ) == bool(tools)
    assert isinstance(state["structured_response"], Verdict) if form else "sunny" in state["messages"][-1].text.lower()


def test_the_list_of_pictures_leaves_out_bins_and_caches(shapes):
    for name in ("#recycle/a.png", "trip/@eaDir/a.png/b.jpg", ".trashed-1-a.png", "._circle.png", "#recycled/a.png"):
        Path("shapes", name).parent.mkdir(parents=True, exist_ok=True)
        Path("shapes", name).touch()
    assert Look("shapes").list_pictures().split() == ["circle.png", "triangle.png", "#recycled/a.png"]
    assert Look("shapes/#recycle").list_pictures() == "a.png"


def test_looking_is_confined_to_the_folder(smolvlm, shapes):
    Path("shapes/link.jpg").symlink_to("../query.jpg")
    look, listing = look_tools("shapes", "smolvlm")
    assert listing.invoke({}) == Look("shapes").list_pictures() == "circle.png\ntriangle.png"
    assert "blue" in look.invoke({"path": "triangle.png", "question": "What color is the shape?"}).lower()
    for path in (
        "../query.jpg",
        str(Path("query.jpg").absolute()),
        "link.jpg",
        "",
        "a\0b",
        "data:image/png;base64,AAAA",
    ):
        assert Look("shapes", "smolvlm").look(path, "What?").startswith("Error: the folder has no picture")


@pytest.mark.slow
def test_the_toolbox_works_on_the_command_line(tiny, shapes):
    options = ("-o", "tool_choice", "Look_list_pictures", "-o", "max_tokens", 60, "-o", "on_length", "close", "--td")
    _, err = cli.llm("-m", tiny, "-T", 'Look("shapes")', *options, "Go.")
    assert "Tool call: Look_list_pictures" in err
    assert "is not a folder" in cli.llm("-m", tiny, "-T", "Look", "Go.", code=1)[1]


@pytest.mark.slow
def test_llm_finds_look_alike_pictures_and_refuses_words(smolvlm, shapes):
    cli.llm("embed-multi", "shapes", "-m", "smolvlm-image", "--files", "shapes", "*.png", "--binary")
    out, _ = cli.llm("similar", "shapes", "-i", "query.jpg", "--binary")
    assert [json.loads(line)["id"] for line in out.splitlines()] == ["circle.png", "triangle.png"]
    assert "embeds pictures, not text" in cli.llm("similar", "shapes", "-c", "a circle", code=1)[1]


def test_langchain_has_the_same_vectors_and_they_stay_as_released(smolvlm, shapes):
    embeddings = LFMImageEmbeddings(model="smolvlm", allow_local_files=True)
    [vector] = embeddings.embed_image(["shapes/circle.png"])
    assert vector == llm.get_embedding_model("smolvlm-image").embed(Path("shapes/circle.png").read_bytes())
    released = json.loads(Path(__file__).with_name("red_circle_vector.json").read_text())
    assert np.dot(vector, released) > 0.995
    store = InMemoryVectorStore.from_texts(["shapes/triangle.png", "shapes/circle.png"], embeddings)
    query = "data:image/jpeg;base64," + base64.b64encode(Path("query.jpg").read_bytes()).decode()
    assert store.similarity_search(query, 1)[0].page_content == "shapes/circle.png"
    with pytest.raises(RequestError, match="cannot place the text"):
        LFMImageEmbeddings(model="smolvlm").embed_query("query.jpg")


@pytest.mark.parametrize("is_async", [False, True])
async def test_partial_objects_are_opt_in_and_never_show_half_a_number(tiny, is_async):
    schema = record(
        word={"type": "string", "pattern": "^[a-z]{12}$"}, n={"type": "integer", "minimum": 10_000, "maximum": 99_999}
    )
    chat = ChatLFM(model=tiny)
    [whole] = chat.with_structured_output(schema).stream("Go.")
    partial = chat.with_structured_output(schema, partial=True)
    steps = [step async for step in partial.astream("Go.")] if is_async else list(partial.stream("Go."))
    assert len(steps) > 5 and steps[-1] == whole
    assert all(
        whole["word"].startswith(step.get("word", "")) and step.get("n", whole["n"]) == whole["n"] for step in steps
    )


def test_profile_log_probabilities_callbacks_and_token_counts(tiny, tmp_path):
    class Listener(BaseCallbackHandler):
        text = ""

        def on_llm_new_token(self, token, **details):
            self.text += token

    assert ChatLFM().profile["max_input_tokens"] == 32_768 and not ChatLFM(model="smollm").profile["image_inputs"]
    noise().save(tmp_path / "a.png")
    chat, messages = (
        ChatLFM(model=tiny, max_tokens=8, logprobs=True),
        [HumanMessage([image_block(tmp_path / "a.png"), "Go."])],
    )
    reply = chat.invoke(messages, {"callbacks": [listener := Listener()]})
    assert listener.text == reply.text
    assert len(reply.response_metadata["logprobs"]["content"]) == reply.usage_metadata["output_tokens"]
    counts = [chat.get_num_tokens_from_messages(messages, tools) for tools in (None, [weather])]
    assert reply.usage_metadata["input_tokens"] == counts[0] < counts[1]
    with pytest.warns(TaskWarning, match="api_key has no effect"):
        assert "secret" not in json.dumps(ChatLFM(api_key="secret").to_json())


def test_every_option_has_help_in_llm():
    out, _ = cli.llm("models", "--options", "-m", "lfm-vl")
    fields = llm.get_model("lfm-vl").Options.model_fields
    assert all(field.description and f"{name}: " in out for name, field in fields.items())
