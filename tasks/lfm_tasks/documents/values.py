"""Read the numbers, dates, times or text in a span as JSON values."""

from decimal import Decimal

from ..notation.amounts import find_amounts
from ..notation.conventions import Conventions
from ..notation.dates import as_format, find_dates, find_times
from .document import Printed, Span
from .subject import Kind


def values_in(span: Span, kind: Kind) -> list[Printed]:
    """Return the values of this kind that overlap the span, from left to right."""
    line = span.line
    if kind == "text":
        return [Printed(span.text, (span,))] if span.text else []
    if kind in ("number", "integer"):
        found = [
            Printed(as_json_number(amount.value, kind), (Span(line, amount.start, amount.end),), amount.certainty)
            for amount in line.amounts
            if kind == "number" or amount.value == amount.value.to_integral_value()
        ]
    elif kind == "time":
        times = find_times(line.text)
        found = [Printed(as_format(None, one.time, kind), (Span(line, one.start, one.end),)) for one in times]
    else:
        found = []
        for one in line.dates:
            whole = Span(line, one.start, one.end if kind == "date" else one.time_end)
            found.append(Printed(as_format(one.date, one.time, kind), (whole,), one.certainty))
    return [one for one in found if one.spans[0].start < span.end and one.spans[0].end > span.start]


def values_in_answer(text: str, kind: Kind, conventions: Conventions) -> list[object]:
    """Like `values_in`, for a text that a model wrote."""
    if kind in ("number", "integer"):
        return [as_json_number(amount.value) for amount in find_amounts(text, conventions)]
    if kind == "time":
        return [as_format(None, one.time, kind) for one in find_times(text)]
    return [text] if kind == "text" else [as_format(one.date, one.time, kind) for one in find_dates(text, conventions)]


def as_json_number(number: Decimal, kind: Kind = "number") -> int | float:
    """A number keeps its decimal point if it was printed with one."""
    return int(number) if kind == "integer" or number.as_tuple().exponent == 0 else float(number)
