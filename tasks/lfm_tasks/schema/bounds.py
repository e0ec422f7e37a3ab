"""Merge the bounds that several schemas put on one string or number."""

import math
from fractions import Fraction
from typing import Any

from .branches import Subschema, keyword_values
from .formats import known_format
from .shapes import Scalar

LARGEST_EXACT = 2**53 - 1  # A larger integer bound would change when it is read as a double.


def count_range(subschemas: list[Subschema], low_key: str, high_key: str) -> tuple[int, int | None]:
    lows, highs = keyword_values(subschemas, low_key), keyword_values(subschemas, high_key)
    return max(map(int, lows), default=0), min(map(int, highs), default=None)


def string_shape(subschemas: list[Subschema]) -> Scalar | None:
    shortest, longest = count_range(subschemas, "minLength", "maxLength")
    if longest is not None and longest < shortest:
        return None
    keywords: dict[str, Any] = {"minLength": shortest} if shortest else {}
    if longest is not None:
        keywords["maxLength"] = longest
    if name := next(filter(None, map(known_format, keyword_values(subschemas, "format"))), None):
        keywords["format"] = name
    patterns = {sub.schema["pattern"]: sub.path for sub in subschemas if "pattern" in sub.schema}
    return Scalar("string", keywords, patterns)


def number_shape(subschemas: list[Subschema], kind: str) -> Scalar | None:
    low, low_open = _tightest(subschemas, "minimum", "exclusiveMinimum", 1)
    high, high_open = _tightest(subschemas, "maximum", "exclusiveMaximum", -1)
    keywords: dict[str, Any] = {}
    if steps := [Fraction(repr(step)) for step in keyword_values(subschemas, "multipleOf")]:
        steps += [Fraction(1)] if kind == "integer" else []
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
        keywords["multipleOf"] = int(step) if step.denominator == 1 else float(step)
    if kind == "integer":
        if low is not None:
            low = math.floor(low) + 1 if low_open else math.ceil(low)
        if high is not None:
            high = math.ceil(high) - 1 if high_open else math.floor(high)
        low_open = high_open = False
    if low is not None and high is not None and (low > high or (low == high and (low_open or high_open))):
        return None
    if low is not None:
        keywords["exclusiveMinimum" if low_open else "minimum"] = max(low, -LARGEST_EXACT)
    if high is not None:
        keywords["exclusiveMaximum" if high_open else "maximum"] = min(high, LARGEST_EXACT)
    return Scalar(kind, keywords)


def _tightest(subschemas: list[Subschema], inclusive: str, exclusive: str, sign: int) -> tuple[Any, bool]:
    """Return the tightest bound, and whether it is exclusive. `sign` is 1 for lower bounds and -1 for upper ones."""
    found = []
    for subschema in subschemas:
        flag_or_bound = subschema.schema.get(exclusive)  # In draft 4 this is a flag on the inclusive bound.
        if inclusive in subschema.schema:
            found.append((subschema.schema[inclusive], flag_or_bound is True))
        if flag_or_bound is not None and not isinstance(flag_or_bound, bool):
            found.append((flag_or_bound, True))
    return max(found, key=lambda bound: (sign * bound[0], bound[1]), default=(None, False))
