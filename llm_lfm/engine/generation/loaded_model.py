"""The parts of a loaded model, which all its requests share."""

from dataclasses import dataclass
from typing import Any

from ..graphs.decoder.base import Decoder
from ..graphs.vision import Vision
from ..processor import Processor
from .memory_cache import MemoryCache


@dataclass(frozen=True, slots=True)
class LoadedModel:
    processor: Processor
    vision: Vision
    decoder: Decoder[Any]
    cache: MemoryCache
