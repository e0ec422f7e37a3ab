"""Open a model folder's graphs behind their wrappers. `published` names an export's files, and is empty for ours."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from .arrays import Floats
from .decoder.base import Decoder
from .decoder.converted import ConvertedDecoder
from .decoder.published import PublishedDecoder
from .families import family_of
from .runtime import Session
from .vision import ConvertedVision, PublishedVision, Vision

VISION_FILE, DECODER_FILE = "vision.onnx", "decoder.onnx"


class LazyVision:
    """Opens its graph when first needed, since a text prompt or a known picture never needs it."""

    def __init__(self, folder: Path, published: Mapping[str, str], threads: int) -> None:
        self.open = cache(partial(_open_vision, folder, published, threads))

    def encode(self, patches: Floats) -> Floats:
        return self.open().encode(patches)


def _open_vision(folder: Path, published: Mapping[str, str], threads: int) -> Vision:
    family = family_of(folder)
    if published:
        return PublishedVision(Session(folder / published["vision_encoder"], threads), family)
    return ConvertedVision(Session(folder / VISION_FILE, threads), family)


def open_decoder(folder: Path, published: Mapping[str, str], threads: int) -> Decoder[Any]:
    family = family_of(folder)
    if published:
        decoder = Session(folder / published["decoder_model_merged"], threads)
        return PublishedDecoder(decoder, Session(folder / published["embed_tokens"], 1), family)
    return ConvertedDecoder(Session(folder / DECODER_FILE, threads), family, folder)
