"""Weights at 4 bits, with a scale for each block of a row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .graph import Graph, Value

ZERO_POINT = 8
CLIPPING = 0.93  # Clipping a block's largest weight a little makes the steps finer for all the others.


@dataclass(frozen=True, slots=True)
class Int4Weight:
    levels: NDArray[np.uint8]  # [outputs, blocks, block width]
    scales: Floats  # [outputs, blocks]

    def product(self, graph: Graph, x: Value) -> Value:
        outputs, blocks, block = self.levels.shape
        packed = self.levels[..., 0::2] | self.levels[..., 1::2] << 4
        sizes = {"K": blocks * block, "N": outputs, "bits": 4, "block_size": block}
        inputs = (x, graph.constant(packed), graph.constant(self.scales))
        return graph.op("com.microsoft:MatMulNBits", *inputs, accuracy_level=4, **sizes)


def block_width(width: int) -> int:
    return 64 if width % 128 else 128


def block_scales(blocks: Floats) -> Floats:
    """Levels run from -8 to 7, so each scale gets the sign that maps its block's largest weight to the -8 end."""
    high, low = blocks.max(axis=-1), blocks.min(axis=-1)
    peak = np.where(high > -low, high, low)
    return np.where(peak == 0, 1e-30, peak * (CLIPPING / -ZERO_POINT)).astype(np.float32)


def rounded_to_nearest(slices: Iterable[Floats]) -> Int4Weight:
    """Round a weight without compensating for errors. It is given as slices of its rows, to save memory."""
    levels, scales = [], []
    for rows in slices:
        blocks = rows.reshape(len(rows), -1, block_width(rows.shape[1]))
        scales.append(block_scales(blocks))
        levels.append(np.clip(np.rint(blocks / scales[-1][..., None]) + ZERO_POINT, 0, 15).astype(np.uint8))
    return Int4Weight(np.concatenate(levels), np.concatenate(scales))
