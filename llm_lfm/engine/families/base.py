"""What the engine knows of a model family: its sizes, how it cuts a picture into views, and their prompt layout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lfm_tasks import Request, Sampling
from lfm_tasks.engine import BoxFormat

# LFM's configs say 128,000. LFM2's model cards promise only this many, and LFM3 would need gigabytes for more.
TRAINED_CONTEXT_TOKENS = 32_768
Size = tuple[int, int]  # Width, height.
Config = Mapping[str, Any]  # The contents of a model's config file, or one section of it.


@dataclass(frozen=True, slots=True)
class View:
    """One input of the vision encoder: the picture is resized to each of `resizes` in turn, then cropped to `box`."""

    resizes: tuple[Size, ...]
    box: tuple[int, int, int, int]
    tokens: int


Layout = list[str | View]  # How a picture appears in the prompt: its views, with control tokens and text around them.


@dataclass(frozen=True, slots=True, kw_only=True)
class PatchConfig:
    """How a view's pixels are resampled, normalised and cut into patches. A token covers `merge` x `merge` patches."""

    patch: int
    merge: int
    resample: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_settings(cls, settings: Config, *, patch: int, merge: int, resample: int) -> "PatchConfig":
        return cls(
            patch=int(patch),
            merge=int(merge),
            resample=int(settings.get("resample", resample)),
            mean=tuple(map(float, settings.get("image_mean", (0.5, 0.5, 0.5)))),
            std=tuple(map(float, settings.get("image_std", (0.5, 0.5, 0.5)))),
        )

    @property
    def token_side(self) -> int:
        return self.patch * self.merge

    def full_view(self, *resizes: Size) -> View:
        width, height = resizes[-1]
        return View(resizes, (0, 0, width, height), width * height // self.token_side**2)

    def scaled_view(self, size: Size, grid: Size, min_pixels: int, max_pixels: int, allowed_tokens: int) -> View:
        """Return the whole picture as `grid`'s columns and rows of tokens, or scaled if that area is out of range.

        The rounding is that of transformers. The view never has more than `allowed_tokens`, however thin it is.
        """
        side, (columns, rows), area = self.token_side, grid, size[0] * size[1]
        max_pixels = min(max_pixels, allowed_tokens * side**2)
        min_pixels = min(min_pixels, max_pixels)
        if columns * rows * side**2 > max_pixels:
            shrink = math.sqrt(area / max_pixels)
            columns, rows = (max(1, math.floor(length / shrink / side)) for length in size)
        elif columns * rows * side**2 < min_pixels:
            grow = math.sqrt(min_pixels / area)
            columns, rows = (math.ceil(length * grow / side) for length in size)
        if columns * rows > allowed_tokens and columns >= rows:
            columns, rows = max(1, allowed_tokens // rows), min(rows, allowed_tokens)
        elif columns * rows > allowed_tokens:
            columns, rows = min(columns, allowed_tokens), max(1, allowed_tokens // columns)
        return self.full_view((columns * side, rows * side))

    def tile(self, resizes: tuple[Size, ...], row: int, column: int, side: int) -> View:
        left, top = column * side, row * side
        return View(resizes, (left, top, left + side, top + side), side**2 // self.token_side**2)


class Family:
    """One architecture. This base class reads the decoder's sizes, and a vision model's subclass adds `layout`."""

    architecture: str  # The kind of decoder. It selects the converter's graph builders.
    has_vision = False
    patch_config = PatchConfig(patch=1, merge=1, resample=0, mean=(), std=())
    image_token_id = -1
    free_text_sampling = Sampling(temperature=0)
    strategy = "auto"  # The roster can override it.
    boxes: BoxFormat | None = None
    input_forms = "plain"  # The roster can override it.

    def __init__(self, text: Config, default_positions: int) -> None:
        self.width = int(text["hidden_size"])
        self.vocabulary_size = int(text["vocab_size"])
        self.head_size = int(text.get("head_dim") or self.width // text.get("num_attention_heads", 32))
        self.max_positions = int(text.get("max_position_embeddings", default_positions))
        self.context_tokens = min(self.max_positions, TRAINED_CONTEXT_TOKENS)  # The roster can override it.

    def layout(self, size: Size, request: Request) -> Layout:
        """Choose the views for a picture of this size, within the request's detail, max_tiles and max_image_tokens."""
        raise NotImplementedError


def count_tokens(layout: Layout) -> int:
    return sum(item.tokens for item in layout if isinstance(item, View))
