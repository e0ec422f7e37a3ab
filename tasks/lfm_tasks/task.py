"""A task is a prompt, a schema and a way to parse the answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar, cast, overload

from .errors import UnsupportedGrammar
from .grammar import Grammar, JsonSchema

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Task(Protocol[T_co]):
    """Plain class attributes satisfy this protocol. docs/tasks.md lists the optional members."""

    @property
    def prompt(self) -> str: ...

    @property
    def schema(self) -> Grammar | Mapping[str, Any] | None: ...

    def parse(self, raw: str, /) -> T_co:
        """Validate the model's text and return its value, or raise `ParseError`."""


@dataclass(frozen=True, slots=True)
class FieldEnd:
    """A text field as it was written, and whether its `maxLength` ended it or the model did.

    `cut` is the end of `text` that came from a token which the cap split. A local model never leaves one.
    """

    text: str
    closed_by: Literal["cap", "model"]
    cut: str = ""


class JsonTask(Generic[T]):
    """Ask for a pydantic model, a TypedDict, a dataclass or another type. A JSON Schema gives plain values."""

    @overload
    def __init__(self: "JsonTask[T]", prompt: str, schema: type[T]) -> None: ...

    @overload
    def __init__(self: "JsonTask[Any]", prompt: str, schema: Any) -> None: ...

    def __init__(self, prompt: str, schema: Any) -> None:
        self.prompt = prompt
        self.kind = schema if isinstance(schema, type) else None
        self._type = None
        if isinstance(schema, Mapping):
            schema = JsonSchema(schema)
        elif schema is None or (isinstance(schema, Grammar) and not isinstance(schema, JsonSchema)):
            raise UnsupportedGrammar("JsonTask takes a type or a JSON Schema. Use TextTask for anything else.")
        elif not isinstance(schema, JsonSchema):
            from .python_types import PythonType

            self._type = PythonType(schema)
            schema = JsonSchema(self._type.schema)
        self.schema: JsonSchema = schema

    def parse(self, raw: str, /) -> T:
        from .schema.validation import load_json, validator_for

        if self._type is None:
            return cast(T, validator_for(self.schema).parse(raw))
        load_json(raw)  # This rejects repeated keys and NaN, which pydantic accepts.
        return cast(T, self._type.parse(raw))


class TextTask:
    """Ask for free text, or for text that fits a `Regex`, `Lark` or `Choice`."""

    def __init__(self, prompt: str, schema: Grammar | None = None) -> None:
        self.prompt = prompt
        self.schema = schema

    def parse(self, raw: str, /) -> str:
        return raw.strip() if self.schema is None else raw
