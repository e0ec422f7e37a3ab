"""Reduce a field's name or a printed label to concepts, so that "Kundennummer" and `customer_id` can be compared."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from importlib import resources
from itertools import accumulate

STEM_LETTERS = 5  # Words that the glossary lacks are compared by this many first letters.
MIN_COMPOUND_PART = 6  # A phrase of this length counts even inside a longer word.
OWN_WORD = "~"  # It starts the concept of a word that the glossary lacks.
_FILLERS = frozenset(
    ("the", "and", "for", "this", "that", "was", "what", "which", "who", "from", "are", "its", "your", "our", "any")
)
_PLAIN_LETTERS = str.maketrans({"ł": "l", "ø": "o", "æ": "ae", "œ": "oe", "đ": "d", "°": "o", "#": " no "})


def plain_words(text: str) -> list[str]:
    """Split text into lower-case words without accents. Digits are dropped."""
    text = re.sub(r"(?<=[^\W\d])0(?=[^\W\d])", "o", text).replace("º", "o ")  # OCR confuses the letter with zero.
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold().translate(_PLAIN_LETTERS))
    text = "".join(char for char in text if not unicodedata.combining(char))
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=\b[a-z])\.(?=[a-z]\b)", "", text))  # T.V.A. is one word.


@lru_cache(maxsize=8192)
def concepts_in(text: str) -> tuple[str, ...]:
    """Return the text's concepts in order. Spaces count for little, because OCR drops them and German omits them."""
    words = plain_words(text)
    letters, edges = "".join(words), {0, *accumulate(map(len, words))}
    found: list[str] = []
    start, previous_end = 0, 0
    while start < len(letters):
        follows_phrase = letters[previous_end:start] in ("", "s")  # German joins words with an "s".
        if end := _phrase_end(letters, start, edges, is_word_start=start in edges or follows_phrase):
            found += _phrases()[letters[start:end]]
            start = previous_end = end
            continue
        if start in edges:
            word = letters[start : min(edge for edge in edges if edge > start)]
            found += [OWN_WORD + word.removesuffix("s")[:STEM_LETTERS]] * (len(word) > 2 and word not in _FILLERS)
        start += 1
    return tuple(dict.fromkeys(found))


def is_specific(concept: str) -> bool:
    """Whether it is a known concept that tells one value from another, as "delivery" does and "date" does not."""
    return concept in _sections()["specific"]


def is_general(concept: str) -> bool:
    return concept in _sections()["general"]


def _phrase_end(letters: str, start: int, edges: set[int], *, is_word_start: bool) -> int | None:
    """Return the end of the longest phrase that starts here."""
    phrases = _phrases()
    for end in range(min(len(letters), start + _longest_phrase()), start + 1, -1):
        if letters[start:end] not in phrases:
            continue
        rest = letters[end : min(edge for edge in edges if edge >= end)]
        spans_words = any(start < edge < end for edge in edges)
        if is_word_start and (not rest or (end - start > 2 and not spans_words and rest.removeprefix("s") in phrases)):
            return end
        is_part = end - start >= MIN_COMPOUND_PART - (is_word_start or not rest)
        if is_part and not spans_words:
            return end
    return None


@cache
def _sections() -> dict[str, dict[str, str]]:
    return tomllib.loads(resources.files(__package__).joinpath("glossary.toml").read_text(encoding="utf-8"))


@cache
def _phrases() -> dict[str, list[str]]:
    phrases: dict[str, list[str]] = {}
    for section in _sections().values():
        for concept, listed in section.items():
            for phrase in listed.split(","):
                phrases.setdefault("".join(plain_words(phrase)), []).append(concept)
    return phrases


@cache
def _longest_phrase() -> int:
    return max(map(len, _phrases()))
