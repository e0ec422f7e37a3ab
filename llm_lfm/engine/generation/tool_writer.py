"""Write either an answer or tool calls, as the model and `tool_choice` decide."""

import uuid
from dataclasses import replace

import numpy as np

from lfm_tasks import ParseError, Request, Result, ToolCall
from lfm_tasks.result import Finish
from lfm_tasks.schema.validation import validator_for

from ..arrays import Floats
from ..constraint.call_cursor import CallCursor
from ..constraint.structured_writer import StructuredWriter
from ..processor import Processor
from ..prompt.tool_formats import JSON_OPENING, CallGrammar
from ..sampling import Sampler
from .text_writer import TextWriter, Writer

MAX_CALLS = 16


class ToolWriter:
    """`answer` is None if a call is required. `call_sampler` is greedy unless the request sets a temperature."""

    top_logits_only = is_free_text = False
    answer_start = 0

    def __init__(
        self,
        processor: Processor,
        request: Request,
        answer: Writer | None,
        sampler: Sampler,
        call_sampler: Sampler,
        budget: int,
    ) -> None:
        self._tokenizer = tokenizer = processor.tokenizer
        call_format = processor.prompts.call_format
        opening = tokenizer.control.get(call_format.opening) if call_format.is_trained else None
        self._is_native = opening is not None  # The marker that starts calls is then a control token.
        self._answer_prefix = answer_prefix = processor.template.answer_prefix
        self._marker = tokenizer.encode(answer_prefix + JSON_OPENING) if opening is None else [opening]
        named = tuple(tool for tool in request.tools if tool.name == request.tool_choice)
        max_calls = MAX_CALLS if request.parallel_tool_calls else 1
        self._grammar = CallGrammar(named or tuple(request.tools), call_format, max_calls)
        self._constraint = processor.grammars.compile(self._grammar, raw=True)
        self._sampler, self._call_sampler = sampler, call_sampler
        self._call_budget, self._close = budget, request.on_length == "close"
        self.budget = max(budget, answer.budget if answer else 0)
        self._answer = answer
        self._current: Writer | None = None
        self._call_prefix: list[int] = []  # The tokens before the calls, marker included. Empty until calls start.
        self._text_before_calls = ""
        self._restarts = 0
        self.tokens: list[int] = []
        self.finish: Finish | None = None
        self.backtracks = 0
        if answer is None:
            self._start_calls(self._marker)
        elif isinstance(answer, TextWriter) and not self._is_native:
            answer.stop = [*answer.stop, JSON_OPENING]
        self._copy_progress()

    def advance(self, logits: Floats) -> str:
        text = self._advance(logits)
        self._copy_progress()
        return text

    def partial_text(self) -> str:
        return self._current.partial_text() if self._current and not self._call_prefix else self._text_before_calls

    def result(self) -> Result:
        assert self._current
        result = self._current.result()
        if not self._call_prefix:
            return result
        cursor = CallCursor(self._grammar).feed(result.text.encode())
        if not isinstance(cursor, CallCursor):
            raise ParseError("The model's tool call does not fit its tool.", result.text)
        calls = tuple(
            ToolCall(tool.name, validator_for(tool.parameters).parse(text.decode()), f"call_{uuid.uuid4().hex[:24]}")
            for tool, text in cursor.calls
        )
        finish = "tool_calls" if result.finish == "stop" else result.finish
        return replace(result, text=self._text_before_calls, finish=finish, tool_calls=calls)

    def _copy_progress(self) -> None:
        if self._current:
            self.tokens, self.finish = [*self._call_prefix, *self._current.tokens], self._current.finish
            self.backtracks = self._restarts + self._current.backtracks

    def _advance(self, logits: Floats) -> str:
        text_writer = self._answer if isinstance(self._answer, TextWriter) else None
        # In free text, a control token may start calls anywhere; JSON_OPENING is caught below, as a stop string.
        # With a grammar, calls can start only at the first token, in place of the answer.
        if not self._call_prefix and (self._is_native if text_writer else self._current is None):
            scores = self._sampler.penalised(logits[: self._tokenizer.size], self.tokens)
            if self._sampler.pick(scores) == self._marker[0]:
                held = text_writer.flush() if text_writer else ""
                self._start_calls([*self.tokens, *self._marker])
                return held
            logits = logits.copy()
            logits[self._marker[0]] = -np.inf
        if self._current is None:
            self._current = self._answer
            if self._answer and (self._answer.tokens or self._answer.finish):
                return ""  # A structured answer starts with forced tokens, which the loop must feed first.
        assert self._current
        text = self._current.advance(logits)
        if text_writer is self._current and text_writer.stopped_at == JSON_OPENING and not self._is_native:
            self._restarts += 1  # Tokenise again, because the last token may include text after the marker.
            self._start_calls(self._tokenizer.encode(self._answer_prefix + text_writer.text + JSON_OPENING))
        return text

    def _start_calls(self, prefix: list[int]) -> None:
        self._text_before_calls = self.partial_text()
        self._call_prefix = prefix
        room = max(0, self._call_budget - len(prefix))
        self._current = StructuredWriter(self._constraint, self._call_sampler, room, self._close, self._call_budget)
