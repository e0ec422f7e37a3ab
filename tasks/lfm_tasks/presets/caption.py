from typing import Literal

from lfm_tasks import ParseError, RequestError
from lfm_tasks.preambles import without_preamble

PROMPTS = {"short": "Describe this image in one sentence.", "long": "Describe this image in detail."}


class Caption:
    """Describe a picture in a sentence, or a paragraph."""

    name = "caption"
    needs_pictures = True
    schema = None

    def __init__(self, length: Literal["short", "long"] = "short", language: str = "") -> None:
        if length not in PROMPTS:
            raise RequestError(f"length must be short or long; got {length!r}.")
        self.prompt = PROMPTS[length] + (f" Answer in {language}." if language else "")
        self.options = {"detail": "low"} if length == "short" else {}

    def parse(self, raw: str) -> str:
        if not raw.strip():
            raise ParseError("The caption is empty.", raw)
        return without_preamble(raw)
