"""A conversation's turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from .errors import RequestError
from .image import Image
from .tools import ToolCall

ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. `parts` holds text and pictures, in the order in which the model reads them.

    An assistant's turn may hold `tool_calls`. The result of each call follows in a "tool" turn with its `tool_name`.
    It may also hold the `reasoning` that came before it, which a thinking model's chat template keeps or drops.
    """

    role: str
    parts: Sequence[str | Image]
    tool_calls: Sequence[ToolCall] = ()
    tool_name: str = ""
    reasoning: str = ""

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
        object.__setattr__(self, "tool_calls", tuple(self.tool_calls))
        if not all(isinstance(call, ToolCall) and self.role == "assistant" for call in self.tool_calls):
            raise RequestError("tool_calls holds ToolCall objects, in a turn of the assistant.")
        if not isinstance(self.reasoning, str) or (self.reasoning and self.role != "assistant"):
            raise RequestError("reasoning holds text, in a turn of the assistant.")

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


def pictures_first(parts: Sequence[str | Image]) -> Sequence[str | Image]:
    """Many programs put their text before their pictures, but these models were trained on the other order.

    Text between pictures may refer to them, so any other order is left as it is.
    """
    if parts and isinstance(parts[0], str) and all(isinstance(part, Image) for part in parts[1:]):
        return [*parts[1:], parts[0]]
    return parts
