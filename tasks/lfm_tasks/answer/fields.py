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
from ..schema.shapes import Node, Object, Values, listed_values, shapes_besides_null
from ..schema.validation import validator_for
from .questions import ABSENT, UNASKED, Field, FieldAnswer, FieldQuestioner
from .single_pass import Check, ask_plain, with_grammar_described

FieldAnswers = dict[tuple[str, ...], FieldAnswer]  # By the field's path.


def is_one_choice(grammar: JsonSchema | Choice) -> bool:
    """Whether the answer is one value from a closed list, perhaps wrapped in objects of one required field."""
    node = _root(grammar)
    while len(node.shapes) == 1 and (shape := _object_of(node)) and len(shape.properties) == len(shape.required) == 1:
        [node] = shape.properties.values()
    return listed_values(node) is not None


def leaf_fields(grammar: JsonSchema, most: int) -> list[Field]:
    """The fields that are not objects of further fields. A list is one of them."""
    return list(islice(_leaf_fields(Field((), _root(grammar), optional=False), set()), most))


def optional_parent(field: Field, member: Field) -> Field | None:
    """Return the outermost object between `field` and one of its `members_of` that may be null or left out."""
    while (
        field := next(one for one in _subfields(field, set()) if one.path == member.path[: len(one.path)])
    ) != member:
        if field.is_nullable or field.optional:
            return field
    return None


def members_of(field: Field) -> list[Field]:
    """The leaf fields inside an object. Any other field has none."""
    return list(islice(_leaf_fields(field, set()), FieldQuestioner.max_fields)) if _subfields(field, set()) else []


def ask_by_fields(
    engine: Engine, request: Request, check: Check | None, strict: bool, questioner: FieldQuestioner | None = None
) -> Result | None:
    """Returns None if the answer should be asked for in one pass instead."""
    try:
        result = _ask_fields(engine, request, strict, questioner)
        if result and check:
            check(result)
        return result
    except ParseError:  # Each field was valid by itself, but together they were rejected.
        return None


def _ask_fields(engine: Engine, request: Request, strict: bool, questioner: FieldQuestioner | None) -> Result | None:
    grammar = request.grammar
    assert isinstance(grammar, JsonSchema | Choice)
    root = Field((), _root(grammar), optional=False)
    most = (questioner or FieldQuestioner).max_fields
    fields = list(islice(_leaf_fields(root, set()), most + 1))
    questioner = questioner or FieldQuestioner(engine, request, strict=strict, is_alone=len(fields) == 1)
    if len(fields) > most or not any(map(questioner.can_ask, fields)):
        return None
    if _too_long(engine, request, "".join(f'"{field.path[-1]}": 0, ' for field in fields[1:])):
        return None  # The keys alone would exceed max_tokens.
    try:
        answers = _ask_each_field(engine, questioner, root)
        if any(answer.value is UNASKED for answer in answers.values()):
            result = _ask_remaining(engine, request, answers, strict)
        else:
            result = _result_for(engine, request, _assemble(root, answers))
    except Truncated:
        if request.on_length == "error":
            raise
        return None
    if result is None:
        return None
    named = {".".join(path) or WHOLE_ANSWER: answer for path, answer in answers.items()}
    own = {name: answer.probability for name, answer in named.items() if answer.probability is not None}
    known = {**result.probabilities, **own}
    probabilities = {name: known[name] for name in named if known.get(name) is not None}
    distributions = {name: answer.distribution for name, answer in named.items() if answer.distribution}
    usage = sum(questioner.usages, result.usage)
    return replace(result, usage=usage, probabilities=probabilities, distributions=distributions)


def _root(grammar: JsonSchema | Choice) -> Node:
    if isinstance(grammar, JsonSchema):
        return shapes_of(grammar)
    return Node("#", lambda value: True, [Values(list(grammar.options))])


def _object_of(node: Node) -> Object | None:
    """Return the node's shape if, apart from null, it is a single object with named fields only."""
    shapes = shapes_besides_null(node)
    if len(shapes) == 1 and isinstance(shape := shapes[0], Object) and shape.properties:
        return None if shape.other or shape.patterns else shape
    return None


