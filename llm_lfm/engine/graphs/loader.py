"""Open a model folder's graphs behind their wrappers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Family
from .decoder.base import Decoder
from .decoder.converted import ConvertedDecoder
from .decoder.files import DecoderConfig
from .decoder.portable import PortableDecoder
from .decoder.published import PublishedDecoder
from .devices import CPU, Device
from .runtime import Session
from .vision import ConvertedVision, PublishedVision, Vision

VISION_FILE, DECODER_FILE = "vision.onnx", "decoder.onnx"


@dataclass(frozen=True, slots=True)
class GraphLoader:
    """`published` names an export's files by role, and is empty for our own."""

    folder: Path
    published: Mapping[str, str]
    family: Family
    threads: int
    device: Device

    def vision(self) -> Vision:
        if self.published:
            return PublishedVision(self._session(self.published["vision"]), self.family)
        return ConvertedVision(self._session(VISION_FILE), self.family)

    def decoder(self) -> Decoder[Any]:
        if self.published:
            embedder = Session(self.folder / self.published["embedder"], 1) if "embedder" in self.published else None
            return PublishedDecoder(self._session(self.published["decoder"]), embedder, self.family)
        if (config := DecoderConfig.read(self.folder)).is_portable:
            return PortableDecoder(self._session(DECODER_FILE), self.family, self.folder, config)
        if self.device.provider != CPU.provider:
            raise ModelError(f"{self.folder} was converted for the CPU, not for {self.device.name}. Export it as fp16.")
        return ConvertedDecoder(self._session(DECODER_FILE), self.family, self.folder, config)

    def _session(self, name: str) -> Session:
        return Session(self.folder / name, self.threads, self.device)


class LazyVision:
    """Opens its graph when first needed, since a text prompt or a known picture never needs it."""

    def __init__(self, graphs: GraphLoader) -> None:
        self.open = cache(graphs.vision)

    def encode(self, patches: Floats) -> Floats:
        return self.open().encode(patches)
