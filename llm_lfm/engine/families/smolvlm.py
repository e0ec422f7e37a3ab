"""SmolVLM: square tiles, followed by the whole picture squeezed into one more square."""

import math
from collections.abc import Mapping
from typing import Any

from lfm_tasks import Request, RequestError

from .base import Family, Layout, PatchConfig, Size, count_tokens

LANCZOS = 1
SQUEEZE_TILES = 0.25
FENCE = "<fake_token_around_image>"


class SmolVlm(Family):
    architecture = "llama"
    has_vision = True
    strategy = "fields"  # It measured best: see docs/quality.md.

    def __init__(self, config: Mapping[str, Any], images: Mapping[str, Any]) -> None:
        super().__init__(config["text_config"], 8192)
        self.context_tokens = self.max_positions
        vision, merge = config["vision_config"], config.get("scale_factor", 2)
        self.patch_config = PatchConfig.from_settings(images, patch=vision["patch_size"], merge=merge, resample=LANCZOS)
        self.image_token_id = int(config["image_token_id"])
        self._side = int(vision["image_size"])
        self._longest = int(images.get("size", {}).get("longest_edge", 4 * self._side))
        self._splits = bool(images.get("do_image_splitting", True))

    def layout(self, size: Size, request: Request) -> Layout:
        side = self._side
        reference = request.detail == "high"
        longest = self._longest if reference else min(self._longest, round(max(size) / side) * side)
        while self._splits and request.detail != "low" and longest > side:
            scaled = _scaled(size, longest)
            canvas = self._canvas(scaled) if reference else self._snug_canvas(scaled)
            tiled = self._tiled((scaled, canvas) if reference else (canvas,))
            tiles = canvas[0] * canvas[1] // side**2
            if tiles <= (request.max_tiles or tiles) and count_tokens(tiled) <= (request.max_image_tokens or math.inf):
                return tiled
            longest -= side
        view = self.patch_config.whole(*([_scaled(size, self._longest)] if reference else []), (side, side))
        if view.tokens > (request.max_image_tokens or view.tokens):
            raise RequestError(f"This model needs {view.tokens} tokens for a picture. Raise max_image_tokens.")
        return [f"{FENCE}<global-img>", view, FENCE]

    def _canvas(self, size: Size) -> Size:
        """Stretch both sides to whole tiles, with the reference's own rounding."""
        aspect = size[0] / size[1]
        long = math.ceil(max(size) / self._side) * self._side
        short = int(long / aspect if aspect >= 1 else long * aspect)
        short = max(1, math.ceil(short / self._side)) * self._side
        return (long, short) if aspect >= 1 else (short, long)

    def _snug_canvas(self, size: Size) -> Size:
        """Squeeze a side a little rather than stretch it over another row of tiles: as good, and far quicker."""
        width, height = (max(1, math.ceil(length / self._side - SQUEEZE_TILES)) * self._side for length in size)
        return width, height

    def _tiled(self, resizes: tuple[Size, ...]) -> Layout:
        columns, rows = (length // self._side for length in resizes[-1])
        layout: Layout = []
        for row in range(rows):
            for column in range(columns):
                marker = f"{FENCE}<row_{row + 1}_col_{column + 1}>"
                layout += [marker, self.patch_config.tile(resizes, row, column, self._side)]
            layout.append("\n")
        return [*layout, f"\n{FENCE}<global-img>", self.patch_config.whole(*resizes, (self._side, self._side)), FENCE]


def _scaled(size: Size, longest: int) -> Size:
    aspect = size[0] / size[1]
    short = int(longest / aspect if aspect >= 1 else longest * aspect)
    short = max(1, short + short % 2)
    return (longest, short) if aspect >= 1 else (short, longest)
