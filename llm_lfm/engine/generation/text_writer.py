"""Writers turn logits into an answer. They never touch the model: the loop feeds it whatever they have written."""

import codecs
from collections.abc import Sequence
from typing import Protocol

from lfm_tasks import ToolCall
from lfm_tasks.result import Finish

from ..arrays import Floats
from ..processor import Processor
from ..repetition import end_of_first_round
from ..sampling import Sampler


class Writer(Protocol):
    @property
    def tokens(self) -> list[int]: ...

    @property
    def text(self) -> str:
        """Complete once `finish` is set."""

    @property
    def finish(self) -> Finish | None: ...

    @property
    def closed(self) -> bool: ...

    @property
    def top_logits_only(self) -> bool:
        """Whether its picks lie among the model's likeliest tokens."""

    @property
    def backtracks(self) -> int:
        """Rises whenever tokens are taken back."""

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]: ...

    @property
    def forced_tokens(self) -> int: ...

    @property
    def probabilities(self) -> dict[str, float]: ...

    def advance(self, logits: Floats) -> str:
        """Take the logits that follow `tokens`, and return any text that is now final."""


class TextWriter:
    closed = False
    forced_tokens = 0
    backtracks = 0
    tool_calls = ()

    def __init__(self, processor: Processor, sampler: Sampler, budget: int, stop: Sequence[str], lead: str) -> None:
        self._processor = processor
        self._sampler = sampler
        self.top_logits_only = sampler.stays_near_the_top
        self._budget = budget
        self.stop = stop
        self._lead = lead
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = self.stopped_at = ""
        self.tokens: list[int] = []
        self.probabilities: dict[str, float] = {}
        self.text = ""
        self.finish: Finish | None = None

    def advance(self, logits: Floats) -> str:
        tokenizer = self._processor.tokenizer
        token = self._sampler.pick(self._sampler.penalised(logits[: tokenizer.size], self.tokens))
        if token in self._processor.end_tokens:
            self.finish = "stop"
        else:
            self.tokens.append(token)
            if end_of_first_round(self.tokens):
                self.finish = "repetition"
            elif len(self.tokens) >= self._budget:
                self.finish = "length"
        if fresh := self._characters.decode(tokenizer.spell(token), final=self.finish is not None):
            self._held += fresh.removeprefix(self._lead)
            self._lead = ""
        ready = self._release()
        self.text += ready
        return ready

    def flush(self) -> str:
        """Give out whatever was held back, since no more text will follow."""
        held, self._held = self._held, ""
        self.text += held
        return held

    def _release(self) -> str:
        """Give out the held text, except an ending that may yet become a stop string."""
        held = self._held
        if found := [(index, stop) for stop in self.stop if (index := held.find(stop)) >= 0]:
            self.finish, (cut, self.stopped_at) = "stop", min(found)
            return held[:cut]
        starts = (start for start in range(len(held)) if any(stop.startswith(held[start:]) for stop in self.stop))
        cut = len(held) if self.finish or not self.stop else next(starts, len(held))
        self._held = held[cut:]
        return held[:cut]
