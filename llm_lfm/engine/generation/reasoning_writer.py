"""Let a thinking model reason, and then hand over to the writer of its answer."""

from dataclasses import replace

import numpy as np

from lfm_tasks import Reasoning, Result, Sampling, Usage
from lfm_tasks.result import Finish

from ..arrays import Floats, Integers
from ..processor import Processor
from ..prompt.tokenizer import Tokenizer
from ..sampling import Sampler
from .text_writer import TextWriter, Writer

MARKER_TOKENS = 2  # <think> and </think>.
MAX_SPACE_TOKENS = 3  # Some models leave blank lines after each marker.


def opens_reasoning(tokenizer: Tokenizer, prompt: Integers) -> bool:
    """Whether the prompt ends in <think>, apart from white space."""
    last = (token for token in reversed(prompt[-1 - MAX_SPACE_TOKENS :].tolist()) if not _is_space(tokenizer, token))
    return tokenizer.think is not None and next(last, None) == tokenizer.think.opening


def empty_reasoning(tokenizer: Tokenizer, prompt: Integers, logits: Floats) -> list[int]:
    """The tokens that take the model from the prompt, which `logits` follow, straight to its answer."""
    if (think := tokenizer.think) is None:
        return []
    if opens_reasoning(tokenizer, prompt):
        return [think.closing]
    return list(think) if logits[: tokenizer.size].argmax() == think.opening else []


class ReasoningWriter:
    """The model reasons if the prompt ends in <think>, or if <think> is its likeliest first token.

    The reasoning ends at </think>. That is written for the model if it reaches `reasoning_budget`, repeats itself or
    ends its turn, so that an answer always follows. `answer` knows nothing of the tokens before it.
    """

    def __init__(
        self,
        processor: Processor,
        prompt: Integers,
        answer: Writer,
        sampler: Sampler,
        reasoning_budget: int,
        *,
        wants_logprobs: bool,
    ) -> None:
        assert processor.tokenizer.think
        self._tokenizer, self._think = processor.tokenizer, processor.tokenizer.think
        self._answer = answer
        self._reasoning = TextWriter(processor, sampler, reasoning_budget, (), "", self._think.closing)
        self._advance = self._decide
        self._before_answer: list[int] = []
        self.budget, self.is_free_text = answer.budget, answer.is_free_text
        self.top_logits_only = answer.top_logits_only and sampler.top_logits_only and not wants_logprobs
        self.tokens: list[int] = []
        self.finish: Finish | None = None
        self.answer_start = self.backtracks = 0
        if opens_reasoning(self._tokenizer, prompt):
            self._open()

    def problem(self, sampling: Sampling) -> str | None:
        """Why the reasoning was cut short, unless the request's own limit did that."""
        finish, budget = self._reasoning.finish, self._reasoning.budget
        if finish == "repetition":
            return "The model's reasoning began to repeat itself, so the model was made to answer."
        if self.answer_start and budget != sampling.max_reasoning_tokens and (finish == "length" or not budget):
            return (
                f"The model's reasoning reached {budget:,} tokens, so the model was made to answer. "
                "Raise max_reasoning_tokens, or shorten the prompt if the context is full."
            )
        return None

    def advance(self, logits: Floats) -> str:
        return self._advance(logits)

    def partial_text(self) -> str:
        return self._answer.partial_text() if self._advance == self._write_answer else ""

    def result(self) -> Result:
        result = self._answer.result()
        usage = result.usage + Usage(reasoning_tokens=self.answer_start)
        return replace(result, reasoning=self._reasoning.text, usage=usage)

    def _decide(self, logits: Floats) -> str:
        # Nothing is sampled here, so a model that does not reason gives the same answer for the same seed.
        if self._likeliest(logits) != self._think.opening:
            return self._start_answer(logits)
        self.tokens.append(self._think.opening)
        self._open()
        return ""

    def _open(self) -> None:
        self._advance = self._reason
        if not self._reasoning.budget:
            self._close()

    def _reason(self, logits: Floats) -> str:
        written = len(self._reasoning.tokens)
        text = self._reasoning.advance(logits)
        self.tokens += self._reasoning.tokens[written:]
        if self._reasoning.finish:
            self._close()
        return Reasoning(text)

    def _close(self) -> None:
        self.tokens.append(self._think.closing)
        self._advance = self._skip_space

    def _skip_space(self, logits: Floats) -> str:
        """White space after </think> belongs to neither the reasoning nor the answer."""
        token = self._likeliest(logits)
        has_room = len(self.tokens) < self._reasoning.budget + MARKER_TOKENS
        if has_room and self._think.closing in self.tokens[-MAX_SPACE_TOKENS:] and _is_space(self._tokenizer, token):
            self.tokens.append(token)
            return ""
        return self._start_answer(logits)

    def _start_answer(self, logits: Floats) -> str:
        self._before_answer, self.answer_start = self.tokens, len(self.tokens)
        self._advance = self._write_answer
        if self._answer.tokens or self._answer.finish:
            self._copy_progress()  # The answer starts with forced tokens, which the loop must feed first.
            return ""
        logits = logits.copy()
        logits[self._think.opening] = -np.inf  # If it were sampled now, reasoning would follow inside the answer.
        return self._write_answer(logits)

    def _write_answer(self, logits: Floats) -> str:
        text = self._answer.advance(logits)
        self._copy_progress()
        return text

    def _copy_progress(self) -> None:
        self.tokens = [*self._before_answer, *self._answer.tokens]
        self.finish, self.backtracks = self._answer.finish, self._answer.backtracks

    def _likeliest(self, logits: Floats) -> int:
        return int(logits[: self._tokenizer.size].argmax())


def _is_space(tokenizer: Tokenizer, token: int) -> bool:
    return tokenizer.token_bytes(token).isspace()
