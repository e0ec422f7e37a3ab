"""How a SentencePiece-style tokenizer.json, such as Llama 2's, differs from a byte-level one.

It writes a space as ▁, and spells a character that it lacks with tokens such as <0xE6>. Most files also put a space
before a text, which is called the dummy prefix.
"""

import json
from pathlib import Path
from typing import Any

from lfm_tasks.errors import ModelError

SPACE = "▁"
STAGES = ("normalizer", "pre_tokenizer")


def require_supported(description: dict[str, Any], path: Path) -> None:
    """Refuse a tokenizer that is not byte-level, unless it is of this kind. Others cannot spell every text."""
    model = description["model"]
    kind = model.get("type") or ("BPE" if "merges" in model else "unknown")
    if kind == "BPE":
        if not model.get("byte_fallback"):
            kind = "BPE without byte fallback"
        elif SPACE not in _stages_as_text(description):
            kind = f"BPE without {SPACE} for a space"
        else:
            return
    raise ModelError(
        f"The tokenizer in {path} is of the kind {kind}. "
        "Only byte-level BPE, and SentencePiece BPE with byte fallback, are supported."
    )


def byte_tokens(vocabulary: dict[str, int]) -> dict[int, int]:
    return {byte: vocabulary[name] for byte in range(256) if (name := f"<0x{byte:02X}>") in vocabulary}


def token_bytes(vocabulary: dict[str, int]) -> dict[int, bytes]:
    spelled = {token: name.replace(SPACE, " ").encode() for name, token in vocabulary.items()}
    return spelled | {token: bytes([byte]) for byte, token in byte_tokens(vocabulary).items()}


def prefixes_only_the_start(description: dict[str, Any]) -> bool:
    """If not, the text after each added token gets the dummy prefix too."""
    return '"prepend_scheme": "first"' in _stages_as_text(description)


def without_dummy_prefix(description: dict[str, Any]) -> dict[str, Any]:
    return description | {stage: _without_prefix(description.get(stage)) for stage in STAGES}


def _without_prefix(step: dict[str, Any] | None) -> dict[str, Any] | None:
    if step is None or step["type"] == "Prepend":
        return None
    if step["type"] == "Metaspace":  # Older files say the same with add_prefix_space, and the two must not disagree.
        return {key: value for key, value in step.items() if key != "add_prefix_space"} | {"prepend_scheme": "never"}
    sequences = step.keys() & {"normalizers", "pretokenizers"}
    return step | {key: list(filter(None, map(_without_prefix, step[key]))) for key in sequences}


def _stages_as_text(description: dict[str, Any]) -> str:
    return json.dumps([description.get(stage) for stage in STAGES], ensure_ascii=False)
