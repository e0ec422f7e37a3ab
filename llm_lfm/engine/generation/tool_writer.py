"""Write either an answer or tool calls, as the model and `tool_choice` decide."""

import uuid
from dataclasses import replace

import numpy as np

from lfm_tasks import ParseError, Request, Result, ToolCall
from lfm_tasks.result import Finish
from lfm_tasks.schema.validation import validator_for

from ..arrays import Floats
from ..constraint.calls import CallCursor
from ..constraint.structured_writer import StructuredWriter
from ..processor import Processor
from ..prompt.tool_formats import JSON_OPENING, NATIVE_OPENING, CallGrammar
from ..sampling import Sampler
from .text_writer import TextWriter, Writer

MAX_CALLS = 16


class ToolWriter:
    """`answer` is None when a call is required. `exact` samples the calls, which are greedy unless the user says."""

    top_logits_only = False

    def __init__(
        self,
        processor: Processor,
        request: Request,
        answer: Writer | None,
        sampler: Sampler,
        exact: Sampler,
        budget: int,
    ) -> None:
        tokenizer, self._is_native = processor.tokenizer, processor.prompts.has_call_tokens
        self._lead = processor.template.lead
        self._opening = (
            [tokenizer.control[NATIVE_OPENING]] if self._is_native else tokenizer.encode(self._lead + JSON_OPENING)
        )
        named = tuple(tool for tool in request.tools if tool.name == request.tool_choice)
        most = MAX_CALLS if request.parallel_tool_calls else 1
        self._grammar = CallGrammar(named or tuple(request.tools), self._is_native, most)
        self._constraint = processor.grammars.compile(self._grammar, raw=True)
        self._tokenizer, self._sampler, self._exact = tokenizer, sampler, exact
        self._budget, self._close = budget, request.on_length == "close"
        self._answer = answer
        self._current: Writer | None = None
        self._before: list[int] = []
        self._prose, self._restarts = "", 0
        self.tokens: list[int] = []
        self.finish: Finish | None = None
        self.backtracks = 0
        if answer is None:
            self._start_calls(self._opening)
        elif isinstance(answer, TextWriter) and not self._is_native:
            answer.stop = [*answer.stop, JSON_OPENING]
        self._copy_progress()

    def advance(self, logits: Floats) -> str:
        text = self._advance(logits)
        self._copy_progress()
        return text

    def partial_text(self) -> str:
        return self._current.partial_text() if self._current and not self._before else self._prose

    def result(self) -> Result:
        assert self._current
        result = self._current.result()
        if not self._before:
            return result
        cursor = CallCursor(self._grammar).feed(result.text.encode())
        if not isinstance(cursor, CallCursor):
            raise ParseError("The model's tool call does not fit its tool.", result.text)
        calls = tuple(
            ToolCall(tool.name, validator_for(tool.parameters).parse(text.decode()), f"call_{uuid.uuid4().hex[:24]}")
            for tool, text in cursor.done
        )
        finish = "tool_calls" if result.finish == "stop" else result.finish
        return replace(result, text=self._prose, finish=finish, tool_calls=calls)

    def _copy_progress(self) -> None:
        if self._current:
            self.tokens, self.finish = [*self._before, *self._current.tokens], self._current.finish
            self.backtracks = self._restarts + self._current.backtracks

    def _advance(self, logits: Floats) -> str:
        prose = self._answer if isinstance(self._answer, TextWriter) else None
        # A control token opens calls by itself. A marker of plain text does so once it is whole, or in place of JSON.
        if not self._before and (self._is_native if prose else self._current is None):
            scores = self._sampler.penalised(logits[: self._tokenizer.size], self.tokens)
            if self._sampler.pick(scores) == self._opening[0]:
                held = prose.flush() if prose else ""
                self._start_calls([*self.tokens, *self._opening])
                return held
            logits = logits.copy()
            logits[self._opening[0]] = -np.inf
        if self._current is None:
            self._current = self._answer
            if self._answer and (
                self._answer.tokens or self._answer.finish
            ):  # A structured answer starts with forced text, which is fed first.
                return ""
        assert self._current
        text = self._current.advance(logits)
        if prose and self._current is prose and prose.stopped_at == JSON_OPENING and not self._is_native:
            self._restarts += 1  # The marker's last token may have run on into the list.
            self._start_calls(self._tokenizer.encode(self._lead + prose.text + JSON_OPENING))
        return text

    def _start_calls(self, before: list[int]) -> None:
        self._prose, self._before = self.partial_text(), before
        room = max(0, self._budget - len(before))
        self._current = StructuredWriter(self._constraint, self._exact, room, close=self._close, limit=self._budget)
