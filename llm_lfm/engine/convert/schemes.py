"""The ways to store and run a model's linear layers, and which layer gets which."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from lfm_tasks import ModelError

from . import gptq, head, quantize
from .graph import Value
from .quantize import Linear

HEAD = "head"


@dataclass(frozen=True, slots=True)
class Scheme:
    linear: Callable[..., list[Value]]
    head: Linear
    safer: str | None = None  # What a part gets if it drifts too far.
    cheap_tokens: int = 1  # A step of this many costs little more than a step of one.
    is_whole: bool = True  # It rounds to whole numbers, so its channels are balanced first.
    is_calibrated: bool = False  # Its `linear` also takes the input's covariance.


SCHEMES = {
    "int4": Scheme(gptq.compensated_int4, head.skimmed_only, "int8", is_calibrated=True),
    "int8": Scheme(quantize.rotated_int8, head.exact_and_skimmed, "int8-blocks", cheap_tokens=4),
    "int8-blocks": Scheme(quantize.blockwise_int8, quantize.blockwise_int8, "fp32"),
    "fp16": Scheme(quantize.half_precision, quantize.half_precision, "fp32", is_whole=False),
    "fp32": Scheme(quantize.full_precision, quantize.full_precision, is_whole=False),
}


class LayerRules:
    """The roster's `layers`. The last rule that fits a layer decides."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        self._rules = rules
        self._unmatched = dict(rules)
        self._seen: list[str] = []

    def precision(self, part: str, layer: str) -> str | None:
        self._seen.append(layer)
        fitting = [
            rule
            for rule, precision in self._rules.items()
            if _fits(rule, part, layer) and (precision != "int4" or part == "decoder")  # Vision at 4 bits is poor.
        ]
        for rule in fitting:
            self._unmatched.pop(rule, None)
        return self._rules[fitting[-1]] if fitting else None

    def require_all_matched(self) -> None:
        for rule, precision in self._unmatched.items():
            raise ModelError(
                f"layers has {rule!r}, which fits no {'decoder ' * (precision == 'int4')}layer. "
                f"Use a range such as 0-3 or vision.0-3, {HEAD}, or a pattern for names such as {self._seen[-2]}."
            )


def _fits(rule: str, part: str, layer: str) -> bool:
    if span := re.fullmatch(r"(vision\.)?(\d+)(?:-(\d+))?", rule):
        number = re.search(r"\.layers\.(\d+)\.", layer)
        is_inside = number is not None and int(span[2]) <= int(number[1]) <= int(span[3] or span[2])
        return is_inside and (part == "vision") == bool(span[1])
    return rule == part or fnmatchcase(layer, rule) or fnmatchcase(layer, f"*.{rule}")
