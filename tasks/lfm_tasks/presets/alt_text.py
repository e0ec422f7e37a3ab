import re

from lfm_tasks import ParseError, RequestError
from lfm_tasks.preambles import without_preamble

SENTENCE_END = re.compile(r"""[.!?]["')]?(?= [^a-z]|$)|[。！？]""")  # noqa: RUF001 (Chinese and Japanese stops)
CLAUSE_END = re.compile(r"[,;:]| (?=(and|but|while|which|that|with|in|on|at|near|against) )")


class AltText:
    """Write alt text for a web page: short, and ending on a sentence."""

    name = "alt-text"
    needs_pictures = True
    schema = None

    def __init__(self, max_characters: int = 125, context: str = "", language: str = "") -> None:
        if max_characters < 20:
            raise RequestError(f"max_characters must be at least 20; got {max_characters}.")
        self.max_characters = max_characters
        self.prompt = (
            (f"This image is from: {context}\n" if context else "")
            + "Describe this image in one short sentence."
            + (f" Answer in {language}." if language else "")
        )
        self.options = {"detail": "low", "max_tokens": max_characters + 16}

    def parse(self, raw: str) -> str:
        text = without_preamble(" ".join(raw.split()))  # A screen reader already says that this is an image.
        if not text:
            raise ParseError("The alt text is empty.", raw)
        text = text[0].upper() + text[1:]
        if ends := [end.end() for end in SENTENCE_END.finditer(text) if end.end() <= self.max_characters]:
            return text[: ends[-1]]
        if len(text) >= self.max_characters:  # No whole sentence fits, so cut the text after a clause or a word.
            text = text[: self.max_characters]
            clauses = [end.start() for end in CLAUSE_END.finditer(text) if end.start() > len(text) // 3]
            text = text[: clauses[-1] if clauses else text.rfind(" ")]
        return text.rstrip(",;: ") + "."
