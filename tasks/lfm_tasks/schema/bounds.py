"""Merge the bounds that several schemas put on one string or number."""

import math
from fractions import Fraction
from typing import Any

from .branches import Subschema
from .formats import known_format
from .shapes import Scalar

LARGEST_EXACT = 2**53 - 1  # Beyond this, a bound does not survive being read as a double.


def count_range(parts: list[Subschema], low_key: str, high_key: str) -> tuple[int, int | None]:
    lows = [int(part.schema[low_key]) for part in parts if low_key in part.schema]
    highs = [int(part.schema[high_key]) for part in parts if high_key in part.schema]
    return max(lows, default=0), min(highs, default=None)


def string_shape(parts: list[Subschema]) -> Scalar | None:
    shortest, longest = count_range(parts, "minLength", "maxLength")
    if longest is not None and longest < shortest:
        return None
    keywords: dict[str, Any] = {"minLength": shortest} if shortest else {}
    if longest is not None:
        keywords["maxLength"] = longest
    if name := next(filter(None, (known_format(part.schema.get("format")) for part in parts)), None):
        keywords["format"] = name
    return Scalar("string", keywords, {part.schema["pattern"]: part.path for part in parts if "pattern" in part.schema})


def number_shape(parts: list[Subschema], kind: str) -> Scalar | None:
    low, low_open = _tightest(parts, "minimum", "exclusiveMinimum", 1)
    high, high_open = _tightest(parts, "maximum", "exclusiveMaximum", -1)
    keywords: dict[str, Any] = {}
    steps = [Fraction(repr(part.schema["multipleOf"])) for part in parts if "multipleOf" in part.schema]
    if steps:
        steps += [Fraction(1)] if kind == "integer" else []
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
        keywords["multipleOf"] = int(step) if step.denominator == 1 else float(step)
    if kind == "integer":
        low = low if low is None else math.floor(low) + 1 if low_open else math.ceil(low)
        high = high if high is None else math.ceil(high) - 1 if high_open else math.floor(high)
        low_open = high_open = False
    if low is not None and high is not None and (low > high or (low == high and (low_open or high_open))):
        return None
    if low is not None:
        keywords["exclusiveMinimum" if low_open else "minimum"] = max(low, -LARGEST_EXACT)
    if high is not None:
        keywords["exclusiveMaximum" if high_open else "maximum"] = min(high, LARGEST_EXACT)
    return Scalar(kind, keywords)


def _tightest(parts: list[Subschema], closed: str, exclusive: str, sign: int) -> tuple[Any, bool]:
    found = []
    for part in parts:
        flag_or_bound = part.schema.get(exclusive)  # Draft 4 has a flag here.
        if closed in part.schema:
            found.append((part.schema[closed], flag_or_bound is True))
        if flag_or_bound is not None and not isinstance(flag_or_bound, bool):
            found.append((flag_or_bound, True))
    return max(found, key=lambda bound: (sign * bound[0], bound[1]), default=(None, False))
