"""Run a request's writer on logits that follow a script, as those of a trained model would."""

from functools import cache

import numpy as np

from llm_lfm.engine.generation import loop

from . import internals


@cache
def _tokens_by_text(tokenizer):
    return {tokenizer.token_bytes(token): token for token in range(tokenizer.size)} | {
        f"⟦{name}⟧".encode(): token for name, token in tokenizer.control.items()
    }


def shown(engine, tokens):
    """The tokens as bytes, with each control token's name between ⟦ and ⟧."""
    tokenizer = internals(engine).processor.tokenizer
    names = tokenizer.control_names
    return b"".join(
        f"⟦{names[token]}⟧".encode() if token in names else tokenizer.token_bytes(token) for token in tokens
    )


def prompt_text(engine, request):
    return shown(engine, internals(engine).prompt(request).tokens.tolist()).decode()


def run_writer(engine, request, wanted):
    """Return the finished writer and its pieces. The logits favour `wanted`, as `shown` spells it, and then the end."""
    processor = internals(engine).processor
    by_text, pieces = _tokens_by_text(processor.tokenizer), []
    writer = loop.make_writer(processor, request, internals(engine).prompt(request), "test")
    while writer.finish is None:
        rest, logits = wanted.encode().removeprefix(shown(engine, writer.tokens)), np.zeros(1024, np.float32)
        for length in range(1, min(len(rest), 32) + 1):
            if rest[:length] in by_text:
                logits[by_text[rest[:length]]] = 30 + length
        logits[processor.end_tokens[0]] = 0 if rest else 90
        pieces.append(writer.advance(logits))
    return writer, pieces


def written(engine, request, wanted):
    return run_writer(engine, request, wanted)[0].result()
