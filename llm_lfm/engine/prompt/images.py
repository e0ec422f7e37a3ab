"""Resize and crop a picture into its views, and cut each view into patches."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..families.base import PatchConfig, Size
from .builder import Picture

Pixels = NDArray[np.uint8]  # [height, width, 3]


def render(picture: Picture, patch_config: PatchConfig) -> list[Pixels]:
    """The pixels of each view. Views that start with the same resizes share that work."""
    stages: dict[tuple[Size, ...], Any] = {(): picture.image.to_pil(picture.decoded_size)}
    for view in picture.views:
        for count, size in enumerate(view.resizes, 1):
            if view.resizes[:count] not in stages:
                stages[view.resizes[:count]] = stages[view.resizes[: count - 1]].resize(size, patch_config.resample)
    return [np.asarray(stages[view.resizes].crop(view.box)) for view in picture.views]


def patches(pixels: Pixels, patch_config: PatchConfig) -> Floats:
    """Normalised patches as [rows, columns, values]; inside a patch the order is y, x, channel."""
    side = patch_config.patch
    rows, columns = pixels.shape[0] // side, pixels.shape[1] // side
    cut = pixels.reshape(rows, side, columns, side * 3).swapaxes(1, 2).reshape(rows, columns, -1).astype(np.float32)
    cut -= np.tile(np.array(patch_config.mean, np.float32) * 255, side * side)
    cut /= np.tile(np.array(patch_config.std, np.float32) * 255, side * side)
    return cut


class ViewRenderer:
    """Holds the views of one picture at a time. A waiting caller can render them while the model is busy."""

    def __init__(self, patch_config: PatchConfig) -> None:
        self._patch_config = patch_config
        self._lock = threading.Lock()
        self._held: tuple[Picture | None, list[Pixels]] = (None, [])

    def views(self, picture: Picture) -> list[Pixels]:
        with self._lock:
            if self._held[0] is not picture:
                self._held = (picture, render(picture, self._patch_config))
            return self._held[1]

    def clear(self) -> None:
        self._held = (None, [])
