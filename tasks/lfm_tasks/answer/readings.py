"""Turn what a model copies from a picture, such as "1 234,56 €" or "3. März 2024", into a field's value.

The patterns only make an answer start like a value. A stricter one would bend a right reading into a wrong one.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import TaskError
from ..notation.amounts import read_amount
from ..notation.conventions import Conventions, conventions_for
from ..notation.dates import as_format, find_dates, find_times
from ..request import Request
from ..schema.shapes import Array, Node, Object, Scalar

# A less probable or longer answer is a guess, and not a copy of something that is printed.
GUESS_THRESHOLD, MAX_COPY_CHARACTERS = 0.5, 32
DATE_FORMATS = ("date", "date-time", "time")
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_POWERS = {"thousand": 3, "million": 6, "mio": 6, "billion": 9}
_SIGN = "([-+(\u2212\u2013] ?)?"
_CURRENCY = "(([A-Z]{0,3}[$£¥฿\u20a0-\u20bf]|[A-Z]{2,3}|[KkF]r|R[sp])\\.? ?)?"
NUMBER_ANSWER = rf"{_SIGN}{_CURRENCY}{_SIGN}\.?[0-9][^\n]{{0,32}}"
INTEGER_ANSWER = rf"{NUMBER_ANSWER}|(?i:{'|'.join(NUMBER_WORDS)})( [A-Za-z]{{1,12}})?\.?"
DATE_ANSWER = r"([^\n0-9 ]{1,12} ?){0,2}[0-9][^\n]{0,56}"  # A weekday and a month may come first.


class Reading(NamedTuple):
    value: Any
    certainty: float


class UnreadableValue(TaskError, ValueError):
    """What the model read is no value of its field. This is no `ParseError`, because asking again would bend it."""


def refuse_unless_guessed(text: str, name: str, probability: float | None) -> None:
    may_be_copy = len(text) <= MAX_COPY_CHARACTERS and re.search("[0-9]", text)
    if may_be_copy and (probability is None or probability >= GUESS_THRESHOLD):
        raise UnreadableValue(
            f"The model read {text!r} for {name or 'the answer'}, and that is no value of the field's type. "
            "Let the field be null, or make it plain text."
        )


def lacks_only_sign(first: object, second: object) -> bool:
    """A model often drops a minus, and seldom adds one."""
    if isinstance(first, Reading) and isinstance(second, Reading) and not isinstance(second.value, str):
        return bool(first.value == -second.value > 0)
    return False


def date_format(node: Node) -> str | None:
    """Return `date`, `date-time` or `time` if the node's text must be one."""
    for shape in node.shapes:
        if isinstance(shape, Scalar) and shape.keywords.get("format") in DATE_FORMATS:
            return str(shape.keywords["format"])
        # Pydantic's NaiveDatetime has a pattern in place of the format.
        if isinstance(shape, Scalar) and shape.patterns and node.accepts("2024-03-15T14:35:00"):
            return None if node.accepts("2024-13-15T14:35:00") else "date-time"
    return None


def conventions_of(request: Request, node: Node, answer: str) -> Conventions:
    """Without a picture, the messages are the document as well as the instructions."""
    turns = [turn.text for turn in reversed(request.messages) if turn.role in ("system", "user")]
    text = answer if request.images else "\n".join([answer, *turns])
    return conventions_for(text, locale=request.locale, instructions="\n".join([node.description, *turns]))


