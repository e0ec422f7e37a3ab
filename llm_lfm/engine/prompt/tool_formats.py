"""The text formats of tool calls: LFM2's Python-style list, LFM3's tags, or JSON for a model with no format of its own.

LFM's formats are those of lfm/key-concepts/tool-use.mdx in Liquid4All/docs, and of the models' chat templates.
"""

import json
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from lfm_tasks import RequestError, Tool, ToolCall

NATIVE_OPENING, NATIVE_CLOSING = "<|tool_call_start|>", "<|tool_call_end|>"
JSON_OPENING, JSON_CLOSING = "<tool_call>", "</tool_call>"
JSON_EXAMPLE = f'{JSON_OPENING}[{{"name": "the tool", "arguments": {{...}}}}]{JSON_CLOSING}'
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}
FUNCTION_END, PARAMETER_END, BETWEEN_TAGGED_CALLS = "</function>\n", "\n</parameter>\n", "\n\n"


class CallFormat(Enum):
    PYTHON = auto()
    TAGS = auto()
    JSON = auto()

    @classmethod
    def of(cls, control: Container[str], sample_call: str) -> "CallFormat":
        """The format of a model with these control tokens, whose chat template writes a call as in `sample_call`."""
        if f"{JSON_OPENING}\n<function=" in sample_call:
            return cls.TAGS
        return cls.PYTHON if NATIVE_OPENING in control and NATIVE_CLOSING in control else cls.JSON

    @property
    def is_trained(self) -> bool:
        """Whether this is the model's own format. Its markers are then control tokens, if the tokenizer has them."""
        return self is not CallFormat.JSON

    @property
    def opening(self) -> str:
        return NATIVE_OPENING if self is CallFormat.PYTHON else JSON_OPENING

    def head(self, name: str) -> str:
        """The text of a call up to its arguments."""
        if self is CallFormat.JSON:
            return f'{{"name": {_json(name)}, "arguments": '
        return f"{name}(" if self is CallFormat.PYTHON else f"\n<function={name}>\n"

    def written(self, calls: Sequence[ToolCall], escaped: Callable[[str], str]) -> str:
        """Earlier calls, with their markers. Some chat templates drop calls, and some do not escape their strings."""
        if self is CallFormat.JSON:
            listed = _json([{"name": call.name, "arguments": dict(call.arguments)} for call in calls])
            return escaped(JSON_OPENING + listed + JSON_CLOSING)
        if self is CallFormat.PYTHON:
            listed = ", ".join(f"{self.head(call.name)}{_keywords(call.arguments)})" for call in calls)
            return f"{NATIVE_OPENING}[{escaped(listed)}]{NATIVE_CLOSING}"
        bodies = (self.head(call.name) + _parameters(call.arguments) + FUNCTION_END for call in calls)
        return BETWEEN_TAGGED_CALLS.join(JSON_OPENING + escaped(body) + JSON_CLOSING for body in bodies)


def _keywords(arguments: Mapping[str, Any]) -> str:
    return ", ".join(format_key(key) + format_value(value) for key, value in arguments.items())


def _parameters(arguments: Mapping[str, Any]) -> str:
    texts = {key: value if isinstance(value, str) else _json(value) for key, value in arguments.items()}
    return "".join(parameter_tag(key) + text + PARAMETER_END for key, text in texts.items())


def parameter_tag(key: str) -> str:
    return f"<parameter={key}>\n"


@dataclass(frozen=True, slots=True)
class CallGrammar:
    """The grammar of an answer's calls. It starts after the first marker."""

    tools: tuple[Tool, ...]
    format: CallFormat
    max_calls: int


def format_key(key: str) -> str:
    return f"{key}=" if re.fullmatch(r"[\w-]+", str(key)) else f"{_json(key)}="


def format_value(value: Any) -> str:
    return PYTHON_WORDS.get(text := _json(value), text)


def tool_list(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters.schema} for tool in tools
    ]


def tool_instructions(tools: Sequence[Tool], is_trained: bool) -> str:
    """Text for the system prompt that describes the tools. It is used if the chat template does not list them."""
    from lfm_tasks.answer.wording import describe
    from lfm_tasks.schema.reduce import shapes_of

    if is_trained:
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
