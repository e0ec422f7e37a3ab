class Ocr:
    """Transcribe the text in a picture."""

    name = "ocr"
    needs_pictures = True
    schema = None

    def __init__(self, language: str = "") -> None:
        self.prompt = f"What does the {language + ' ' if language else ''}text say? Give only the text."
        # Real text repeats its words, so the usual penalty would change them.
        self.options = {"temperature": 0, "repetition_penalty": 1, "max_tokens": 2048}

    def parse(self, raw: str) -> str:
        return raw.strip()
