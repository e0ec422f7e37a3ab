"""Describe a schema in plain words, because raw schema text in the prompt ruins a small model's answer."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..limits import MAX_GRAMMAR_CHARACTERS
from ..messages import Message
from ..notation.conventions import in_words
from ..request import Request
from ..schema.shapes import Array, Node, Object, Scalar, Shape, Values

BRIEF = "Give a very brief answer."
MAX_LISTED_VALUES = 60  # A longer list distracts from the question. The grammar or the scoring still enforces it.
MAX_LISTED_CHARACTERS = 1500
MAX_CHARACTERS = 4000
MAX_DESCRIPTION_CHARACTERS = 400
_NOUNS = {"string": "text", "number": "a number", "integer": "a whole number"}
_FORMATS = {
    "date": "a date as YYYY-MM-DD",
    "date-time": "a date and time as YYYY-MM-DDTHH:MM:SS, with a time zone only if one is given",
    "time": "a time as HH:MM:SS, with a time zone only if one is given",
    "uri": "a URL",
}


def add_to_prompt(request: Request, words: str, **changes: Any) -> Request:
    """Append to the user's last turn, so that the earlier text and the pictures remain a prefix that can be cached."""
    *earlier, last = request.messages
    if not words:
        return replace(request, **changes)
    if last.role != "user":
        return replace(request, messages=[*earlier, last, Message("user", [words])], **changes)
    gap = "\n" if last.parts and isinstance(last.parts[-1], str) and last.parts[-1].strip() else ""
    return replace(request, messages=[*earlier, Message("user", [*last.parts, gap + words])], **changes)


def with_locale_stated(request: Request) -> Request:
    """Move the locale into the prompt, because no engine or provider takes it as an option."""
    return add_to_prompt(request, in_words(request.locale), locale=None) if request.locale else request


def name_in_words(name: str) -> str:
    """Turn both `totalAmount` and `total_amount` into "total amount"."""
    return re.sub(r"[_\s-]+", " ", re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", " ", name)).strip().lower() or name


def description_of(node: Node) -> str:
    return " ".join(node.description.split())[:MAX_DESCRIPTION_CHARACTERS].rstrip(".")


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def join_labels(labels: Sequence[str], *, exhaustive: bool = False) -> str:
    """Return the labels as a list for a prompt. Unless `exhaustive`, too long a list gives an empty string."""
    if not exhaustive and (len(labels) > MAX_LISTED_VALUES or sum(map(len, labels)) > MAX_LISTED_CHARACTERS):
        return ""
    return ("; " if any("," in text for text in labels) else ", ").join(labels)


def describe(root: Node, *, exhaustive: bool = False) -> str:
    """Set `exhaustive` if no grammar is enforced, so that the model has only this description to follow."""
    describer = _Describer(exhaustive)
    meaning = f" ({description_of(root)})" if root.description else ""
    opening = f"Answer in JSON, with {describer.kind(root, {root})}{meaning}"
    lines, size = [], 0
    for line in describer.fields(root, "", {root}):
        if (size := size + len(line)) > (MAX_GRAMMAR_CHARACTERS // 2 if exhaustive else MAX_CHARACTERS):
            break
        lines.append(line)
    return "\n".join([f"{opening}:", *lines]) if lines else f"{opening}."


def kind_in_words(node: Node) -> str:
    return _Describer(exhaustive=False).kind(node, {node})


@dataclass(frozen=True)
class _Describer:
    exhaustive: bool

    def fields(self, node: Node, indent: str, ancestors: set[Node]) -> Iterator[str]:
        seen: set[str] = set()
        for shape in node.shapes:
            if isinstance(shape, Array) and shape.items not in ancestors:
                yield from self.fields(shape.items, indent, ancestors | {shape.items})
            for key, member in shape.properties.items() if isinstance(shape, Object) else ():
                optional = ", optional" if isinstance(shape, Object) and key not in shape.required else ""
                meaning = f": {description_of(member)}" if member.description else ""
                line = f"{indent}- {key} ({self.kind(member, ancestors | {member})}{optional}){meaning}"
                if member.shapes and line not in seen:
                    seen.add(line)
                    yield line
                    if member not in ancestors:
                        yield from self.fields(member, indent + "  ", ancestors | {member})

    def kind(self, node: Node, ancestors: set[Node]) -> str:
        if node.path == "#" and node.description == "" and len(node.shapes) > 4:
            return "any value"
        return " or ".join(dict.fromkeys(self._shape(shape, ancestors) for shape in node.shapes))

    def _shape(self, shape: Shape, ancestors: set[Node]) -> str:
        if isinstance(shape, Values):
            labels = list(map(label, shape.values))
            if not (listed := join_labels(labels, exhaustive=self.exhaustive)):
                return "one of the allowed values"
            return " or ".join(labels) if len(labels) <= 2 else f"one of: {listed}"
        if isinstance(shape, Object):
            return "these fields" if shape.properties else "an object"
        if isinstance(shape, Scalar):
            return _describe_scalar(shape)
        fewest, most = shape.min_items, shape.max_items
        if most is None:
            count = f" of at least {fewest}" if fewest > 1 else ""
        else:
            count = f" of {fewest}" if fewest == most else f" of {fewest or 'up'} to {most}"
        if shape.prefix or shape.items in ancestors:
            return f"a list{count}"
        each = self.kind(shape.items, ancestors | {shape.items}).replace("these fields", "with these fields")
        meaning = f" ({description_of(shape.items)})" if shape.items.description else ""
        return f"a list{count}{' without repeats' if shape.unique else ''}, each {each}{meaning}"


def _describe_scalar(shape: Scalar) -> str:
    keywords = shape.keywords
    words = _FORMATS.get(keywords["format"], keywords["format"]) if "format" in keywords else _NOUNS[shape.kind]
    bounds = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
    words += "".join(f" {word} {keywords[key]}" for key, word in bounds.items() if abs(keywords.get(key, 1e15)) < 1e15)
    words += f" of up to {keywords['maxLength']} characters" if "maxLength" in keywords else ""
    return words + "".join(f" matching {pattern}" for pattern in shape.patterns if len(pattern) <= 60)
