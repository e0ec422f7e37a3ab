"""The ways to store and run a model's linear layers."""

from dataclasses import dataclass

from . import head, quantize
from .quantize import Linear


@dataclass(frozen=True, slots=True)
class Scheme:
    linear: Linear
    head: Linear
    cheap_tokens: int = 1  # A step of this many costs little more than a step of one.


# From the fastest to the most exact.
SCHEMES = {
    "int8": Scheme(quantize.rotated_int8, head.exact_and_skimmed, cheap_tokens=4),
    "int8-blocks": Scheme(quantize.blockwise_int8, quantize.blockwise_int8),
    "fp32": Scheme(quantize.full_precision, quantize.full_precision),
}