def _subfields(field: Field, ancestors: set[Node]) -> list[Field]:
    if field.node in ancestors or not (shape := _object_of(field.node)):
        return []
    members = shape.properties.items()
    return [Field((*field.path, key), node, key not in shape.required) for key, node in members if node.shapes]


def _leaf_fields(field: Field, ancestors: set[Node]) -> Iterator[Field]:
    members = _subfields(field, ancestors)
    if not members:
        yield field
    for member in members:
        yield from _leaf_fields(member, ancestors | {field.node})


def _ask_each_field(engine: Engine, questioner: FieldQuestioner, root: Field) -> FieldAnswers:
    """Ask level by level, because an object that turns out to be absent has no fields to ask about."""
    answers: FieldAnswers = {}
    level: list[tuple[Field, set[Node]]] = [(root, set())]

    def ask(item: tuple[Field, set[Node]]) -> FieldAnswer | None:
        return questioner.answer_if_absent(item[0]) if _subfields(*item) else questioner.ask(item[0])

    while level:
        replies = list(map_in_threads(ask, level, min(len(level), capabilities(engine).concurrency)))
        answers |= {field.path: answer for (field, _), answer in zip(level, replies, strict=True) if answer}
        present = [item for item, answer in zip(level, replies, strict=True) if answer is None]
        level = [(member, above | {field.node}) for field, above in present for member in _subfields(field, above)]
    return answers


def _assemble(field: Field, answers: FieldAnswers) -> Any:
    if field.path in answers:
        return answers[field.path].value
    values = {member.path[-1]: _assemble(member, answers) for member in _subfields(field, set())}
    return {key: value for key, value in values.items() if value is not ABSENT}


def _result_for(engine: Engine, request: Request, value: Any) -> Result:
    text = value if isinstance(request.grammar, Choice) else json.dumps(value, ensure_ascii=False)
    if _too_long(engine, request, text):
        fitting = bisect(range(len(text)), False, key=lambda end: _too_long(engine, request, text[: end + 1]))
        raise Truncated(
            f"The answer is longer than max_tokens ({request.sampling.max_tokens}). "
            'Raise max_tokens; or set on_length to "close" to end it validly.',
            text[:fitting],
        )
    if isinstance(request.grammar, JsonSchema):
        validator_for(request.grammar).parse(text)
    return Result(text=text, usage=Usage(completion_tokens=_count_tokens(engine, text)))


def _ask_remaining(engine: Engine, request: Request, answers: FieldAnswers, strict: bool) -> Result | None:
    """Ask for the remaining fields in one pass. The known answers are pinned as `const`, so their tokens are forced."""
    grammar = request.grammar
    assert isinstance(grammar, JsonSchema)
    if any(reference in grammar.text for reference in ('"#"', '"$id"', '"$dynamicRef"')):
        return None  # The schema may refer to its own root, and the pins would then apply to every nested copy.
    pins: dict[str, Any] = {}
    for path, answer in answers.items():
        parent = pins
        for key in path[:-1]:
            parent["required"] = list(dict.fromkeys([*parent.get("required", ()), key]))
            parent = parent.setdefault("properties", {}).setdefault(key, {"type": "object"})
        if answer.value is not UNASKED:
            is_present = answer.value is not ABSENT
            parent.setdefault("properties", {})[path[-1]] = {"const": answer.value} if is_present else False
            parent.setdefault("required", []).extend(path[-1:] if is_present else ())
    schema = grammar.schema
    rules = [*schema.get("allOf", ()), *([{"$ref": schema.pop("$ref")}] if "$ref" in schema else []), pins]
    described = with_grammar_described(request, enforced=True, strict=strict, forms=capabilities(engine).forms)
    pinned = replace(described, grammar=JsonSchema(schema | {"allOf": rules}))
    try:
        return ask_plain(engine, pinned, None, strict)
    except UnsupportedGrammar:  # The pinned answers contradict each other, or the schema itself is at fault.
        return None


def _count_tokens(engine: Engine, text: str) -> int:
    return len(tokenize(text)) if (tokenize := capabilities(engine).tokenize) else 0


def _too_long(engine: Engine, request: Request, text: str) -> bool:
    return request.sampling.max_tokens is not None and _count_tokens(engine, text) > request.sampling.max_tokens
