"""Each framework gets a thinking model's reasoning in its own form, and gives it back in the next turn."""

import llm
import pytest
from click.testing import CliRunner
from langchain_core.messages import HumanMessage
from llm.cli import cli

import llm_lfm
from langchain_lfm import ChatLFM
from langchain_lfm.translate import MessageReader
from llm_lfm import roster
from llm_lfm.plugin.translate import to_request
from support import ask, record
from support.chat_templates import TAGGED, write_with

OPTIONS = {"max_reasoning_tokens": 14, "max_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_with(tmp_path_factory.mktemp("thinker"), TAGGED)


@pytest.fixture
def expected(folder):
    roster.save(roster.ModelSpec("thinker", str(folder), precision="fp32"))
    result = llm_lfm.load("thinker").generate(ask("Go.", **OPTIONS))
    assert result.reasoning.strip() and result.text.strip()
    return result


def test_llm_prints_reasoning_apart_from_the_answer_and_logs_it(expected):
    arguments = ["-m", "thinker", "Go.", *(word for pair in OPTIONS.items() for word in ("-o", *map(str, pair)))]
    shown, hidden = (CliRunner().invoke(cli, [*arguments, *extra]) for extra in ([], ["--hide-reasoning"]))
    assert shown.stdout_bytes == hidden.stdout_bytes == f"{expected.text}\n".encode()
    assert expected.reasoning.encode() in shown.stderr_bytes and not hidden.stderr
    assert "## Reasoning" in CliRunner().invoke(cli, ["logs", "-n", "1"]).stdout


async def test_llm_keeps_reasoning_in_a_conversation(expected):
    conversation = llm.get_model("thinker").conversation()
    response = conversation.prompt("Go.", **OPTIONS)
    assert response.text() == expected.text and response.usage().details["reasoning_tokens"] == 15
    assert to_request(conversation.prompt("More.").prompt, None).messages[1].reasoning == expected.reasoning
    events = [event async for event in llm.get_async_model("thinker").prompt("Go.", **OPTIONS).astream_events()]
    assert "".join(event.chunk for event in events if event.type == "reasoning") == expected.reasoning


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_langchain_gets_standard_reasoning_blocks(expected, version):
    chat = ChatLFM(model="thinker", output_version=version, **OPTIONS)
    first, *rest = chat.stream("Go.")
    assert [block["type"] for block in first.content_blocks] == ["reasoning"]
    for message in (chat.invoke("Go."), sum(rest, first)):
        reasoning, text = message.content_blocks
        assert (reasoning["reasoning"], text["text"], message.text) == (
            expected.reasoning,
            expected.text,
            expected.text,
        )
        assert message.usage_metadata["output_token_details"] == {"reasoning": 15}
        turn = MessageReader().messages([HumanMessage("Go."), message])[1]
        assert (turn.reasoning, turn.text) == (expected.reasoning, expected.text)


def test_langchain_structured_output_follows_the_reasoning(expected):
    chat, schema = ChatLFM(model="thinker", max_reasoning_tokens=14, strategy="whole"), record(n={"enum": [1, 2]})
    whole = chat.with_structured_output(schema, include_raw=True).invoke("Go.")
    assert whole["parsed"]["n"] in (1, 2) and whole["raw"].content_blocks[0]["reasoning"]
    assert list(chat.with_structured_output(schema, partial=True).stream("Go."))[-1] == whole["parsed"]


def test_a_chain_gives_the_model_the_reasoning_behind_its_call(expected):
    def now() -> str:
        return "noon"

    options = OPTIONS | {"max_tokens": 80, "tool_choice": "now", "parallel_tool_calls": False, "on_length": "close"}
    responses = llm.get_model("thinker").chain("Go.", tools=[now], options=options).responses()
    reasoning = "".join(event.chunk for event in next(responses).stream_events() if event.type == "reasoning")
    call, result = to_request(next(responses).prompt, None).messages[1:]
    assert (call.reasoning, call.tool_calls[0].name, result.text) == (reasoning, "now", "noon") and reasoning
