"""Tell from a field's schema whether a document could print it, and what to look for."""

import re
from typing import get_args

from ..documents.search import sort_of
from ..documents.subject import Kind, Subject
from ..schema.shapes import Scalar, listed_values
from .questions import PROSE, Field
from .wording import description_of

_KINDS: dict[str, Kind] = {kind: kind for kind in get_args(Kind)}  # By a JSON type, or by the format of a string.
# These words in a field's name ask for a judgement or a count, which the model may have to make itself.
_JUDGEMENT = re.compile(
    r"\b(categor\w+|type|kind|class|topic|language|sentiment|tone|mood|genre|colou?r|quality|rating|score|confidence"
    r"|purpose|country|count|how many|number of|^num|tags?|keywords?)\b"
)


def subject_of(field: Field, prompt: str = "") -> Subject | None:
    """Return None unless the field is one number, date, time or text. A list of currency codes counts as text.

    An answer that is a single value has no name, so the `prompt` says what it is.
    """
    shapes, values = field.shapes, listed_values(field.node)
    kind: Kind = "text"
    name = field.name if field.path else prompt
    if values is not None:
        if "currency" not in name or not any(re.fullmatch("[A-Z]{3}", str(value)) for value in values):
            return None
    elif not shapes or not all(isinstance(shape, Scalar) for shape in shapes):
        return None
    elif isinstance(shape := shapes[0], Scalar):
        format = shape.keywords.get("format", "")
        kind = _KINDS.get(format if shape.kind == "string" else shape.kind, "text")
        name += {"email": " email", "uri": " website"}.get(format, "")
    return Subject(name, kind, description_of(field.node), field.is_nullable or field.optional, field.node.accepts)


def may_be_unprinted(field: Field) -> bool:
    """Whether the field asks for something like a category or a summary. It is read only if a label names it."""
    subject = subject_of(field)
    is_prose = (not subject or sort_of(subject) == "text") and (
        PROSE.search(field.subject.lower()) or PROSE.search(field.name)
    )
    return bool(is_prose or _JUDGEMENT.search(field.name))
