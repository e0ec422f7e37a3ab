"""Encode and decode plain text, which never becomes a control token. No other module imports `tokenizers`."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from lfm_tasks.background import cached_property
from lfm_tasks.errors import ModelError, first_line

from ..config_files import config_errors, parse_json, read_file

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
    return source / "tokenizer.json" if source.is_dir() else source


class ThinkTokens(NamedTuple):
    """The control tokens around a model's reasoning."""

    opening: int
    closing: int


class Tokenizer:
    """A byte-level BPE tokenizer. `control` maps the names of control tokens to their ids.

    `think` is None if there are no tokens for reasoning. Having them does not mean that the model uses them.
    """

    def __init__(self, source: Path) -> None:
        path = tokenizer_file(source)
        description = parse_json(text := read_file(path), path)
        with config_errors(path):
            if "ByteLevel" not in json.dumps(description["decoder"]):
                raise ModelError(f"{path} is not a byte-level tokenizer, which is the only kind supported.")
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
            whole = tokenizers.Tokenizer.from_str(text)
            plain: Any = tokenizers.Tokenizer(whole.model)  # It has no added tokens, padding or start token.
            for stage in ("normalizer", "pre_tokenizer"):
                if getattr(whole, stage) is not None:
                    setattr(plain, stage, getattr(whole, stage))
            self._plain = plain.compile() if hasattr(plain, "compile") else plain  # tokenizers 1.0 needs this.
        except Exception as error:  # The library raises bare exceptions.
            raise ModelError(f"Cannot load {path}: {first_line(error)}. Fetch the model again.") from error

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for index, piece in enumerate(self._word_splitter.split(without_surrogates(text))):
            if index % 2:
                tokens.append(self._words[piece])
            elif piece:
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
        if token in self._added_bytes:
            return self._added_bytes[token]
        return self._names[token].translate(_BYTES).encode("latin-1", "replace")

    def display(self, token: int) -> bytes:
        """Like `token_bytes`, but a control token gives its name."""
        return self.control_names[token].encode() if token in self.control_names else self.token_bytes(token)

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        """The token of each single byte. Some vocabularies lack a few."""
        return {byte: self._vocabulary[chr(code)] for code, byte in _BYTES.items() if chr(code) in self._vocabulary}

    @cached_property
    def _names(self) -> list[str]:
        names = [""] * self.size
        for name, token in self._vocabulary.items():
            names[token] = name
        return names

    @cached_property
    def _added_bytes(self) -> dict[int, bytes]:
        return dict.fromkeys(self.control.values(), b"") | {token: word.encode() for word, token in self._words.items()}


def _byte_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others as code points from 256 up."""
    printable = [byte for byte in range(256) if 33 <= byte <= 126 or (byte >= 161 and byte != 173)]
    others = sorted(set(range(256)) - set(printable))
    return {byte: byte for byte in printable} | dict(enumerate(others, 256))


_BYTES = _byte_alphabet()
