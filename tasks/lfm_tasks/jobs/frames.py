"""Tell a camera frame from the one before it."""

from ..image import Image

GRID = 32
MAX_CHANGE = 10  # Of 255, in any cell and colour: above sensor noise, and below a small thing coming into view.


def glance(image: Image) -> bytes:
    from PIL.Image import Resampling

    return image.to_pil((4 * GRID, 4 * GRID)).resize((GRID, GRID), Resampling.BOX).tobytes()


def look_alike(one: bytes, other: bytes) -> bool:
    return all(abs(ours - theirs) <= MAX_CHANGE for ours, theirs in zip(one, other, strict=True))
