"""What the engine needs to know of a model family: how a picture becomes views, and how those sit in a prompt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lfm_tasks import Request, Sampling
from lfm_tasks.engine import BoxFormat

TRAINED_CONTEXT_TOKENS = 32_768  # LFM's configs say 128,000, but its model cards promise only this many.
Size = tuple[int, int]  # Width, height.


@dataclass(frozen=True, slots=True)
class View:
    """One call of the vision graph: the picture is resized to each of `resizes` in turn, then cut to `box`."""

    resizes: tuple[Size, ...]
    box: tuple[int, int, int, int]
    tokens: int


Layout = list[str | View]  # A picture's place in the prompt: control tokens and text around its views.


@dataclass(frozen=True, slots=True, kw_only=True)
class PatchConfig:
    """How pixels reach the vision graph. One token covers `merge` x `merge` patches."""

    patch: int
    merge: int
    resample: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], *, patch: int, merge: int, resample: int) -> "PatchConfig":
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

    def whole(self, *resizes: Size) -> View:
        width, height = resizes[-1]
        return View(resizes, (0, 0, width, height), width * height // self.token_side**2)

    def tile(self, resizes: tuple[Size, ...], row: int, column: int, side: int) -> View:
        left, top = column * side, row * side
        return View(resizes, (left, top, left + side, top + side), side**2 // self.token_side**2)


class Family:
    """One architecture. This base class reads the decoder's sizes, and a vision model's subclass adds `layout`."""

    architecture: str  # The kind of decoder, which chooses the converter.
    has_vision = False
    patch_config = PatchConfig(patch=1, merge=1, resample=0, mean=(), std=())
    image_token_id = -1
    free_text_sampling = Sampling(temperature=0)
    strategy = "auto"  # The roster can override it.
    boxes: BoxFormat | None = None

    def __init__(self, text: Mapping[str, Any], default_positions: int) -> None:
        self.width = int(text["hidden_size"])
        self.vocabulary_size = int(text["vocab_size"])
        self.head_size = int(text.get("head_dim") or self.width // text.get("num_attention_heads", 32))
        self.max_positions = int(text.get("max_position_embeddings", default_positions))
        self.context_tokens = min(self.max_positions, TRAINED_CONTEXT_TOKENS)  # The roster can override it.

    def layout(self, size: Size, request: Request) -> Layout:
        """Plan a picture of this size, within the request's detail, max_tiles and max_image_tokens."""
        raise NotImplementedError


def count_tokens(layout: Layout) -> int:
    return sum(item.tokens for item in layout if isinstance(item, View))
