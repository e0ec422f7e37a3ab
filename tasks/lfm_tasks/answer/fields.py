"""Ask one short question per field, and put the answers together."""

import json
from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ..background import map_in_threads
from ..engine import Engine, capabilities
from ..errors import ParseError, Truncated, UnsupportedGrammar
from ..grammar import Choice, JsonSchema
from ..request import Request
from ..result import WHOLE_ANSWER, Result, Usage
from ..schema.reduce import shapes_of
from ..schema.shapes import Node, Object, Values, closed_values, shapes_besides_null
from ..schema.validation import validator_for
from .questions import ABSENT, UNASKED, Field, FieldAnswer, FieldQuestioner
from .single_pass import Check, ask_plain
from .wording import describe, with_words

MAX_FIELDS = 64  # With more, one pass is far quicker.

FieldAnswers = dict[tuple[str, ...], FieldAnswer]


def is_one_choice(grammar: JsonSchema | Choice) -> bool:
    node = _root(grammar)
    while (record := _record(node)) and len(node.shapes) == 1 and len(record.properties) == len(record.required) == 1:
        [node] = record.properties.values()
    return closed_values(node) is not None


def ask_by_fields(engine: Engine, request: Request, check: Check | None, strict: bool) -> Result | None:
    """None means that this answer should be asked for in one pass instead."""
    try:
        result = _ask_fields(engine, request, strict)
        if result and check:
            check(result)
        return result
    except ParseError:  # Each field was valid by itself, but together they were rejected.
        return None


def _ask_fields(engine: Engine, request: Request, strict: bool) -> Result | None:
    grammar = request.grammar
    assert isinstance(grammar, JsonSchema | Choice)
    root = Field((), _root(grammar), optional=False)
    fields = list(islice(_leaves(root, set()), MAX_FIELDS + 1))
    questioner = FieldQuestioner(engine, request, strict=strict, is_alone=len(fields) == 1)
    if len(fields) > MAX_FIELDS or not any(map(questioner.can_ask, fields)):
        return None
    if _too_long(engine, request, "".join(f'"{field.path[-1]}": 0, ' for field in fields[1:])):
        return None
    try:
        answers = _answers(engine, questioner, root)
        if any(answer.value is UNASKED for answer in answers.values()):
            assert isinstance(grammar, JsonSchema)
            result = _completed(engine, request, grammar, answers, strict)
        else:
            result = _written(engine, request, _assembled(root, answers))
    except Truncated:
        if request.on_length == "error":
            raise
        return None
    if result is None:
        return None
    named = {".".join(path) or WHOLE_ANSWER: answer for path, answer in answers.items()}
    known = {name: answer.probability for name, answer in named.items() if answer.probability is not None}
    return replace(
        result,
        usage=sum(questioner.usages, result.usage),
        probabilities={name: p for name in named if (p := known.get(name, result.probabilities.get(name))) is not None},
        distributions={name: answer.distribution for name, answer in named.items() if answer.distribution},
    )


def _root(grammar: JsonSchema | Choice) -> Node:
    if isinstance(grammar, JsonSchema):
        return shapes_of(grammar)
    return Node("#", lambda value: True, [Values(list(grammar.options))])


def _record(node: Node) -> Object | None:
    """The slot's shape, if that is one object with named fields, perhaps beside null."""
    shapes = shapes_besides_null(node)
    if len(shapes) == 1 and isinstance(shape := shapes[0], Object) and shape.properties:
        return None if shape.other or shape.patterns else shape
    return None


def _members(field: Field, inside: set[Node]) -> list[Field]:
    if field.node in inside or not (record := _record(field.node)):
        return []
    members = record.properties.items()
    return [Field((*field.path, key), node, key not in record.required) for key, node in members if node.shapes]


def _leaves(field: Field, inside: set[Node]) -> Iterator[Field]:
    members = _members(field, inside)
    if not members:
        yield field
    for member in members:
        yield from _leaves(member, inside | {field.node})


def _answers(engine: Engine, questioner: FieldQuestioner, root: Field) -> FieldAnswers:
    """Level by level, since an object that is absent has no fields to ask about."""
    answers: FieldAnswers = {}
    level: list[tuple[Field, set[Node]]] = [(root, set())]

    def ask(item: tuple[Field, set[Node]]) -> FieldAnswer | None:
        return questioner.absence(item[0]) if _members(*item) else questioner.ask(item[0])

    while level:
        replies = list(map_in_threads(ask, level, min(len(level), capabilities(engine).concurrency)))
        answers |= {field.path: answer for (field, _), answer in zip(level, replies, strict=True) if answer}
        present = [item for item, answer in zip(level, replies, strict=True) if answer is None]
        level = [(member, inside | {field.node}) for field, inside in present for member in _members(field, inside)]
    return answers


def _assembled(field: Field, answers: FieldAnswers) -> Any:
    if field.path in answers:
        return answers[field.path].value
    values = {member.path[-1]: _assembled(member, answers) for member in _members(field, set())}
    return {key: value for key, value in values.items() if value is not ABSENT}


def _written(engine: Engine, request: Request, value: Any) -> Result:
    text = value if isinstance(request.grammar, Choice) else json.dumps(value, ensure_ascii=False)
    if _too_long(engine, request, text):
        raise Truncated(
            f"The answer is longer than max_tokens ({request.sampling.max_tokens}). "
            'Raise max_tokens; or set on_length to "close" to end it validly.',
            _beginning(engine, request, text),
        )
    if isinstance(request.grammar, JsonSchema):
        validator_for(request.grammar).parse(text)
    return Result(text=text, usage=Usage(completion_tokens=_count(engine, text)))


def _completed(
    engine: Engine, request: Request, grammar: JsonSchema, answers: FieldAnswers, strict: bool
) -> Result | None:
    """Ask for the rest in one pass, with the answers so far pinned. Pinned text is forced, so it costs little."""
    if any(reference in grammar.text for reference in ('"#"', '"$id"', '"$dynamicRef"')):
        return None  # The pins would also bind every nested copy of the root.
    pins: dict[str, Any] = {}
    for path, answer in answers.items():
        parent = pins
        for key in path[:-1]:
            parent.setdefault("required", []).extend({key} - set(parent["required"]))
            parent = parent.setdefault("properties", {}).setdefault(key, {"type": "object"})
        if answer.value is not UNASKED:
            parent.setdefault("properties", {})[path[-1]] = answer.value is not ABSENT and {"const": answer.value}
            parent.setdefault("required", []).extend(path[-1:] if answer.value is not ABSENT else ())
    schema = grammar.schema
    rules = [*schema.get("allOf", ()), *([{"$ref": schema.pop("$ref")}] if "$ref" in schema else []), pins]
    pinned = with_words(request, describe(shapes_of(grammar)), grammar=JsonSchema(schema | {"allOf": rules}))
    try:
        return ask_plain(engine, pinned, None, strict)
    except UnsupportedGrammar:  # The answers so far contradict each other, or the schema itself is at fault.
        return None


def _count(engine: Engine, text: str) -> int:
    return len(tokenize(text)) if (tokenize := capabilities(engine).tokenize) else 0


def _too_long(engine: Engine, request: Request, text: str) -> bool:
    return request.sampling.max_tokens is not None and _count(engine, text) > request.sampling.max_tokens


def _beginning(engine: Engine, request: Request, text: str) -> str:
    return text[: bisect(range(len(text)), False, key=lambda end: _too_long(engine, request, text[: end + 1]))]
