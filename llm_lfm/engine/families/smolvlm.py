"""SmolVLM: square tiles, followed by the whole picture squeezed into one more square."""

import math

from lfm_tasks import Request, RequestError

from .base import Config, Family, Layout, PatchConfig, Size, count_tokens

LANCZOS = 1
# A side is squeezed by up to this share of a tile to avoid another row of tiles. That is as accurate, and much faster.
SQUEEZE_TILES = 0.25
SEPARATOR = "<fake_token_around_image>"


class SmolVlm(Family):
    architecture = "llama"
    has_vision = True
    strategy = "fields"  # This strategy was the most accurate: see docs/quality.md.

    def __init__(self, config: Config, images: Config) -> None:
        super().__init__(config["text_config"], 8192)
        self.context_tokens = self.max_positions
        vision, merge = config["vision_config"], config.get("scale_factor", 2)
        self.patch_config = PatchConfig.from_settings(images, patch=vision["patch_size"], merge=merge, resample=LANCZOS)
        self.image_token_id = int(config["image_token_id"])
        self._tile_side = int(vision["image_size"])
        self._longest = int(images.get("size", {}).get("longest_edge", 4 * self._tile_side))
        self._splits = bool(images.get("do_image_splitting", True))

    def layout(self, size: Size, request: Request) -> Layout:
        side = self._tile_side
        reference = request.detail == "high"  # Resize exactly as transformers does.
        longest = self._longest if reference else min(self._longest, round(max(size) / side) * side)
        while self._splits and request.detail != "low" and longest > side:
            scaled = _scale_to(size, longest)
            canvas = self._stretched_canvas(scaled) if reference else self._squeezed_canvas(scaled)
            tiled = self._tiled((scaled, canvas) if reference else (canvas,))
            tiles = canvas[0] * canvas[1] // side**2
            if tiles <= (request.max_tiles or tiles) and count_tokens(tiled) <= (request.max_image_tokens or math.inf):
                return tiled
            longest -= side
        resizes = [_scale_to(size, self._longest)] if reference else []
        view = self.patch_config.full_view(*resizes, (side, side))
        if view.tokens > (request.max_image_tokens or view.tokens):
            raise RequestError(f"This model needs {view.tokens} tokens for a picture. Raise max_image_tokens.")
        return [f"{SEPARATOR}<global-img>", view, SEPARATOR]

    def _stretched_canvas(self, size: Size) -> Size:
        """Stretch both sides to whole tiles, rounding as transformers does."""
        aspect = size[0] / size[1]
        long = math.ceil(max(size) / self._tile_side) * self._tile_side
        short = int(long / aspect if aspect >= 1 else long * aspect)
        short = max(1, math.ceil(short / self._tile_side)) * self._tile_side
        return (long, short) if aspect >= 1 else (short, long)

    def _squeezed_canvas(self, size: Size) -> Size:
        columns, rows = (max(1, math.ceil(length / self._tile_side - SQUEEZE_TILES)) for length in size)
        return columns * self._tile_side, rows * self._tile_side

    def _tiled(self, resizes: tuple[Size, ...]) -> Layout:
        columns, rows = (length // self._tile_side for length in resizes[-1])
        layout: Layout = []
        for row in range(rows):
            for column in range(columns):
                marker = f"{SEPARATOR}<row_{row + 1}_col_{column + 1}>"
                layout += [marker, self.patch_config.tile(resizes, row, column, self._tile_side)]
            layout.append("\n")
        overview = self.patch_config.full_view(*resizes, (self._tile_side, self._tile_side))
        return [*layout, f"\n{SEPARATOR}<global-img>", overview, SEPARATOR]


def _scale_to(size: Size, longest: int) -> Size:
    aspect = size[0] / size[1]
    short = int(longest / aspect if aspect >= 1 else longest * aspect)
    short = max(1, short + short % 2)
    return (longest, short) if aspect >= 1 else (short, longest)
