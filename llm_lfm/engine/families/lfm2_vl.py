"""LFM2-VL and LFM2.5-VL. A small picture is one view of the same shape. A large one is tiles and a thumbnail."""

import math
from functools import cache

from lfm_tasks import Request, Sampling

from .base import TRAINED_CONTEXT_TOKENS, Config, Family, Layout, PatchConfig, Size, View, count_tokens

MAX_VIEW_TOKENS = 1024  # Without this limit, which transformers lacks, a very long, thin picture would need gigabytes.
BILINEAR = 2


class Lfm2Vl(Family):
    architecture = "lfm2"
    has_vision = True
    free_text_sampling = Sampling(temperature=0.1, min_p=0.15, repetition_penalty=1.05)

    def __init__(self, config: Config, images: Config) -> None:
        super().__init__(config["text_config"], TRAINED_CONTEXT_TOKENS)
        settings = {**config, **images}
        patch, merge = config["vision_config"].get("patch_size", 16), config.get("downsample_factor", 2)
        self.patch_config = PatchConfig.from_settings(images, patch=patch, merge=merge, resample=BILINEAR)
        self.image_token_id = int(config.get("image_token_id", config.get("image_token_index", 396)))
        if not config.get("projector_use_layernorm", True):  # Unlike LFM2, LFM2.5 has no norm in its projector.
            self.input_forms, self.boxes = "lfm2.5-vl", "unit"
            if self.vocabulary_size > 2**16:  # Only the 3B has this large a vocabulary.
                self.boxes, self.free_text_sampling = "permille", Sampling(temperature=0.2, top_k=50)
                settings.setdefault("min_tiles", 1)
        self._tile_side = int(settings.get("tile_size", 512))
        self._min_tiles = int(settings.get("min_tiles", 2))
        self._max_tiles = int(settings.get("max_tiles", 10)) if settings.get("do_image_splitting", True) else 1
        self._min_tokens = int(settings.get("min_image_tokens", 64))
        self._max_tokens = int(settings.get("max_image_tokens", 256))
        self._tolerance = float(settings.get("max_pixels_tolerance", 2.0))
        self._uses_thumbnail = bool(settings.get("use_thumbnail", True))
        self._uses_markers = bool(settings.get("use_image_special_tokens", True))

    def layout(self, size: Size, request: Request) -> Layout:
        allowed = request.max_image_tokens or math.inf
        if request.detail != "low" and self._is_large(size):
            for most in range(min(self._max_tiles, request.max_tiles or self._max_tiles), 1, -1):
                if count_tokens(tiled := self._tiled(size, most)) <= allowed:
                    return self._with_markers(tiled)
        return self._with_markers([self._single_view(size, int(min(allowed, MAX_VIEW_TOKENS)))])

    def _with_markers(self, layout: Layout) -> Layout:
        marked: Layout = ["<|image_start|>", *layout, "<|image_end|>"]
        return marked if self._uses_markers else [item for item in layout if isinstance(item, View)]

    def _is_large(self, size: Size) -> bool:
        side = self.patch_config.token_side
        width, height = (max(self.patch_config.patch, round(length / side) * side) for length in size)
        return width * height > self._max_tokens * side**2 * self._tolerance

    def _tiled(self, size: Size, most: int) -> Layout:
        columns, rows = self._closest_grid(size, most)
        canvas = (columns * self._tile_side, rows * self._tile_side)
        if columns * rows == 1:
            return [self.patch_config.full_view(canvas)]
        layout: Layout = []
        for row in range(rows):
            for column in range(columns):
                marker = f"<|img_row_{row + 1}_col_{column + 1}|>"
                layout += [marker, self.patch_config.tile((canvas,), row, column, self._tile_side)]
        if self._uses_thumbnail:
            layout += ["<|img_thumbnail|>", self._single_view(size, MAX_VIEW_TOKENS)]
        return layout

    def _closest_grid(self, size: Size, most: int) -> Size:
        """Return the (columns, rows) closest to the picture's aspect ratio. On a tie, big pictures get more tiles."""
        width, height = size
        best, best_gap = (1, 1), math.inf
        for columns, rows in _grids(min(self._min_tiles, most), most):
            gap = abs(width / height - columns / rows)
            if gap < best_gap or (gap == best_gap and width * height > self._tile_side**2 * columns * rows / 2):
                best, best_gap = (columns, rows), gap
        return best

    def _single_view(self, size: Size, allowed: int) -> View:
        """Scale the picture to the model's range of token counts. The view never has more than `allowed` tokens."""
        side = self.patch_config.token_side
        grid = max(1, round(size[0] / side)), max(1, round(size[1] / side))
        return self.patch_config.scaled_view(
            size, grid, self._min_tokens * side**2, self._max_tokens * side**2, allowed
        )


@cache
def _grids(fewest: int, most: int) -> list[Size]:
    """List the (columns, rows) of every grid with a tile count in this range, fewest tiles first."""
    sides = range(1, most + 1)
    return sorted(((c, r) for c in sides for r in sides if fewest <= c * r <= most), key=math.prod)
