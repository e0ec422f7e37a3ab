"""Say in plain words what a schema asks for. Raw schema text ruins a small model's answer."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..limits import MAX_GRAMMAR_CHARACTERS
from ..messages import Message
from ..request import Request
from ..schema.shapes import Array, Node, Object, Scalar, Shape, Values

MAX_LISTED_VALUES = 60  # A longer list only buries the question; the grammar or the scoring still holds to it.
MAX_LISTED_CHARACTERS = 1500
MAX_CHARACTERS = 4000
MAX_DESCRIPTION_CHARACTERS = 400
_NOUNS = {"string": "text", "number": "a number", "integer": "a whole number"}
_FORMATS = {"date": "a date as YYYY-MM-DD", "date-time": "an ISO 8601 date and time", "uri": "a URL"}


def with_words(request: Request, words: str, **changes: Any) -> Request:
    """Add to the user's last turn. What comes before it, pictures included, stays a shared prefix."""
    *earlier, last = request.messages
    if not words:
        return replace(request, **changes)
    if last.role != "user":
        return replace(request, messages=[*earlier, last, Message("user", [words])], **changes)
    gap = "\n" if last.parts and isinstance(last.parts[-1], str) and last.parts[-1].strip() else ""
    return replace(request, messages=[*earlier, Message("user", [*last.parts, gap + words])], **changes)


def in_words(name: str) -> str:
    """`totalAmount` and `total_amount` both read as "total amount"."""
    return re.sub(r"[_\s-]+", " ", re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", " ", name)).strip().lower() or name


def note(node: Node) -> str:
    return " ".join(node.description.split())[:MAX_DESCRIPTION_CHARACTERS].rstrip(".")


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def listing(labels: Sequence[str], *, exhaustive: bool = False) -> str:
    if not exhaustive and (len(labels) > MAX_LISTED_VALUES or sum(map(len, labels)) > MAX_LISTED_CHARACTERS):
        return ""
    return ("; " if any("," in text for text in labels) else ", ").join(labels)


def describe(root: Node, *, exhaustive: bool = False) -> str:
    """`exhaustive` is for a model that has only these words to go by, and no grammar."""
    words = _Words(exhaustive)
    opening = f"Answer in JSON, with {words.kind(root, {root})}{f' ({note(root)})' if root.description else ''}"
    lines, size = [], 0
    for line in words.fields(root, "", {root}):
        if (size := size + len(line)) > (MAX_GRAMMAR_CHARACTERS // 2 if exhaustive else MAX_CHARACTERS):
            break
        lines.append(line)
    return "\n".join([f"{opening}:", *lines]) if lines else f"{opening}."


class _Words:
    def __init__(self, exhaustive: bool) -> None:
        self._exhaustive = exhaustive

    def fields(self, node: Node, indent: str, inside: set[Node]) -> Iterator[str]:
        said: set[str] = set()
        for shape in node.shapes:
            if isinstance(shape, Array) and shape.items not in inside:
                yield from self.fields(shape.items, indent, inside | {shape.items})
            for key, member in shape.properties.items() if isinstance(shape, Object) else ():
                optional = ", optional" if isinstance(shape, Object) and key not in shape.required else ""
                meaning = f": {note(member)}" if member.description else ""
                line = f"{indent}- {key} ({self.kind(member, inside | {member})}{optional}){meaning}"
                if member.shapes and line not in said:
                    said.add(line)
                    yield line
                    if member not in inside:
                        yield from self.fields(member, indent + "  ", inside | {member})

    def kind(self, node: Node, inside: set[Node]) -> str:
        if node.path == "#" and node.description == "" and len(node.shapes) > 4:
            return "any value"
        return " or ".join(dict.fromkeys(self._shape(shape, inside) for shape in node.shapes))

    def _shape(self, shape: Shape, inside: set[Node]) -> str:
        if isinstance(shape, Values):
            labels = list(map(label, shape.values))
            if not (listed := listing(labels, exhaustive=self._exhaustive)):
                return "one of the allowed values"
            return " or ".join(labels) if len(labels) <= 2 else f"one of: {listed}"
        if isinstance(shape, Object):
            return "these fields" if shape.properties else "an object"
        if isinstance(shape, Scalar):
            return _scalar(shape)
        count = f" of at least {shape.min_items}" if shape.min_items > 1 else ""
        count = count if shape.max_items is None else f" of {shape.min_items} to {shape.max_items}"
        count = f" of {shape.min_items}" if shape.min_items == shape.max_items else count.replace(" 0 to", " up to")
        if shape.prefix or shape.items in inside:
            return f"a list{count}"
        each = self.kind(shape.items, inside | {shape.items}).replace("these fields", "with these fields")
        meaning = f" ({note(shape.items)})" if shape.items.description else ""
        return f"a list{count}{' without repeats' if shape.unique else ''}, each {each}{meaning}"


def _scalar(shape: Scalar) -> str:
    keywords = shape.keywords
    words = _FORMATS.get(keywords["format"], keywords["format"]) if "format" in keywords else _NOUNS[shape.kind]
    bounds = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
    words += "".join(f" {word} {keywords[key]}" for key, word in bounds.items() if abs(keywords.get(key, 1e15)) < 1e15)
    words += f" of up to {keywords['maxLength']} characters" if "maxLength" in keywords else ""
    return words + "".join(f" matching {pattern}" for pattern in shape.patterns if len(pattern) <= 60)
