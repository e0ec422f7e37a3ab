"""The ways to store and run a model's linear layers, and which layer gets which."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from lfm_tasks import ModelError

from . import gptq, head, int8, quantize
from .graph import Value

HEAD = "head"
QUICK_INT8 = "int8-quick"  # The converter tries this first for a vision encoder. Users cannot ask for it.


@dataclass(frozen=True, slots=True)
class Scheme:
    linear: Callable[..., list[Value]]
    head: quantize.Linear  # Builds the output layer.
    fallback: str | None = None  # The scheme to try next if a part drifts too far from fp32.
    cheap_tokens: int = 1  # A step with this many tokens costs little more than a step with one.
    is_balanced: bool = True  # Whether it rounds its input to integers, so that the input's channels need balancing.
    is_calibrated: bool = False  # Whether `linear` also takes the input's covariance.
    takes_samples: bool = False  # Whether `linear` can also take typical rows of the input.


SCHEMES = {
    "int4": Scheme(gptq.compensated_int4, head.int4_head, "int8", is_calibrated=True),
    QUICK_INT8: Scheme(int8.quick_int8, int8.quick_int8, "int8"),
    "int8": Scheme(int8.rotated_int8, head.int8_and_int4_heads, "int8-blocks", cheap_tokens=4, takes_samples=True),
    "int8-blocks": Scheme(quantize.blockwise_int8, quantize.blockwise_int8, "int8-weights"),
    "int8-weights": Scheme(quantize.weights_only_int8, quantize.weights_only_int8, "fp32", is_balanced=False),
    "fp16": Scheme(quantize.half_precision, quantize.half_precision, "fp32", is_balanced=False),
    "fp32": Scheme(quantize.full_precision, quantize.full_precision, is_balanced=False),
}


def fallback(part: str, scheme: str) -> str | None:
    """Return the next more exact scheme for a part that drifts too far, or None if there is none."""
    following = SCHEMES[scheme].fallback
    # int8-weights expands its weights on every call. That is cheap once per view, but not once per token.
    return fallback(part, following) if part == "decoder" and following == "int8-weights" else following


class LayerRules:
    """The `layers` setting, which overrides the precision of some layers. The last rule that matches a layer wins."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        self._rules = rules
        self._unmatched = dict(rules)
        self._seen: list[str] = []

    def precision(self, part: str, layer: str) -> str | None:
        self._seen.append(layer)
        matching = [rule for rule in self._rules if _matches(rule, part, layer)]
        if part != "decoder":  # The vision encoder is too inaccurate at 4 bits.
            matching = [rule for rule in matching if self._rules[rule] != "int4"]
        for rule in matching:
            self._unmatched.pop(rule, None)
        return self._rules[matching[-1]] if matching else None

    def require_all_matched(self) -> None:
        for rule, precision in self._unmatched.items():
            raise ModelError(
                f"layers has {rule!r}, which fits no {'decoder ' * (precision == 'int4')}layer. "
                f"Use a range such as 0-3 or vision.0-3, {HEAD}, or a pattern for names such as {self._seen[-2]}."
            )


def _matches(rule: str, part: str, layer: str) -> bool:
    if span := re.fullmatch(r"(vision\.)?(\d+)(?:-(\d+))?", rule):
        number = re.search(r"\.layers\.(\d+)\.", layer)
        is_inside = number is not None and int(span[2]) <= int(number[1]) <= int(span[3] or span[2])
        return is_inside and (part == "vision") == bool(span[1])
    return rule == part or fnmatchcase(layer, rule) or fnmatchcase(layer, f"*.{rule}")