def read_number(text: str, conventions: Conventions, *, is_integer: bool) -> Reading | None:
    if is_integer and re.search(r"\d[.,]\d{3}", text):
        conventions = replace(conventions, decimal_comma=float(bool(re.search(r"\d\.\d{3}", text))))
    # A model may copy the decimal comma of 1 234,56 as one more space.
    if found := re.fullmatch(r"(\D*\d{1,3}(?: \d{3})+) (\d\d\D*)", text):
        reading = read_number(f"{found[1]},{found[2]}", conventions, is_integer=is_integer)
        return reading and Reading(reading.value, 0.7)
    # "4/5" is a rating or a page. Only a field that takes fractions could mean 0.8.
    if (found := re.fullmatch(r"(\d+(?:[.,]\d)?) ?/ ?(\d+)\.?", text)) and (
        is_integer or found[2] in ("5", "10", "100")
    ):
        reading = read_number(found[1], conventions, is_integer=is_integer)
        return reading and Reading(reading.value, 0.7)
    if not (amount := read_amount(text, conventions)):
        word = text.lower().partition(" ")[0]
        is_alone = not re.search(rf"(?i)hundred|dozen|{'|'.join(_POWERS)}", text)
        return Reading(NUMBER_WORDS.index(word), 1.0) if word in NUMBER_WORDS and is_alone else None
    power = _POWERS.get(text[amount.end :].lower().strip().partition(" ")[0].rstrip("s."), 0)
    value = amount.value.scaleb(power)
    if value == value.to_integral_value() and (is_integer or power or not amount.decimals):
        return Reading(int(value), amount.certainty)
    return None if is_integer else Reading(float(value), amount.certainty)


def read_date(text: str, conventions: Conventions, node: Node) -> Reading | None:
    """Read a date, a time or both, as the node's format asks. A printed zone is dropped if the node forbids one."""
    format, dates = date_format(node) or "date", find_dates(text, conventions)
    date, certainty = (dates[0].date, dates[0].certainty) if dates and format != "time" else (None, 1.0)
    time = (dates[0].time if dates else None) or next((found.time for found in find_times(text)), None)
    values = (as_format(date, time, format), as_format(date, time and time.replace(tzinfo=None), format))
    return next((Reading(value, certainty) for value in values if value and node.accepts(value)), None)


def without_date_formats(schema: Any) -> Any:
    """Return the schema with any short text allowed in place of each date and time."""
    if isinstance(schema, list):
        return list(map(without_date_formats, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") in DATE_FORMATS:
        schema = {key: value for key, value in schema.items() if key not in ("format", "pattern")} | {"maxLength": 60}
    return {key: without_date_formats(value) for key, value in schema.items()}


class Misfit(NamedTuple):
    """Text at `container[key]` that is not yet in the format of its date field."""

    container: Any
    key: Any
    node: Node
    name: str  # As in `Result.probabilities`, the path ends at the first list.


def misfits(container: Any, key: Any, nodes: list[Node], name: str = "", *, in_list: bool = False) -> Iterator[Misfit]:
    value, shapes = container[key], [shape for node in nodes for shape in node.shapes]
    if isinstance(value, dict):
        for inner in value:
            members = [node for shape in shapes if isinstance(shape, Object) and (node := shape.member(inner))]
            path = name if in_list else f"{name}.{inner}" if name else inner
            yield from misfits(value, inner, members, path, in_list=in_list)
    elif isinstance(value, list):
        for index in range(len(value)):
            items = [shape.item(index) for shape in shapes if isinstance(shape, Array)]
            yield from misfits(value, index, items, name, in_list=True)
    elif isinstance(value, str) and not any(node.accepts(value) for node in nodes):
        yield from [Misfit(container, key, node, name) for node in nodes if date_format(node)][:1]


def list_items(text: str) -> list[str]:
    """Split at line breaks if there are any, and otherwise at each comma that has a space after it."""
    if len(lines := text.strip().splitlines()) > 1:
        items = [re.sub(r"^(\d{1,2}[.)]|[-*•]) ", "", line.strip()).removesuffix(",") for line in lines]
    else:
        dates = find_dates(text, Conventions())  # March 3, 2024 is one item.
        commas = [found.start() for found in re.finditer(", ", text)]
        cuts = [place for place in commas if not any(date.start < place < date.end for date in dates)]
        items = [text[start + 1 : end].strip() for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True)]
        items[-1] = items[-1].removeprefix("and ")
    # A full stop ends the model's sentence, unless it ends an abbreviation such as S.A.
    return [item if re.search(r"\.\w\.$", item) else item.removesuffix(".") for item in items if item.strip(".")]
