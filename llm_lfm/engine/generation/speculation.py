"""Guess an answer's next tokens from the text so far, so that one step can confirm several.

A step spends most of its time reading the weights, so a few more tokens cost little. Guesses never change the answer,
because the writer still picks every token from the same logits.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arrays import Floats
from ..graphs.decoder.base import Decoder, RewindPoint, State, StepInput
from .prefill import SHARED_STEP_TOKENS
from .scheduler import Steps

MATCH_TOKENS = 2  # Guess only if this many tokens at the end of the text also occur earlier.


class PromptLookup:
    """Finds the text's last tokens earlier in the text, and proposes what followed. Longer matches propose more."""

    def __init__(self, text: Sequence[int]) -> None:
        self._text: list[int] = []
        self._next_index: dict[tuple[int, ...], int] = {}
        self.extend(text)

    def extend(self, tokens: Sequence[int]) -> None:
        text = self._text
        for token in tokens:
            self._next_index[tuple(text[-MATCH_TOKENS:])] = len(text)
            text.append(token)

    def propose(self, limit: int) -> list[int]:
        text = self._text
        if (start := self._next_index.get(tuple(text[-MATCH_TOKENS:]))) is None:
            return []
        count = 1
        while count < limit and (back := MATCH_TOKENS + count) <= start and text[start - back] == text[-back]:
            count += 1
        return text[start : start + min(count, limit)]


class _Position(NamedTuple):
    """A token that was fed, with the logits and the rewind point that follow it."""

    token: int
    logits: Floats
    rewind_point: RewindPoint


class SpeculativeDecoder:
    """Feeds new answer tokens to the decoder, with guesses that may save a step."""

    def __init__(
        self, decoder: Decoder[Any], state: State, prompt_text: Sequence[int], logits: Floats, top_logits_only: bool
    ) -> None:
        self._top_logits_only = top_logits_only
        self._decoder = decoder
        self._state = state
        self._prompt_text = prompt_text
        self._start = _Position(-1, logits, state.rewind_point())
        self._prompt_length = self._start.rewind_point.length
        self.drafted_tokens = 0  # The guesses that were right.
        self.restart()

    def restart(self) -> None:
        """Go back to the start of the answer. Call this after the writer has taken tokens back."""
        self._current = self._start
        self._guesses: deque[_Position] = deque()
        self._lookup: PromptLookup | None = None

    def start_answer(self) -> None:
        """The tokens fed so far are reasoning, which is never taken back, so a restart need not feed them again."""
        self._start = self._current._replace(logits=self._current.logits.copy())

    def rewind_to_answer(self) -> Floats:
        """Rewind the state to the start of the answer, and return the logits of its first token."""
        self.restart()
        self.drop_guesses()
        return self._current.logits

    def logits_after(self, answer: Sequence[int]) -> Steps[Floats]:
        unfed = answer[self._current.rewind_point.length - self._prompt_length :]
        if self._lookup:
            self._lookup.extend(unfed)
        while unfed and self._guesses and unfed[0] == self._guesses[0].token:
            self._current, unfed = self._guesses.popleft(), unfed[1:]
            self.drafted_tokens += 1
        while unfed:
            self.drop_guesses()
            chunk, unfed = unfed[: self._decoder.chunk_tokens], unfed[self._decoder.chunk_tokens :]
            spare = 0 if unfed else self._decoder.max_guesses - (len(chunk) - 1)
            if spare > 0 and not self._lookup:  # Indexing the prompt takes time, and some decoders never speculate.
                self._lookup = PromptLookup([*self._prompt_text, *answer])
            yield from self._feed(chunk, self._lookup.propose(spare) if self._lookup and spare > 0 else [])
        return self._current.logits

    def drop_guesses(self) -> None:
        """Rewind the state to the last token that the writer picked."""
        self._guesses.clear()
        self._state.rewind(self._current.rewind_point)

    def _feed(self, known: Sequence[int], guessed: Sequence[int]) -> Steps[None]:
        tokens = [*known, *guessed]
        read = range(len(known) - 1, len(tokens))
        unbatched = len(tokens) > SHARED_STEP_TOKENS
        embeddings = self._decoder.embed(tokens)
        output = yield StepInput(
            self._state,
            embeddings,
            read,
            unbatched=unbatched,
            guesses=len(guessed),
            top_logits_only=self._top_logits_only,
        )
        rewind_points = (*output.rewind_points, self._state.rewind_point())
        positions = map(_Position, tokens[read.start :], output.logits, rewind_points)
        self._current = next(positions)
        self._guesses.extend(positions)
