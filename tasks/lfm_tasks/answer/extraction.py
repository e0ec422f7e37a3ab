"""Ask as an extraction model was trained: a list of fields in the system turn, and one JSON object as the answer."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..errors import RequestError
from ..grammar import Choice, JsonSchema
from ..input_forms import ALLOWED_VALUES, InputForms
from ..limits import MAX_GRAMMAR_CHARACTERS
from ..request import Request
from ..result import WHOLE_ANSWER, Result
from ..schema.reduce import shapes_of
from ..schema.shapes import Array, Node, Object, Scalar, listed_values, shapes_besides_null
from .wording import join_labels, kind_in_words, label, name_in_words

ANSWER_KEY = "answer"  # An answer that is not an object is asked for as this one field.
_UNGUESSABLE = {"format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}  # A description may lack these.
_BARE_KEY = re.compile(r"\w[\w.-]*( [\w.-]+)*")
_REFERS_TO_PLACE = re.compile(r'"\$ref": "(?!#/(\$defs|definitions)/)|"\$(id|dynamicRef|recursiveRef)"')


def extracts(request: Request, forms: InputForms) -> bool:
    return bool(forms.extraction and request.images)


def has_fields(node: Node) -> bool:
    shapes = shapes_besides_null(node)
    return bool(shapes) and all(isinstance(shape, Object) and shape.properties for shape in shapes)


def with_field_list(request: Request, root: Node, forms: InputForms) -> Request:
    """The user's own prompt and system prompt stay, although the model was trained with neither."""
    lines, size = [f"# {_one_line(root.description)}"] if root.description else [], 0
    for line in _field_lines(root, {root}):
        if (size := size + len(line)) > MAX_GRAMMAR_CHARACTERS:
            raise RequestError("The schema has too many fields to list them for this model. Ask for fewer at a time.")
        lines.append(line)
    return request.with_system(forms.extraction.format(fields="\n".join(lines)))


def as_one_field(request: Request) -> Request | None:
    """Make a list or a single value the only field of an object. Returns None if it needs no object, or fits none."""
    grammar = request.grammar
    if isinstance(grammar, Choice):
        inner: dict[str, Any] = {"enum": list(grammar.options)}
    elif isinstance(grammar, JsonSchema) and not _REFERS_TO_PLACE.search(grammar.text):
        if any(isinstance(shape, Object) for shape in shapes_of(grammar).shapes):
            return None
        inner = grammar.schema
    else:
        return None
    outer: dict[str, Any] = {key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner}
    outer |= {
        "type": "object",
        "properties": {ANSWER_KEY: inner},
        "required": [ANSWER_KEY],
        "additionalProperties": False,
    }
    return replace(request, grammar=JsonSchema(outer))


def only_field(result: Result, request: Request) -> Result:
    """Turn the answer to `as_one_field(request)` into the answer to `request`."""
    if isinstance(request.grammar, Choice):
        text = json.loads(result.text)[ANSWER_KEY]
    else:  # The text is cut out, because reading and writing it again could round a long number.
        text = result.text.partition(":")[2].rstrip().removesuffix("}").strip()
    names = {name: name.partition(".")[2] or WHOLE_ANSWER for name in result.probabilities}
    return replace(result, text=text, probabilities={new: result.probabilities[old] for old, new in names.items()})


def _field_lines(node: Node, ancestors: set[Node]) -> Iterator[str]:
    """Liquid documents only flat objects. Ours are nested as YAML would nest them, with descriptions as comments."""
    members = {key: member for shape in _objects(node) for key, member in shape.properties.items() if member.shapes}
    for key, member in members.items():
        name = key if _BARE_KEY.fullmatch(key) else json.dumps(key, ensure_ascii=False)
        items = _items(member)
        inner = items if items and has_fields(items) else member
        if inner in ancestors or not has_fields(inner):
            yield f"{name}: {_description(key, member)}"
            continue
        said = _own_words(member, items)
        yield f"{name}: # {said}" if said else f"{name}:"
        for index, line in enumerate(_field_lines(inner, ancestors | {inner})):
            yield f"  {line}" if inner is member else f"  {' ' if index else '-'} {line}"


def _description(key: str, node: Node) -> str:
    """The user's description is sent as it is, with only what the model could not otherwise know."""
    items = _items(node)
    said, value = _own_words(node, items), items or node
    opening = said.rstrip(".") or f"The {_one_line(name_in_words(key))}"
    values = listed_values(value) or []
    if not all(isinstance(one, bool | None) for one in values) and (listed := _in_a_sentence(values)):
        return f"{opening}{' (a list)' if items else ''}, {ALLOWED_VALUES.format(values=listed)}"
    scalars = [shape for shape in value.shapes if isinstance(shape, Scalar)]
    is_plain_text = [shape.kind for shape in scalars] == ["string"] and len(node.shapes) == 1 and not items
    if any(_UNGUESSABLE & shape.keywords.keys() for shape in scalars) or not (said or is_plain_text):
        return f"{opening} ({kind_in_words(node)})"
    return said or opening


def _in_a_sentence(values: list[Any]) -> str:
    """Return "smooth, rough, or grainy", or an empty string if there are too many values to list."""
    labels = list(map(label, values))
    if not join_labels(labels):
        return ""
    if any(not text or "," in text or text != _one_line(text) for text in labels):
        labels = [json.dumps(value, ensure_ascii=False) for value in values]
    return " or ".join(labels) if len(labels) < 3 else f"{', '.join(labels[:-1])}, or {labels[-1]}"


def _own_words(node: Node, items: Node | None) -> str:
    return _one_line(" ".join(dict.fromkeys([node.description, items.description if items else ""])))


def _objects(node: Node) -> list[Object]:
    return [shape for shape in node.shapes if isinstance(shape, Object)]


def _items(node: Node) -> Node | None:
    """The node of each item, if this one is a list."""
    shapes = shapes_besides_null(node)
    return shapes[0].items if len(shapes) == 1 and isinstance(shapes[0], Array) and not shapes[0].prefix else None


def _one_line(text: str) -> str:
    return " ".join(text.split())
