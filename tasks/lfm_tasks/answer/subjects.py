"""Tell from a field's schema whether a document could print it, and what to look for."""

import re

from ..documents.subject import Kind, Subject
from ..schema.shapes import Scalar, listed_values
from .questions import PROSE, Field
from .wording import description_of

_FORMAT_KINDS: dict[str, Kind] = {"date": "date", "date-time": "date-time", "time": "time"}
# These words in a field's name ask for a judgement or a count, which the model may have to make itself.
_JUDGEMENT = re.compile(
    r"\b(categor\w+|type|kind|class|topic|language|sentiment|tone|mood|genre|colou?r|quality|rating|score|confidence"
    r"|purpose|country|count|how many|number of|num|tags?|keywords?)\b"
)


def subject_of(field: Field) -> Subject | None:
    """Return None unless the field is one number, date, time or text. A list of currency codes counts as text."""
    shapes, values = field.shapes, listed_values(field.node)
    kind: Kind = "text"
    name = field.name
    if values is not None:
        if "currency" not in name or not any(re.fullmatch("[A-Z]{3}", str(value)) for value in values):
            return None
    elif not shapes or not all(isinstance(shape, Scalar) for shape in shapes):
        return None
    elif isinstance(shape := shapes[0], Scalar):
        format = shape.keywords.get("format", "")
        kind = (
            _FORMAT_KINDS.get(format, "text")
            if shape.kind == "string"
            else "integer"
            if shape.kind == "integer"
            else "number"
        )
        name += {"email": " email", "uri": " website"}.get(format, "")
    return Subject(name, kind, description_of(field.node), field.is_nullable or field.optional, field.node.accepts)


def may_be_unprinted(field: Field) -> bool:
    """Whether the field asks for something like a category or a summary. It is read only if a label names it."""
    return bool(_JUDGEMENT.search(field.name) or PROSE.search(field.name) or PROSE.match(field.subject.lower()))
