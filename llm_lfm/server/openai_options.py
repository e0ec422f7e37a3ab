"""What OpenAI's Chat Completions and Responses APIs have in common."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from lfm_tasks import Request, RequestError
from lfm_tasks.request import build_request

from .bodies import ANY_OBJECT, Body, Record
from .encoding import Json
from .errors import invalid, unsupported
from .turns import ToolEntry, Turn, TurnReader, tools_of

# These tune OpenAI's own storage, caches and billing.
ACCEPTED = (
    "metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier",
    "service_tier", "store", "user",
)  # fmt: skip


class NamedSchema(Record):
    name: str | None = None
    json_schema_object: dict[str, Any] | None = Field(default=None, alias="schema")


class Format(NamedSchema):
    """The Responses API puts the schema in the format itself, and Chat Completions put it under `json_schema`."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def answer_schema(self, field: str) -> Json | None:
        given = (self.json_schema or self).json_schema_object
        if self.type == "json_schema" and given is None:
            raise invalid(field, f"{field} has the type json_schema, but no schema. Give one.")
        return {"text": None, "json_object": given or ANY_OBJECT, "json_schema": given}[self.type]


class OpenAiBody(Body):
    model: str
    stream: bool = False
    tools: list[ToolEntry] = []
    tool_choice: Any = "auto"

    def request(self, turns: Sequence[Turn], schema: Json | None, options: Json) -> Request:
        if not turns:
            raise RequestError('There is nothing to answer. Send a message such as {"role": "user", "content": "Hi"}.')
        reader = TurnReader()
        messages = reader.messages(turns)
        tools = {"tools": tools_of(self.tools), "tool_choice": self._tool_choice()}
        return build_request(messages, schema, **{"detail": reader.detail} | tools | options)

    def _tool_choice(self) -> Any:
        if not isinstance(choice := self.tool_choice, dict):
            return choice
        named = choice.get("function", choice)
        if choice.get("type") != "function" or not isinstance(named, dict) or "name" not in named:
            raise unsupported("tool_choice", "Give auto, none, required, or one function by its name.")
        return named["name"]
