"""The grammars that an answer can be made to fit: a JSON Schema, a regex, a Lark grammar or a list of choices."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .errors import UnsupportedGrammar
from .limits import MAX_CHOICES, MAX_GRAMMAR_CHARACTERS, MAX_SCHEMA_DEPTH


class JsonSchema:
    """The answer is JSON that fits `schema`. Keys are written in the order in which they are declared."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        if not isinstance(schema, Mapping):
            raise UnsupportedGrammar(f"A JSON Schema is a dict, not {type(schema).__name__}.")
        _check_size_and_depth(schema)
        try:
            self.text = json.dumps(schema, allow_nan=False, default=_as_dict)
        except (TypeError, ValueError) as error:
            raise UnsupportedGrammar(f"The schema is not plain JSON: {error}") from None
        _check_length(len(self.text), "schema")

    @property
    def schema(self) -> dict[str, Any]:
        """A new copy of the schema, which the caller may change."""
        return dict(json.loads(self.text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonSchema) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"JsonSchema({self.text})"


@dataclass(frozen=True, slots=True)
class Regex:
    """The whole answer matches `pattern`. Look-around and back-references are not available."""

    pattern: str

    def __post_init__(self) -> None:
        _check_text(self.pattern, "regex")


@dataclass(frozen=True, slots=True)
class Lark:
    """The answer follows a grammar in llguidance's dialect of Lark, from its rule `start`."""

    source: str

    def __post_init__(self) -> None:
        _check_text(self.source, "grammar")


@dataclass(frozen=True, slots=True)
class Choice:
    """The answer is exactly one of `options`."""

    options: Sequence[str]

    def __post_init__(self) -> None:
        options = () if isinstance(self.options, str) else tuple(self.options)
        if not 0 < len(options) <= MAX_CHOICES:
            raise UnsupportedGrammar(
                f"Give a list of choices, from 1 to the limit of {MAX_CHOICES:,}; got {len(options):,}."
            )
        for option in options:
            _check_text(option, "choice")
        _check_length(sum(map(len, options)), "list of choices")
        object.__setattr__(self, "options", tuple(dict.fromkeys(options)))


Grammar: TypeAlias = JsonSchema | Regex | Lark | Choice


def as_grammar(schema: object) -> Grammar | None:
    """Accept a grammar, a JSON Schema as a dict, or a Python type that pydantic understands."""
    if schema is None or isinstance(schema, Grammar):
        return schema
    if isinstance(schema, Mapping):
        return JsonSchema(schema)
    from .python_types import PythonType

    return JsonSchema(PythonType(schema).schema)


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _check_text(text: object, what: str) -> None:
    if not isinstance(text, str) or not text:
        raise UnsupportedGrammar(f"A {what} is a string that is not empty; got {text!r}.")
    _check_length(len(text), what)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnsupportedGrammar(f"The {what} holds a lone surrogate, which no model can write. Remove it.") from None


def _check_length(length: int, what: str) -> None:
    if length > MAX_GRAMMAR_CHARACTERS:
        raise UnsupportedGrammar(
            f"The {what} is longer than the limit of {MAX_GRAMMAR_CHARACTERS:,} characters. Ask for less at a time."
        )


def _check_size_and_depth(schema: Mapping[str, Any]) -> None:
    """Measure level by level, so that a deep, huge or circular schema is refused before anything recurses into it."""
    level: list[Any] = [schema]
    size = 0
    for _ in range(MAX_SCHEMA_DEPTH + 1):
        below: list[Any] = []
        for node in level:
            if isinstance(node, str):
                size += len(node)
            elif isinstance(node, (dict, list, tuple, Mapping)):
                # JSON needs at least 3 characters for a list's item, and 7 for an object's member.
                size += (3 if isinstance(node, (list, tuple)) else 7) * len(node)
                below.extend(node if isinstance(node, (list, tuple)) else node.values())
            _check_length(size, "schema")
        if not below:
            return
        level = below
    raise UnsupportedGrammar(f"The schema nests deeper than the limit of {MAX_SCHEMA_DEPTH} levels. Flatten it.")
