"""LFM3-VL. A picture is always one view, at its own resolution if that is within the request's limit."""

import math

from lfm_tasks import Request

from .base import TRAINED_CONTEXT_TOKENS, Config, Family, Layout, PatchConfig, Size
from .text import LFM3_SAMPLING

# The default limit on a picture's tokens, by detail. The model's own limit is 16,384, but the encoder's time grows with
# the square of this number.
DETAIL_TOKENS = {"low": 256, "auto": 1024, "high": 4096}
TILE_TOKENS = 256  # This model has no tiles, so max_tiles allows the area of that many of LFM2-VL's.
BICUBIC = 3


class Lfm3Vl(Family):
    architecture = "lfm3"
    has_vision = True
    free_text_sampling = LFM3_SAMPLING
    boxes = "permille"
    input_forms = "lfm3-vl"

    def __init__(self, config: Config, images: Config) -> None:
        super().__init__(config["text_config"], TRAINED_CONTEXT_TOKENS)
        vision, area = config["vision_config"], images.get("size") or {}
        patch, merge = vision.get("patch_size", 16), vision.get("spatial_merge_size", 2)
        self.patch_config = PatchConfig.from_settings(images, patch=patch, merge=merge, resample=BICUBIC)
        self.image_token_id = int(config.get("image_token_id", 125_030))
        # Despite their names, the two "edges" are areas.
        self._min_pixels = int(images.get("min_pixels") or area.get("shortest_edge") or 2**16)
        self._max_pixels = int(images.get("max_pixels") or area.get("longest_edge") or 2**24)

    def layout(self, size: Size, request: Request) -> Layout:
        """There are no markers here, because the chat template writes them."""
        side, allowed = self.patch_config.token_side, _allowed_tokens(request)
        grid = round(size[0] / side), round(size[1] / side)
        return [self.patch_config.scaled_view(size, grid, self._min_pixels, self._max_pixels, allowed)]


def _allowed_tokens(request: Request) -> int:
    """max_image_tokens replaces the default limit of auto and high, so it can also raise it."""
    limits = [request.max_image_tokens or DETAIL_TOKENS[request.detail], (request.max_tiles or math.inf) * TILE_TOKENS]
    return int(min(*limits, DETAIL_TOKENS["low"] if request.detail == "low" else math.inf))
