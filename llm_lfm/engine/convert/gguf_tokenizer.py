"""Turn the vocabulary inside a GGUF file into a tokenizer.json."""

from typing import Any

from .gguf_file import GgufFile

CONTROL, USER_DEFINED, UNUSED = 3, 4, 5  # GGUF's token types.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
_BY_PATTERN = [{"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated", "invert": False}, _BYTES]
# A GGUF file gives only the name of its pre-tokenizer, so the definitions are here. "lfm2" also names the
# larger tokenizer of LFM2.5-VL-3B and LFM3, whose pattern is spelled differently but splits text in the same places.
_PRE_TOKENIZERS = {
    **dict.fromkeys(("lfm2", "llama3", "llama-bpe"), _BY_PATTERN),
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES | {"use_regex": True}],
    "gpt-2": [_BYTES | {"use_regex": True}],
}


def is_known(file: GgufFile) -> bool:
    return bool(file.get("tokenizer.ggml.model") == "gpt2" and file.get("tokenizer.ggml.pre") in _PRE_TOKENIZERS)


def description(file: GgufFile, tokens: list[str]) -> dict[str, Any]:
    """Return the contents of tokenizer.json."""
    kinds = file["tokenizer.ggml.token_type"]
    splitter = _PRE_TOKENIZERS[file["tokenizer.ggml.pre"]]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    numbered = enumerate(zip(tokens, kinds, strict=True))
    listed = [(token, name, kind) for token, (name, kind) in numbered if kind != UNUSED]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": name, "special": kind == CONTROL} | flags
            for token, name, kind in listed
            if kind in (CONTROL, USER_DEFINED)
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitter},
        "decoder": _BYTES,
        "model": {
            "type": "BPE",
            "vocab": {name: token for token, name, _ in listed},
            "merges": [merge.split(" ") for merge in file["tokenizer.ggml.merges"]],
            "ignore_merges": splitter is _BY_PATTERN,
        },
    }
