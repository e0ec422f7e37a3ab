from lfm_tasks.input_forms import InputForms, Question

OCR_SCRIPTS = ("Latn", "Hans", "Hant", "Jpan")


class Ocr:
    """Transcribe the text in a picture."""

    name = "ocr"
    needs_pictures = True
    reads_documents = True
    schema = None

    def __init__(self, language: str = "") -> None:
        self.prompt = f"What does the {language + ' ' if language else ''}text say? Give only the text."
        self.stock_prompt = self.prompt
        self._language_note = f" The text is in {language}." if language else ""
        self.transcription_prompt = self.prompt if not language or _ocr_reads(language) else None
        # Real text repeats its words, so the usual penalty would change them.
        self.options = {"temperature": 0, "repetition_penalty": 1, "max_tokens": 2048}

    def trained_question(self, forms: InputForms) -> Question | None:
        return Question(prompt=forms.transcription + self._language_note) if forms.transcription else None

    def parse(self, raw: str) -> str:
        return raw.strip()


def _ocr_reads(language: str) -> bool:
    """`language` is an English name or a code."""
    from babel import Locale, core

    codes = {name.casefold(): code for code, name in Locale("en").languages.items()}
    code = codes.get(language.casefold(), language.casefold()).replace("-", "_").partition("_")[0]
    return any(script in core.get_global("likely_subtags").get(code, "") for script in OCR_SCRIPTS)
