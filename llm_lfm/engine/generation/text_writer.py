"""Writers turn logits into an answer. They never run the model; the generation loop feeds it their tokens."""

import codecs
from collections.abc import Sequence
from typing import Protocol

from lfm_tasks import Result
from lfm_tasks.result import Finish

from ..arrays import Floats
from ..processor import Processor
from ..repetition import first_repeat_end
from ..sampling import Sampler


class Writer(Protocol):
    tokens: list[int]
    finish: Finish | None
    budget: int  # The most tokens in the answer.
    answer_start: int  # How many tokens of reasoning precede the answer. It is 0 until the answer starts.
    is_free_text: bool  # Whether the conversation's next turn is likely to repeat these very tokens.
    backtracks: int  # How many times the writer has taken tokens back.
    top_logits_only: bool  # Whether the writer only ever picks among the model's likeliest tokens.

    def advance(self, logits: Floats) -> str:
        """Take the logits that follow `tokens`, and return any text, or `Reasoning`, that is now final."""

    def partial_text(self) -> str: ...

    def result(self) -> Result:
        """Call this once `finish` is set. Its usage counts only forced and reasoning tokens."""


class TextWriter:
    answer_start = backtracks = 0
    is_free_text = True

    def __init__(
        self,
        processor: Processor,
        sampler: Sampler,
        budget: int,
        stop: Sequence[str],
        answer_prefix: str,
        *other_end_tokens: int,
        strips_spaces: bool = False,
    ) -> None:
        self._tokenizer = processor.tokenizer
        self._end_tokens = (*processor.end_tokens, *other_end_tokens)
        self._sampler = sampler
        self.top_logits_only = sampler.top_logits_only
        self.budget = budget
        self.stop = stop
        self._answer_prefix = answer_prefix
        self._strips_spaces = strips_spaces
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = self.stopped_at = ""
        self.tokens: list[int] = []
        self.text = ""
        self.finish: Finish | None = None

    def advance(self, logits: Floats) -> str:
        tokenizer = self._tokenizer
        token = self._sampler.pick(self._sampler.penalised(logits[: tokenizer.size], self.tokens))
        if token in self._end_tokens:
            self.finish = "stop"
        else:
            self.tokens.append(token)
            if first_repeat_end(self.tokens):
                self.finish = "repetition"
            elif len(self.tokens) >= self.budget:
                self.finish = "length"
        if text := self._utf8.decode(tokenizer.token_bytes(token), final=self.finish is not None):
            if self._strips_spaces:
                text = text.lstrip(" ")
                self._strips_spaces = not text
            self._held += text.removeprefix(self._answer_prefix)
            self._answer_prefix = ""
        ready = self._release()
        self.text += ready
        return ready

    def partial_text(self) -> str:
        return self.text

    def result(self) -> Result:
        return Result(text=self.text, finish=self.finish or "stop")

    def flush(self) -> str:
        """Return the text that was held back. Call this when no more text will follow."""
        held, self._held = self._held, ""
        self.text += held
        return held

    def _release(self) -> str:
        """Return the held text up to any stop string. Hold back an ending that may be the start of one."""
        held = self._held
        if found := [(index, stop) for stop in self.stop if (index := held.find(stop)) >= 0]:
            cut, self.stopped_at = min(found)
            self.finish = "stop"
            return held[:cut]
        starts = (start for start in range(len(held)) if any(stop.startswith(held[start:]) for stop in self.stop))
        cut = len(held) if self.finish or not self.stop else next(starts, len(held))
        self._held = held[cut:]
        return held[:cut]
