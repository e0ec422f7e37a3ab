"""A loaded model, as the pieces that jobs work with."""

from dataclasses import dataclass
from typing import Any

from .cache import Cache
from .decoder.base import Decoder
from .language import Language
from .vision import Vision


@dataclass(frozen=True, slots=True)
class Parts:
    language: Language
    vision: Vision
    decoder: Decoder[Any]
    cache: Cache
