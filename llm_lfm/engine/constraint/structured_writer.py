"""Write an answer that fits a grammar.

A mask limits each token, and tokens that the grammar forces are written without asking the model. A cursor checks the
schema rules that a mask cannot express. When one is broken, the writer picks another token or backtracks.
"""

from collections import defaultdict
from statistics import geometric_mean
from typing import NamedTuple, NoReturn

import numpy as np

from lfm_tasks import JsonSchema, ParseError, Result, Truncated, Usage
from lfm_tasks.result import WHOLE_ANSWER, Finish

from ..arrays import Floats, Mask
from ..repetition import MIN_LOOP_TOKENS, first_repeat_end
from ..sampling import NEGLIGIBLE_LOG_RATIO, Sampler
from .call_cursor import AnyCursor
from .cursor import Mode, Violation
from .matcher import CLOSING_ATTEMPTS, Constraint

MAX_BACKTRACKS = 48
FREE_TEXT_TOKENS = 256  # If the mask allows this many tokens, the model is writing freely, not choosing a value.


class TokenRecord(NamedTuple):
    """The cursor before a token, and how many tokens the mask allowed there. The count is 1 for a forced token."""

    cursor: AnyCursor | None
    allowed_count: int
    probability: float = 1.0


class StructuredWriter:
    top_logits_only = False  # A mask may leave only unlikely tokens.
    is_free_text = False
    answer_start = 0

    def __init__(self, constraint: Constraint, sampler: Sampler, budget: int, close: bool, max_tokens: int = 0) -> None:
        """`max_tokens` is for error messages. It exceeds `budget` if some tokens were spent before this writer."""
        self._max_tokens = max_tokens or budget
        if constraint.shortest_tokens > budget and constraint.short_answer(budget) is None:
            raise Truncated(
                f"max_tokens is {self._max_tokens}, and the shortest answer found takes "
                f"{constraint.shortest_tokens + self._max_tokens - budget} tokens. "
                "Raise max_tokens, or ask for less."
            )
        self._constraint = constraint
        self._sampler = sampler
        self.budget = budget
        self._close = close
        self._matcher = constraint.matcher_after([])
        self._cursor = constraint.first_cursor
        self._records: list[TokenRecord] = []
        self._banned: defaultdict[int, set[int]] = defaultdict(set)  # By position. Rewinding clears later ones.
        self._loop_check_from = 0
        self._end_record = TokenRecord(None, 1)
        self.tokens: list[int] = []
        self.text = ""
        self.finish: Finish | None = None
        self.closed = False
        self.backtracks = 0
        self._write_forced()

    def result(self) -> Result:
        usage = Usage(forced_tokens=sum(record.allowed_count == 1 for record in self._records))
        finish, probabilities = self.finish or "stop", self._probabilities()
        return Result(text=self.text, finish=finish, closed=self.closed, usage=usage, probabilities=probabilities)

    def _probabilities(self) -> dict[str, float]:
        """For each innermost field, the mean probability of the tokens that the model chose among those allowed.

        It is a geometric mean, because a product would make every long value look unsure.
        """
        if self.closed:  # The model did not choose the filler.
            return {}
        fields: dict[str, list[TokenRecord]] = {}
        for record in self._records:
            if (name := record.cursor.field if record.cursor else WHOLE_ANSWER) is not None:
                fields.setdefault(name, []).append(record)
        if WHOLE_ANSWER in fields:
            fields[WHOLE_ANSWER].append(self._end_record)
        return {
            name: geometric_mean([max(r.probability, 1e-30) for r in records if r.allowed_count > 1] or [1.0])
            for name, records in fields.items()
            if not any(other.startswith(f"{name}.") for other in fields)
        }

    def advance(self, logits: Floats) -> str:
        allowed = self._constraint.allowed(self._matcher)
        allowed_count = int(np.count_nonzero(allowed))
        scores = _masked(self._sampler.penalised(logits[: len(allowed)], self.tokens), allowed, allowed_count)
        if banned := self._banned.get(len(self.tokens)):
            scores[list(banned)] = -np.inf
        while scores[token := self._sampler.pick(scores)] > -np.inf:
            if self._try_token(token, allowed_count, _probability(scores, token)):
                break
            scores[token] = -np.inf
        else:
            self._ban(self._last_choice())
        self._write_forced()
        return ""

    def _try_token(self, token: int, allowed_count: int, probability: float = 1.0) -> bool:
        """Write the token, or revise the answer if it breaks a rule. False means that another token must be picked."""
        is_end = token in self._constraint.end_tokens
        if not is_end and len(self.tokens) >= self.budget:
            self._cut_short("length", len(self.tokens))
            return True
        cursor = self._cursor
        if cursor is not None:
            outcome = cursor.finish() if is_end else cursor.feed(self._constraint.tokenizer.token_bytes(token))
            if isinstance(outcome, Violation):
                return self._recover(outcome, allowed_count)
            cursor = outcome
        if is_end:
            self._end_record = TokenRecord(None, allowed_count, probability)
            self._end("stop")
        else:
            self._constraint.consume(self._matcher, [token])
            self._records.append(TokenRecord(self._cursor, allowed_count, probability))
            self.tokens.append(token)
            self._cursor = cursor
        return True

    def _write_forced(self) -> None:
        while self.finish is None:
            is_stopped = self._matcher.is_stopped()
            forced = [self._constraint.end_tokens[0]] if is_stopped else self._matcher.compute_ff_tokens()
            self._constraint.consume(self._matcher, [])  # This raises if the matcher has failed.
            if not forced or len(self.tokens) in self._banned:
                return self._check_for_loop()
            backtracks = self.backtracks
            for token in forced:
                if not self._try_token(token, 1):
                    self._ban(self._last_choice())
                if self.finish or self.backtracks != backtracks:
                    break

    def _recover(self, violation: Violation, allowed_count: int) -> bool:
        """Repair the answer or backtrack. False means that picking another token here is enough."""
        if violation.start is None:
            return False
        if violation.repair is not None and self._rewrite(violation.repair):
            if violation.ends_answer and not self.finish:
                self._try_token(self._constraint.end_tokens[0], 1)
            return True
        # A freely written string is best changed at its first word. Anything else is changed as late as possible.
        if (position := self._free_text_start(violation.start)) is not None:
            self._ban(position)
        elif allowed_count > 1:
            return False
        else:
            self._ban(self._last_choice())
        return True

    def _free_text_start(self, start: int) -> int | None:
        """If the value at byte `start` is a string with no format, the position of its first freely chosen token."""
        assert self._cursor
        text, cursor = self._text_so_far(), self._cursor
        is_string = text[start:].startswith((b'"', b"'")) or (cursor.mode is Mode.STRING and cursor.start == start)
        if not is_string or any("format" in getattr(shape, "keywords", ()) for shape in cursor.shapes):
            return None
        ends = [len(record.cursor.text) for record in self._records[1:] if record.cursor] + [len(text)]
        free = (index for index, record in enumerate(self._records) if record.allowed_count >= FREE_TEXT_TOKENS)
        return next((index for index in free if ends[index] > start), None)

    def _rewrite(self, text: bytes) -> bool:
        """Replace the answer so far with `text`, if the grammar and schema allow it. Their common tokens are kept."""
        cursors = [*(record.cursor for record in self._records), self._cursor]
        kept, cursor = next((n, c) for n, c in reversed(list(enumerate(cursors))) if c and text.startswith(c.text))
        rest = text[len(cursor.text) :]
        tokens = self._constraint.tokenizer.encode_bytes(rest)
        matcher = self._constraint.matcher_after(self.tokens[:kept])
        if matcher.validate_tokens(tokens) < len(tokens) or isinstance(cursor.feed(rest), Violation):
            return False
        self._rewind(kept)
        return all(self.finish or self._try_token(token, 1) for token in tokens)

    def _last_choice(self) -> int:
        """The position of the last token that was not forced."""
        choices = [index for index, record in enumerate(self._records) if record.allowed_count > 1]
        return choices[-1] if choices else self._give_up()

    def _ban(self, position: int) -> None:
        """Rewind to `position`, and forbid the token that was written there."""
        if self.backtracks >= MAX_BACKTRACKS:
            self._give_up()
        self._banned[position].add(self.tokens[position])
        self._rewind(position)

    def _rewind(self, length: int) -> None:
        self._cursor = self._cursor_at(length)
        del self.tokens[length:], self._records[length:]
        for position in [position for position in self._banned if position > length]:
            del self._banned[position]
        self._matcher = self._constraint.matcher_after(self.tokens)
        self.backtracks += 1

    def _cursor_at(self, length: int) -> AnyCursor | None:
        return self._records[length].cursor if length < len(self._records) else self._cursor

    def _check_for_loop(self) -> None:
        if len(self.tokens) < self._loop_check_from or not (first_round := first_repeat_end(self.tokens)):
            return
        # The grammar may demand the repeats. They are a loop only if the answer could end about as soon without them.
        count = len(self.tokens)
        room = len(self._ending_at(count, self.budget, 2) or ()) + MIN_LOOP_TOKENS // 4
        for length in (first_round, max(first_round, count - MIN_LOOP_TOKENS)):
            if self._ending_at(length, room, 2) is not None:
                return self._cut_short("repetition", length)
        self._loop_check_from = count + MIN_LOOP_TOKENS

    def _ending_at(self, length: int, room: int, attempts: int) -> list[int] | None:
        matcher = self._constraint.matcher_after(self.tokens[:length])
        return self._constraint.find_ending(matcher, self._cursor_at(length), room, attempts)

    def _cut_short(self, finish: Finish, length: int) -> None:
        """End the answer with valid filler if that is allowed and possible. Otherwise raise `Truncated`."""
        if self._close:
            self._close_from(length, finish)
        if not self.closed:
            cause = f"reached max_tokens ({self._max_tokens})" if finish == "length" else "began to repeat itself"
            fix = "Raise max_tokens" if finish == "length" else "Bound it with maxLength or maxItems"
            other = "no valid ending fits" if self._close else 'or set on_length to "close" to end it validly'
            raise Truncated(f"The answer {cause} before it was complete. {fix}; {other}.", self.partial_text(), finish)

    def _close_from(self, length: int, finish: Finish) -> None:
        """Keep as much of the model's text as leaves room for an ending."""
        kept = length
        while kept >= 0:
            attempts = CLOSING_ATTEMPTS if length - kept < 4 else 2
            room = self.budget - kept
            ending = self._ending_at(kept, room, attempts) if kept else self._constraint.short_answer(room)
            if ending is not None:
                self.tokens[kept:] = ending
                del self._records[kept:]
                self._records += [TokenRecord(None, 1)] * len(ending)
                self.closed = True
                return self._end(finish)
            kept = max(0, kept - 1 - (length - kept) // 16) if kept else -1  # Go back in growing steps.

    def _end(self, finish: Finish) -> None:
        self.text, self.finish = self.partial_text(), finish
        if isinstance(self._constraint.grammar, JsonSchema):
            from lfm_tasks.schema.validation import validator_for

            validator_for(self._constraint.grammar).parse(self.text)

    def _give_up(self) -> NoReturn:
        raise ParseError(
            "The model found no answer that fits the schema. Loosen it, or describe it better.", self.partial_text()
        )

    def _text_so_far(self) -> bytes:
        return b"".join(map(self._constraint.tokenizer.token_bytes, self.tokens))

    def partial_text(self) -> str:
        return self._text_so_far().decode(errors="replace").removeprefix(self._constraint.answer_prefix)


def _masked(scores: Floats, allowed: Mask, allowed_count: int) -> Floats:
    """Return a masked copy. A mask allows nearly all tokens or nearly none, so it is faster to index the minority."""
    if allowed_count > len(allowed) // 2:
        masked = scores.copy()
        masked[np.flatnonzero(~allowed)] = -np.inf
    else:
        masked, kept = np.full_like(scores, -np.inf), np.flatnonzero(allowed)
        masked[kept] = scores[kept]
    return masked


def _probability(scores: Floats, token: int) -> float:
    peak = scores.max()
    is_likely = scores > peak - NEGLIGIBLE_LOG_RATIO
    weights = (scores if np.count_nonzero(is_likely) > len(scores) // 8 else scores[is_likely]) - peak
    return float(np.exp(scores[token] - peak) / np.exp(weights, out=weights).sum())
