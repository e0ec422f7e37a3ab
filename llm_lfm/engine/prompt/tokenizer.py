"""Encode and decode plain text, which never becomes a control token. No other module imports `tokenizers`."""

import json
import re
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from lfm_tasks.background import cached_property
from lfm_tasks.errors import ModelError, first_line

from ..config_files import config_errors, parse_json, read_file
from . import sentencepiece_bpe

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL_NAME = re.compile(r"<.+>")


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which have no UTF-8 form. Undecodable file names contain them."""
    if not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def splitter(names: Iterable[str]) -> re.Pattern[str]:
    """A pattern whose `split` gives plain text at the even indexes, and the names at the odd ones."""
    return re.compile("(" + ("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)") + ")")


def tokenizer_file(source: Path) -> Path:
    path = source / "tokenizer.json" if source.is_dir() else source
    binary = path.with_suffix(".model")
    if binary.is_file() and (path == binary or not path.exists()):
        raise ModelError(
            f"{binary} is in SentencePiece's own format, which is not read. Give the model's tokenizer.json. "
            "If it has none, transformers' AutoTokenizer can load this file and save one."
        )
    return path


class ThinkTokens(NamedTuple):
    """The control tokens around a model's reasoning."""

    opening: int
    closing: int


class Place(Enum):
    """Where a text begins. That decides whether a SentencePiece tokenizer puts a space before it."""

    START = auto()
    AFTER_CONTROL = auto()
    INSIDE = auto()  # The text continues another, as an answer does. Its tokens spell it exactly.


class Tokenizer:
    """A byte-level or SentencePiece BPE tokenizer. `control` maps the names of control tokens to their ids.

    `think` is None if there are no tokens for reasoning. Having them does not mean that the model uses them.
    """

    def __init__(self, source: Path) -> None:
        path = tokenizer_file(source)
        description = parse_json(text := read_file(path), path)
        with config_errors(path):
            self.is_sentencepiece = "ByteLevel" not in json.dumps(description["decoder"])
            if self.is_sentencepiece:
                sentencepiece_bpe.require_supported(description, path)
            self._vocabulary: dict[str, int] = description["model"]["vocab"]
            added = description.get("added_tokens") or []
            # Some added tokens are ordinary words, and some control tokens are not flagged as special.
            self.control: dict[str, int] = {
                token["content"]: token["id"]
                for token in added
                if token.get("special") or _CONTROL_NAME.fullmatch(token["content"])
            }
            self.control_names = {token: name for name, token in self.control.items()}
            self._words = {token["content"]: token["id"] for token in added if token["content"] not in self.control}
            self.size: int = max([*self._vocabulary.values(), *(token["id"] for token in added)]) + 1
        opening, closing = self.control.get("<think>"), self.control.get("</think>")
        self.think = None if opening is None or closing is None else ThinkTokens(opening, closing)
        self._word_splitter = splitter(self._words)
        try:
            if self.is_sentencepiece:
                self._at_start = _sentencepiece_encoder(description)
                self._plain = _sentencepiece_encoder(sentencepiece_bpe.without_dummy_prefix(description))
                only_at_start = sentencepiece_bpe.prefixes_only_the_start(description)
                self._after_control = self._plain if only_at_start else self._at_start
            else:
                self._at_start = self._after_control = self._plain = _byte_level_encoder(text)
        except Exception as error:  # The library raises bare exceptions.
            raise ModelError(f"Cannot load {path}: {first_line(error)}. Fetch the model again.") from error

    def encode(self, text: str, place: Place = Place.INSIDE) -> list[int]:
        tokens: list[int] = []
        for index, piece in enumerate(self._word_splitter.split(without_surrogates(text))):
            if index % 2:
                tokens.append(self._words[piece])
            elif piece and self.is_sentencepiece and place is Place.INSIDE:
                tokens += self._encode_exactly(piece)
            elif piece:
                encoder = self._at_start if place is Place.START and not index else self._after_control
                tokens += encoder.encode(piece, add_special_tokens=False).ids
        return tokens

    def _encode_exactly(self, text: str) -> list[int]:
        """Add no dummy prefix, and write a real ▁ as bytes, because its own token stands for a space."""
        mark = sentencepiece_bpe.SPACE
        tokens: list[int] = []
        for index, piece in enumerate(text.split(mark)):
            if index:
                tokens += [self.byte_tokens[byte] for byte in mark.encode() if byte in self.byte_tokens]
            tokens += self._plain.encode(piece, add_special_tokens=False).ids
        return tokens

    def encode_bytes(self, data: bytes) -> list[int]:
        """Like `encode`, for text that may begin or end inside a character."""
        tokens: list[int] = []
        for index, piece in enumerate(re.split("([\udc80-\udcff])", data.decode(errors="surrogateescape"))):
            if index % 2 == 0:
                tokens += self.encode(piece)
            elif (token := self.byte_tokens.get(ord(piece) - 0xDC00)) is not None:
                tokens.append(token)
        return tokens

    def token_bytes(self, token: int) -> bytes:
        """A token's bytes. Control tokens have none."""
        if token in self._listed_bytes:
            return self._listed_bytes[token]
        return self._names[token].translate(_BYTES).encode("latin-1", "replace")

    def display(self, token: int) -> bytes:
        """Like `token_bytes`, but a control token gives its name."""
        return self.control_names[token].encode() if token in self.control_names else self.token_bytes(token)

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        """The token of each single byte. Some vocabularies lack a few."""
        if self.is_sentencepiece:
            return sentencepiece_bpe.byte_tokens(self._vocabulary)
        return {byte: self._vocabulary[chr(code)] for code, byte in _BYTES.items() if chr(code) in self._vocabulary}

    @cached_property
    def _names(self) -> list[str]:
        names = [""] * self.size
        for name, token in self._vocabulary.items():
            names[token] = name
        return names

    @cached_property
    def _listed_bytes(self) -> dict[int, bytes]:
        """The bytes of each token whose name is not written in the byte-level alphabet."""
        listed = sentencepiece_bpe.token_bytes(self._vocabulary) if self.is_sentencepiece else {}
        listed |= dict.fromkeys(self.control.values(), b"")
        return listed | {token: word.encode() for word, token in self._words.items()}


def _byte_level_encoder(tokenizer_json: str) -> Any:
    whole = tokenizers.Tokenizer.from_str(tokenizer_json)
    plain: Any = tokenizers.Tokenizer(whole.model)  # It has no added tokens, padding or start token.
    for stage in ("normalizer", "pre_tokenizer"):
        if getattr(whole, stage) is not None:
            setattr(plain, stage, getattr(whole, stage))
    return _compiled(plain)


def _sentencepiece_encoder(description: dict[str, Any]) -> Any:
    # The stages cannot be copied as above, because tokenizers 1.0 keeps Metaspace in neither of them.
    removed: dict[str, Any] = {"added_tokens": [], "padding": None, "truncation": None, "post_processor": None}
    return _compiled(tokenizers.Tokenizer.from_str(json.dumps(description | removed)))


def _compiled(encoder: Any) -> Any:
    return encoder.compile() if hasattr(encoder, "compile") else encoder  # tokenizers 1.0 needs this.


def _byte_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others as code points from 256 up."""
    printable = [byte for byte in range(256) if 33 <= byte <= 126 or (byte >= 161 and byte != 173)]
    others = sorted(set(range(256)) - set(printable))
    return {byte: byte for byte in printable} | dict(enumerate(others, 256))


_BYTES = _byte_alphabet()
