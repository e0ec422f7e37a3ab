"""Tool calls and reasoning, against the chat templates that Liquid publishes. The templates are read, never copied."""

import json
import os
import random
import re
from pathlib import Path

import jinja2.sandbox
import pytest

from lfm_tasks import Message, Request, Tool, ToolCall
from support import SHARED_CASES, ask, record
from support.chat_templates import load_with
from support.random_calls import INTEGER, STRING, follows, marked, random_object
from support.scripted import prompt_text, written

# llama.cpp has those with capitals in their names. LFM_TEMPLATES names the folder trl/chat_templates, for the others.
FOLDERS = [Path(os.environ.get("LLAMA_CPP", "/absent"), "models/templates"), os.environ.get("LFM_TEMPLATES", "/absent")]
ESCAPING = ["lfm2_2_5_v4", "lfm2_2_5_vl", "LFM3"]
NOT_ESCAPING = ["lfm2.5-vl-450m", "LFM2.5-VL", "LFM2.5-8B-A1B"]


def real_template(name):
    """Skips the test if the template is absent."""
    if (config := SHARED_CASES / name / "tokenizer_config.json").exists():
        return json.loads(config.read_bytes())["chat_template"]
    for folder in FOLDERS:
        if (path := Path(folder, f"{name}.jinja")).exists():
            return path.read_text(encoding="utf-8")
    return pytest.skip(f"needs the chat template {name}")


def renderer(source):
    """Render as transformers does, with none of the project's code."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    source = source.replace("{%- generation -%}", "{#- -#}").replace("{%- endgeneration -%}", "{#- -#}")
    return environment.from_string(source, {"bos_token": "<|startoftext|>"}).render


@pytest.mark.parametrize("name", [*NOT_ESCAPING, *ESCAPING])
def test_calls_that_a_real_template_writes_are_read_back(name, tmp_path):
    source = real_template(name)
    engine, render, chance = load_with(tmp_path, source), renderer(source), random.Random(name)
    # Without escapes, these cannot be told from an escape, or from the end of the string.
    is_ambiguous = re.compile(r"""\\($|[^d])|["'][,)]""" if name in NOT_ESCAPING else "(?!)").search
    for _ in range(60):
        cases = [random_object(chance, 1, is_ambiguous) for _ in range(chance.randrange(1, 3))]
        tools = [Tool(f"files.f{number}", "", schema) for number, (schema, _) in enumerate(cases)]
        calls = [{"function": {"name": t.name, "arguments": given}} for t, (_, given) in zip(tools, cases, strict=True)]
        turns = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "", "tool_calls": calls}]
        text = render(messages=turns).removeprefix(render(messages=turns[:1], add_generation_prompt=True))
        found = follows(engine, tools, marked(text.removesuffix("<|im_end|>\n").removesuffix("<|tool_call_end|>")))
        assert json.dumps([{"function": {"name": c.name, "arguments": c.arguments}} for c in found]) == json.dumps(
            calls
        )


def test_an_lfm3_conversation_is_what_its_template_writes(tmp_path):
    source = real_template("LFM3")
    calls = [ToolCall("f", {"a": "x\ny", "b": [True, {"k": None}], "c": False}), ToolCall("now")]
    tools = [Tool("f", "Does.", record(a=STRING)), Tool("now")]
    ours = [Message("user", ["Hi"]), Message("assistant", ["Yes?"], reasoning="old"), Message("user", ["Go."])]
    ours += [Message("assistant", ["Wait."], calls, reasoning="new"), Message("tool", ["done"], tool_name="f")]
    theirs = [{"role": turn.role, "content": turn.text, "reasoning_content": turn.reasoning} for turn in ours]
    theirs[3]["tool_calls"] = [{"function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    listed = [{"name": t.name, "description": t.description, "parameters": t.parameters.schema} for t in tools]
    text = prompt_text(load_with(tmp_path, source), Request(ours, tools=tools))
    assert re.sub("[⟦⟧]", "", text) == renderer(source)(messages=theirs, tools=listed, add_generation_prompt=True)
    assert text.count("⟦<tool_call>⟧") == 2 and "⟦<think>⟧new⟦</think>⟧" in text and "old" not in text


@pytest.mark.parametrize("name", ["LFM3", "lfm2_2_5_v3", "lfm2_2_5_v4", "LFM2.5-8B-A1B"])
def test_real_templates_decide_which_earlier_reasoning_is_kept(name, tmp_path):
    engine = load_with(tmp_path, source := real_template(name))
    turns = [Message("user", ["a"]), Message("assistant", ["b"], reasoning="first"), Message("user", ["c"])]
    turns += [Message("assistant", ["d"], reasoning="second"), Message("tool", ["e"], tool_name="f")]
    theirs = [
        {"role": turn.role, "content": turn.text} | ({"thinking": turn.reasoning} if turn.reasoning else {})
        for turn in turns
    ]
    text = prompt_text(engine, Request(turns))
    assert re.sub("[⟦⟧]", "", text) == renderer(source)(messages=theirs, add_generation_prompt=True)
    assert "⟦<think>⟧second⟦</think>⟧" in text and "first" not in text
    opening = "" if text.endswith("⟦<think>⟧") else "⟦<think>⟧"
    result = written(engine, ask("Go.", schema=record(n=INTEGER)), f'{opening}the cat⟦</think>⟧{{"n": 3}}')
    assert (result.reasoning, result.text) == ("the cat", '{"n": 3}')
