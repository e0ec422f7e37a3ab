"""Tiny thinking models with a given chat template."""

import json

import llm_lfm

from . import random_lfm3
from .random_models import write_lfm

# The stand-in for LFM3's template, with just enough of a tool call to show its format.
TAGGED = random_lfm3.TEMPLATE.replace(
    "<|im_end|>", "{% for call in turn.tool_calls or [] %}<tool_call>\n<function={% endfor %}<|im_end|>"
)


def rename_tokens(folder, names):
    path = folder / "tokenizer.json"
    text = path.read_text()
    for old, new in names.items():
        text = text.replace(json.dumps(old), json.dumps(new))
    path.write_text(text)
    return folder


def write_with(folder, source):
    """A tiny model of the family that this template is for, with tokens for reasoning."""
    if "<|image|>" in source:
        return random_lfm3.write_lfm3(folder, template=source)
    (write_lfm(folder) / "chat_template.jinja").write_text(source, encoding="utf-8")
    return rename_tokens(folder, {"<|reserved_4|>": "<think>", "<|reserved_5|>": "</think>"})


def load_with(folder, source, renamed=None):
    return llm_lfm.load(rename_tokens(write_with(folder, source), renamed or {}), precision="fp32")
