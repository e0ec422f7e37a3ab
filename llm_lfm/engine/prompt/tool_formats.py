"""The text formats of tool calls: LFM's Python-style list, or JSON for a model that has no format of its own."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lfm_tasks import RequestError, Tool, ToolCall

NATIVE_OPENING, NATIVE_CLOSING = "<|tool_call_start|>", "<|tool_call_end|>"
JSON_OPENING, JSON_CLOSING = "<tool_call>", "</tool_call>"
JSON_EXAMPLE = f'{JSON_OPENING}[{{"name": "the tool", "arguments": {{...}}}}]{JSON_CLOSING}'
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}


@dataclass(frozen=True, slots=True)
class CallGrammar:
    """The grammar of a list of calls. It starts at the opening bracket, after the marker."""

    tools: tuple[Tool, ...]
    is_python: bool
    max_calls: int

    def head(self, tool: Tool) -> str:
        """The text of a call up to its arguments."""
        return f"{tool.name}(" if self.is_python else f'{{"name": {_json(tool.name)}, "arguments": '


def format_calls(calls: Sequence[ToolCall], *, is_python: bool) -> str:
    """The text of earlier calls. Chat templates cannot write it: they do not escape strings, and some drop calls."""
    if not is_python:
        return _json([{"name": call.name, "arguments": dict(call.arguments)} for call in calls])
    return f"[{', '.join(f'{call.name}({spelled_arguments(call.arguments)})' for call in calls)}]"


def spelled_arguments(arguments: Mapping[str, Any]) -> str:
    return ", ".join(format_key(key) + format_value(value) for key, value in arguments.items())


def format_key(key: str) -> str:
    return f"{key}=" if re.fullmatch(r"[\w-]+", str(key)) else f"{_json(key)}="


def format_value(value: Any) -> str:
    return PYTHON_WORDS.get(text := _json(value), text)


def tool_list(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters.schema} for tool in tools
    ]


def tool_instructions(tools: Sequence[Tool], *, is_python: bool) -> str:
    """Text for the system prompt that describes the tools. It is used if the chat template does not list them."""
    from lfm_tasks.answer.wording import describe
    from lfm_tasks.schema.reduce import shapes_of

    if is_python:
        return f"List of tools: {_json(tool_list(tools))}"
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
