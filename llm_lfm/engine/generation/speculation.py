"""Guess an answer's next tokens from the text so far, so that one step can confirm several.

A step is bound by reading the weights, so a few more tokens cost little. A guess only ever saves a step: the writer
still picks every token, from the logits that it would have had anyway.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arrays import Floats
from ..graphs.decoder.base import Decoder, RewindPoint, State, StepInput
from .prefill import SHARED_STEP_TOKENS
from .scheduler import Steps

MATCH_TOKENS = 2  # Guess only after this many tokens repeat an earlier run.


class PromptLookup:
    """Proposes what followed when the text last ended as it does now. The longer the match, the longer the guess."""

    def __init__(self, text: Sequence[int]) -> None:
        self._text: list[int] = []
        self._after: dict[tuple[int, ...], int] = {}
        self.extend(text)

    def extend(self, tokens: Sequence[int]) -> None:
        text = self._text
        for token in tokens:
            self._after[tuple(text[-MATCH_TOKENS:])] = len(text)
            text.append(token)

    def propose(self, most: int) -> list[int]:
        text = self._text
        if (start := self._after.get(tuple(text[-MATCH_TOKENS:]))) is None:
            return []
        count = 1
        while count < most and (back := MATCH_TOKENS + count) <= start and text[start - back] == text[-back]:
            count += 1
        return text[start : start + min(count, most)]


class _Point(NamedTuple):
    """The model's view after one token."""

    token: int
    logits: Floats
    mark: RewindPoint


class SpeculativeDecoder:
    """Keeps a state level with a growing answer. `drafted_tokens` counts the guesses that were confirmed."""

    def __init__(
        self, decoder: Decoder[Any], state: State, prompt_text: Sequence[int], logits: Floats, *, top_logits_only: bool
    ) -> None:
        self._top_logits_only = top_logits_only
        self._decoder = decoder
        self._state = state
        self._prompt_text = prompt_text
        self._start = _Point(-1, logits, state.mark())
        self.drafted_tokens = 0
        self.restart()

    def restart(self) -> None:
        """Go back to the end of the prompt, since tokens were taken back."""
        self._here = self._start
        self._guesses: deque[_Point] = deque()
        self._lookup: PromptLookup | None = None

    def logits_after(self, answer: Sequence[int]) -> Steps[Floats]:
        fresh = answer[self._here.mark.length - self._start.mark.length :]
        if self._lookup:
            self._lookup.extend(fresh)
        while fresh and self._guesses and fresh[0] == self._guesses[0].token:
            self._here, fresh = self._guesses.popleft(), fresh[1:]
            self.drafted_tokens += 1
        while fresh:
            self.settle()
            chunk, fresh = fresh[: self._decoder.chunk_tokens], fresh[self._decoder.chunk_tokens :]
            spare = 0 if fresh else self._decoder.spare_tokens - (len(chunk) - 1)
            if spare > 0 and not self._lookup:  # Indexing the prompt takes time, and some decoders never speculate.
                self._lookup = PromptLookup([*self._prompt_text, *answer])
            yield from self._feed(chunk, self._lookup.propose(spare) if self._lookup and spare > 0 else [])
        return self._here.logits

    def settle(self) -> None:
        """Drop the guesses that are not confirmed."""
        self._guesses.clear()
        self._state.rewind(self._here.mark)

    def _feed(self, known: Sequence[int], guessed: Sequence[int]) -> Steps[None]:
        tokens = [*known, *guessed]
        read = range(len(known) - 1, len(tokens))
        alone = len(tokens) > SHARED_STEP_TOKENS
        output = yield StepInput(
            self._state,
            self._decoder.embed(tokens),
            read,
            alone=alone,
            guesses=len(guessed),
            top_logits_only=self._top_logits_only,
        )
        points = map(_Point, tokens[read.start :], output.logits, (*output.marks, self._state.mark()))
        self._here = next(points)
        self._guesses.extend(points)
