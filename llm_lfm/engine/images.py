"""Cut a picture into the views that its plan asks for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats
from .families.base import Optics, Size
from .prompt import Picture

Pixels = NDArray[np.uint8]  # [height, width, 3]


def render(picture: Picture, optics: Optics) -> list[Pixels]:
    stages: dict[tuple[Size, ...], Any] = {(): picture.image.to_pil(picture.decoded_size)}
    for view in picture.views:
        for count, size in enumerate(view.resizes, 1):
            if view.resizes[:count] not in stages:
                stages[view.resizes[:count]] = stages[view.resizes[: count - 1]].resize(size, optics.resample)
    return [np.asarray(stages[view.resizes].crop(view.box)) for view in picture.views]


def patches(pixels: Pixels, optics: Optics) -> Floats:
    """Normalised patches as [rows, columns, values]; inside a patch the order is y, x, channel."""
    side = optics.patch
    rows, columns = pixels.shape[0] // side, pixels.shape[1] // side
    cut = pixels.reshape(rows, side, columns, side * 3).swapaxes(1, 2).reshape(rows, columns, -1).astype(np.float32)
    cut -= np.tile(np.array(optics.mean, np.float32) * 255, side * side)
    cut /= np.tile(np.array(optics.std, np.float32) * 255, side * side)
    return cut
