"""Open the graphs in a model's folder as a vision encoder and a decoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Family
from . import forks
from .decoder.base import Decoder
from .decoder.converted import ConvertedDecoder
from .decoder.files import DecoderConfig
from .decoder.portable import PortableDecoder
from .decoder.published import PublishedDecoder
from .devices import CPU, Device
from .runtime import Session
from .vision import ConvertedVision, PublishedVision, Vision, with_patch_features

VISION_FILE, DECODER_FILE = "vision.onnx", "decoder.onnx"


@dataclass(frozen=True, slots=True)
class GraphLoader:
    folder: Path
    published: Mapping[str, str]  # A published export's files by role. Empty if we converted the model.
    family: Family
    threads: int
    device: Device

    def vision(self, *, for_teaching: bool = False) -> Vision:
        if self.published:
            return PublishedVision(self._session(self.published["vision"]), self.family)
        edited = with_patch_features(self.folder / VISION_FILE) if for_teaching else None
        return ConvertedVision(self._session(VISION_FILE, edited), self.family)

    def decoder(self) -> Decoder[Any]:
        if self.published:
            embedder = Session(self.folder / self.published["embedder"], 1) if "embedder" in self.published else None
            return PublishedDecoder(self._session(self.published["decoder"]), embedder, self.family)
        if (config := DecoderConfig.read(self.folder)).is_portable:
            return PortableDecoder(self._session(DECODER_FILE), self.family, self.folder, config)
        if self.device.provider != CPU.provider:
            raise ModelError(f"{self.folder} was converted for the CPU, not for {self.device.name}. Export it as fp16.")
        return ConvertedDecoder(self._session(DECODER_FILE), self.family, self.folder, config)

    def _session(self, name: str, edited: bytes | None = None) -> Session:
        with forks.loading():
            return Session(self.folder / name, self.threads, self.device, edited=edited)


class LazyVision:
    """Opens the vision graph on first use, because text prompts and cached pictures never need it."""

    def __init__(self, graphs: GraphLoader) -> None:
        self.open = cache(graphs.vision)
        self._open_for_teaching = self.open if graphs.published else cache(partial(graphs.vision, for_teaching=True))

    def encode(self, patches: Floats) -> Floats:
        return self.open().encode(patches)

    def encode_for_teaching(self, patches: Floats) -> tuple[Floats, Floats]:
        self.open = self._open_for_teaching  # That graph gives the same features, so only one stays in memory.
        return self.open().encode_for_teaching(patches)
