"""Compiled grammars. A failed llguidance matcher looks finished and raises nothing, so we check it after each use."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from lfm_tasks import Grammar, JsonSchema, UnsupportedGrammar

from ..arrays import Mask
from ..prompt.tokenizer import Tokenizer
from ..prompt.tool_formats import CallGrammar
from .call_cursor import AnyCursor, CallCursor
from .calls import calls_source
from .closing import EndingSearch
from .cursor import Cursor
from .source import LIMITS, grammar_source, short_error, shortest_characters, with_answer_prefix

MAX_FILLER_BYTES = 20_000
CLOSING_ATTEMPTS = 6
LONG_ANSWER_CHARACTERS = 4000


class Constraint:
    """A grammar compiled for one model. Requests share it, and each gets a matcher of its own."""

    def __init__(self, compiler: "Compiler", grammar: Grammar | CallGrammar, answer_prefix: str) -> None:
        self.grammar = grammar
        self.tokenizer = compiler.tokenizer
        self.end_tokens = compiler.end_tokens
        self.answer_prefix = answer_prefix
        self.first_cursor: AnyCursor | None = CallCursor(grammar) if isinstance(grammar, CallGrammar) else None
        source = (
            calls_source(grammar, self.tokenizer.control)
            if isinstance(grammar, CallGrammar)
            else with_answer_prefix(grammar_source(grammar), answer_prefix)
        )
        self._start = LLMatcher(compiler.vocabulary, source, log_level=0, limits=LIMITS)
        self.allowed(self.matcher_after([]))  # Some errors show only when the first mask is computed.
        if isinstance(grammar, JsonSchema):
            from lfm_tasks.schema.reduce import shapes_of

            self.first_cursor = Cursor(shapes_of(grammar))
        self._shortest: list[int] | None = None
        self._characters = shortest_characters(grammar)
        is_long = self._characters > LONG_ANSWER_CHARACTERS
        if self._characters < MAX_FILLER_BYTES:
            self._shortest = self.find_ending(self._start, self.first_cursor, MAX_FILLER_BYTES, 1 if is_long else 2)
        # If the search found no answer, this is an estimate for a long one, and 0 otherwise.
        self.shortest_tokens = len(self._shortest or ()) or (self._characters // 2 if is_long else 0)

    def short_answer(self, budget: int) -> list[int] | None:
        """A complete answer within the budget. If the one found earlier is too long, this searches harder."""
        if self._shortest is not None and self.shortest_tokens <= budget:
            return self._shortest
        if self._characters > LONG_ANSWER_CHARACTERS:  # More searches would take seconds each, and gain little.
            return None
        return self.find_ending(self._start, self.first_cursor, budget, 2 * CLOSING_ATTEMPTS)

    def matcher_after(self, tokens: Sequence[int]) -> Any:
        matcher = self._start.deep_copy()
        self.consume(matcher, tokens)
        return matcher

    def consume(self, matcher: Any, tokens: Sequence[int]) -> None:
        matcher.consume_tokens(list(tokens))
        _raise_if_broken(matcher)

    def allowed(self, matcher: Any) -> Mask:
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        _raise_if_broken(matcher)
        return np.unpackbits(bits, count=self.tokenizer.size, bitorder="little").view(np.bool_)

    def find_ending(self, matcher: Any, cursor: AnyCursor | None, room_tokens: int, attempts: int) -> list[int] | None:
        """At most `room_tokens` tokens that complete a valid answer, if a search finds them."""
        for attempt in range(attempts):
            filler = EndingSearch(self.tokenizer, matcher, cursor, attempt).run(min(16 * room_tokens, MAX_FILLER_BYTES))
            if filler is not None and len(tokens := self.tokenizer.encode_bytes(filler)) <= room_tokens:
                return tokens
        return None


class Compiler:
    def __init__(self, tokenizer: Tokenizer, end_tokens: Sequence[int], answer_prefix: str) -> None:
        self.tokenizer = tokenizer
        self.end_tokens = end_tokens
        self._answer_prefix = answer_prefix
        wrapper = TokenizerWrapper(_PlainVocabulary(tokenizer, end_tokens[0]))
        self.vocabulary = LLTokenizer(wrapper, eos_token=list(end_tokens))
        self._compiled = lru_cache(maxsize=64)(lambda grammar, answer_prefix: Constraint(self, grammar, answer_prefix))

    def compile(self, grammar: Grammar | CallGrammar, *, raw: bool = False) -> Constraint:
        return self._compiled(grammar, "" if raw else self._answer_prefix)


class _PlainVocabulary:
    """Our tokenizer, for llguidance. Its own would encode an enum value such as "<image>" as a control token."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, end_token: int) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end_token
        self.special_token_ids = list(tokenizer.control.values())
        self.tokens = list(map(tokenizer.display, range(tokenizer.size)))

    def __call__(self, text: str | bytes) -> list[int]:
        return self._tokenizer.encode(text) if isinstance(text, str) else self._tokenizer.encode_bytes(text)


def _raise_if_broken(matcher: Any) -> None:
    if matcher.is_error():
        raise UnsupportedGrammar(f"The grammar cannot be enforced: {short_error(matcher.get_error())}. Simplify it.")
