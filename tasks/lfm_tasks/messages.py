"""A conversation's turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from .errors import RequestError
from .image import Image

ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. `parts` holds text and pictures, in the order in which the model reads them."""

    role: str
    parts: Sequence[str | Image]

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            raise RequestError(f"Unknown role {self.role!r}. Use one of: {', '.join(ROLES)}.")
        single = isinstance(self.parts, str | bytes) or not isinstance(self.parts, Sequence)
        parts = (self.parts,) if single else tuple(self.parts)
        for part in parts:
            if not isinstance(part, str | Image):
                raise RequestError(
                    f"A message holds text and Image objects, not {type(part).__name__}. Use Image.open for a picture."
                )
        object.__setattr__(self, "parts", parts)

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]
