"""How a model spells tool calls: LFM's Python-style list, or JSON for a model that has no format of its own."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lfm_tasks import RequestError, Tool, ToolCall

NATIVE_OPENING, NATIVE_CLOSING = "<|tool_call_start|>", "<|tool_call_end|>"
JSON_OPENING, JSON_CLOSING = "<tool_call>", "</tool_call>"
JSON_EXAMPLE = f'{JSON_OPENING}[{{"name": "the tool", "arguments": {{...}}}}]{JSON_CLOSING}'
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}


@dataclass(frozen=True, slots=True)
class CallGrammar:
    """The grammar of a list of calls, from its opening bracket."""

    tools: tuple[Tool, ...]
    is_python: bool
    most: int

    def head(self, tool: Tool) -> str:
        return f"{tool.name}(" if self.is_python else f'{{"name": {_json(tool.name)}, "arguments": '


def spelled_calls(calls: Sequence[ToolCall], *, is_python: bool) -> str:
    """We write these ourselves, since stock chat templates do not escape strings, and some drop calls altogether."""
    if not is_python:
        return _json([{"name": call.name, "arguments": dict(call.arguments)} for call in calls])
    listed = (
        ", ".join(spelled_key(key) + spelled_value(value) for key, value in call.arguments.items()) for call in calls
    )
    return f"[{', '.join(f'{call.name}({arguments})' for call, arguments in zip(calls, listed, strict=True))}]"


def spelled_key(key: str) -> str:
    return f"{key}=" if re.fullmatch(r"[\w-]+", str(key)) else f"{_json(key)}="


def spelled_value(value: Any) -> str:
    return PYTHON_WORDS.get(text := _json(value), text)


def listing(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters.schema} for tool in tools
    ]


def explanation(tools: Sequence[Tool], *, is_python: bool) -> str:
    """For the system prompt, where the chat template has no place for tools."""
    from lfm_tasks.answer.wording import describe
    from lfm_tasks.schema.reduce import shapes_of

    if is_python:
        return f"List of tools: {_json(listing(tools))}"
    lines = ["You can call these tools:"]
    for tool in tools:
        lines.append(f"{tool.name}: {' '.join(tool.description.split())}".removesuffix(": "))
        lines += [f"  {line}" for line in describe(shapes_of(tool.parameters)).splitlines()[1:]]
    return "\n".join([*lines, f"To call one, answer only with {JSON_EXAMPLE}"])


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"A tool call's arguments must be plain JSON: {error}.") from None
