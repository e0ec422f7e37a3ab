"""What the engine needs to know of a model family: how a picture becomes views, and how those sit in a prompt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from lfm_tasks import Request, Sampling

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


class Family(Protocol):
    architecture: str  # Of its decoder.
    has_vision: bool
    patch_config: PatchConfig
    image_token_id: int
    width: int
    vocabulary_size: int
    head_size: int
    max_positions: int
    context_tokens: int  # As far as it was trained, unless the roster says otherwise.
    free_text_sampling: Sampling
    strategy: str  # Unless the roster has another.
    boxes: str | None  # The dialect in which it was trained to locate things.

    def layout(self, size: Size, request: Request) -> Layout:
        """Plan a picture of this size, within the request's detail, max_tiles and max_image_tokens."""


def head_size_of(text: Mapping[str, Any]) -> int:
    return int(text.get("head_dim") or text["hidden_size"] // text.get("num_attention_heads", 32))


def count_tokens(layout: Layout) -> int:
    return sum(item.tokens for item in layout if isinstance(item, View))
