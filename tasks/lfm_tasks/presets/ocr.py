# OCR reads only Latin letters, Chinese and Japanese, so the model transcribes these languages itself.
OTHER_SCRIPTS = (
    "amharic arabic armenian belarusian bengali bulgarian burmese farsi georgian greek gujarati hebrew hindi kannada "
    "kazakh khmer korean lao macedonian malayalam marathi mongolian nepali persian punjabi russian serbian sinhala "
    "tamil telugu thai tibetan ukrainian urdu yiddish"
)


class Ocr:
    """Transcribe the text in a picture."""

    name = "ocr"
    needs_pictures = True
    reads_documents = True
    schema = None

    def __init__(self, language: str = "") -> None:
        self.prompt = f"What does the {language + ' ' if language else ''}text say? Give only the text."
        self.transcribes = not set(language.casefold().split()) & set(OTHER_SCRIPTS.split())
        # Real text repeats its words, so the usual penalty would change them.
        self.options = {"temperature": 0, "repetition_penalty": 1, "max_tokens": 2048}

    def parse(self, raw: str) -> str:
        return raw.strip()
