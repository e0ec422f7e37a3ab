"""Tools that a model may call, and its calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import RequestError
from .grammar import JsonSchema, as_grammar

_NAME = re.compile(r"[\w.:-]{1,128}")


@dataclass(frozen=True, slots=True, init=False)
class Tool:
    """A function that a model may call. `parameters` is a JSON Schema of an object, or a type that pydantic knows."""

    name: str
    description: str
    parameters: JsonSchema

    def __init__(self, name: str, description: str = "", parameters: Any = None) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise RequestError(f"A tool cannot be called {name!r}. Use letters, digits, underscores, dots and dashes.")
        grammar = as_grammar({} if parameters is None else parameters)
        if not isinstance(grammar, JsonSchema) or grammar.schema.get("type", "object") != "object":
            raise RequestError(f"The parameters of the tool {name} must be an object schema. Give each one a name.")
        schema = grammar.schema | {"type": "object"}
        if not schema.get("properties") and schema.keys() <= {"type", "properties", "required", "title", "description"}:
            schema["additionalProperties"] = bool(schema.get("required"))  # With no parameters, allow no arguments.
        for key, value in (("name", name), ("description", description or ""), ("parameters", JsonSchema(schema))):
            object.__setattr__(self, key, value)


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    id: str = field(default="", compare=False)
