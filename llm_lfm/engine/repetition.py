"""Detect that a model has started to repeat itself."""

from collections.abc import Sequence

MIN_LOOP_TOKENS = 64
MIN_REPEATS = 4
MAX_PERIOD_TOKENS = 128


def first_repeat_end(tokens: Sequence[int]) -> int | None:
    """If the tokens end in a repeating sequence, return the position where its first occurrence ends."""
    count = len(tokens)
    if count < MIN_LOOP_TOKENS:
        return None
    last = tokens[-1]
    for period in range(1, min(MAX_PERIOD_TOKENS, count // MIN_REPEATS) + 1):
        if tokens[-1 - period] != last:
            continue
        start = count - max(MIN_LOOP_TOKENS, MIN_REPEATS * period)
        if tokens[start:-period] == tokens[start + period :]:
            while start and tokens[start - 1] == tokens[start - 1 + period]:
                start -= 1
            return start + period
    return None
