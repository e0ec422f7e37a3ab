"""Write a structured answer: mask, feed forced text in one step, steer around faults, and end it honestly."""

from collections import defaultdict
from typing import NamedTuple, NoReturn

import numpy as np

from lfm_tasks import JsonSchema, ParseError, Result, Truncated, Usage
from lfm_tasks.result import WHOLE_ANSWER, Finish

from ..arrays import Floats, Mask
from ..repetition import MIN_LOOP_TOKENS, end_of_first_round
from ..sampling import NEGLIGIBLE_LOG_RATIO, Sampler
from .calls import AnyCursor
from .cursor import Violation
from .matcher import CLOSING_ATTEMPTS, Constraint

MAX_BACKTRACKS = 48
FREE_TEXT_OPTIONS = 256  # With this many tokens allowed, the model is writing words rather than picking from a list.


class TokenRecord(NamedTuple):
    """The state before a token, and how many tokens the mask allowed there: 1 if it was forced."""

    cursor: AnyCursor | None
    options: int
    chance: float = 1.0


class StructuredWriter:
    top_logits_only = False  # A mask may leave only unlikely tokens.

    def __init__(self, constraint: Constraint, sampler: Sampler, budget: int, *, close: bool, limit: int = 0) -> None:
        """`limit` is the user's max_tokens, where some of them are already spent."""
        self._limit = limit or budget
        if constraint.shortest_tokens > budget and constraint.short_answer(budget) is None:
            raise Truncated(
                f"max_tokens is {self._limit}, and the shortest answer found takes "
                f"{constraint.shortest_tokens + self._limit - budget} tokens. "
                "Raise max_tokens, or ask for less."
            )
        self._constraint = constraint
        self._sampler = sampler
        self._budget = budget
        self._close = close
        self._matcher = constraint.matcher_after([])
        self._cursor = constraint.first_cursor
        self._records: list[TokenRecord] = []
        self._banned: defaultdict[int, set[int]] = defaultdict(set)  # By position, for the present beginning.
        self._loop_check_from = 0
        self._end_chance = 1.0
        self.tokens: list[int] = []
        self.text = ""
        self.finish: Finish | None = None
        self.closed = False
        self.backtracks = 0
        self._take_forced()

    def result(self) -> Result:
        usage, finish = Usage(forced_tokens=sum(record.options == 1 for record in self._records)), self.finish or "stop"
        return Result(
            text=self.text, finish=finish, closed=self.closed, usage=usage, probabilities=self._probabilities()
        )

    def _probabilities(self) -> dict[str, float]:
        """For each field, the chance of its tokens among those allowed. Filler is no opinion, so a close has none."""
        if self.closed:
            return {}
        chances: dict[str, float] = {}
        for record in self._records:
            if (name := record.cursor.field if record.cursor else WHOLE_ANSWER) is not None:
                chances[name] = chances.get(name, 1.0) * record.chance
        if WHOLE_ANSWER in chances:
            chances[WHOLE_ANSWER] *= self._end_chance
        return {name: p for name, p in chances.items() if not any(other.startswith(f"{name}.") for other in chances)}

    def advance(self, logits: Floats) -> str:
        allowed = self._constraint.allowed(self._matcher)
        options = int(np.count_nonzero(allowed))
        scores = _masked(self._sampler.penalised(logits[: len(allowed)], self.tokens), allowed, options)
        if banned := self._banned.get(len(self.tokens)):
            scores[list(banned)] = -np.inf
        while scores[token := self._sampler.pick(scores)] > -np.inf:
            if self._try(token, options, _chance(scores, token)):
                break
            scores[token] = -np.inf
        else:
            self._retract(self._last_choice())
        self._take_forced()
        return ""

    def _try(self, token: int, options: int, chance: float = 1.0) -> bool:
        """Write the token, or revise because of it. False means that another should be picked in its place."""
        is_end = token in self._constraint.end_tokens
        if not is_end and len(self.tokens) >= self._budget:
            self._cut_short("length", len(self.tokens))
            return True
        moved = self._cursor
        if moved is not None:
            outcome = moved.finish() if is_end else moved.feed(self._constraint.tokenizer.spell(token))
            if isinstance(outcome, Violation):
                return self._steer(outcome, options)
            moved = outcome
        if is_end:
            self._end_chance = chance
            self._end("stop")
        else:
            self._constraint.consume(self._matcher, [token])
            self._records.append(TokenRecord(self._cursor, options, chance))
            self.tokens.append(token)
            self._cursor = moved
        return True

    def _take_forced(self) -> None:
        while self.finish is None:
            forced = (
                [self._constraint.end_tokens[0]] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()
            )
            self._constraint.consume(self._matcher, [])
            if not forced or len(self.tokens) in self._banned:
                return self._watch_for_loop()
            backtracks = self.backtracks
            for token in forced:
                if not self._try(token, 1):
                    self._retract(self._last_choice())
                if self.finish or self.backtracks != backtracks:
                    break

    def _steer(self, violation: Violation, options: int) -> bool:
        if violation.start is None:
            return False
        if violation.ending is not None and self._rewrite(violation.ending):
            return True
        # Free text is best changed at its first word. Anything else is changed as late as possible.
        ends = [len(record.cursor.text) for record in self._records[1:] if record.cursor] + [len(self._text_so_far())]
        inside = [
            index for index, record in enumerate(self._records) if ends[index] > violation.start and record.options > 1
        ]
        is_string = self._text_so_far()[violation.start :].startswith(b'"')
        worded = [index for index in inside if is_string and self._records[index].options >= FREE_TEXT_OPTIONS]
        if worded and not self._has_form():
            self._retract(worded[0])
        elif options > 1:
            return False
        else:
            self._retract(self._last_choice())
        return True

    def _has_form(self) -> bool:
        shapes = [shape for node in (self._cursor.nodes if self._cursor else ()) for shape in node.shapes]
        return any("format" in getattr(shape, "keywords", ()) for shape in shapes)

    def _rewrite(self, text: bytes) -> bool:
        """Replace the answer so far, if the grammar and the schema allow `text`, which differs only near its end."""
        cursors = [*(record.cursor for record in self._records), self._cursor]
        kept, cursor = next((n, c) for n, c in reversed(list(enumerate(cursors))) if c and text.startswith(c.text))
        tokens = self._constraint.tokenizer.encode_bytes(text[len(cursor.text) :])
        matcher = self._constraint.matcher_after(self.tokens[:kept])
        if matcher.validate_tokens(tokens) < len(tokens) or isinstance(
            cursor.feed(text[len(cursor.text) :]), Violation
        ):
            return False
        self._go_back(kept)
        return all(self.finish or self._try(token, 1) for token in tokens)

    def _last_choice(self) -> int:
        choices = [index for index, record in enumerate(self._records) if record.options > 1]
        return choices[-1] if choices else self._give_up()

    def _retract(self, position: int) -> None:
        if self.backtracks >= MAX_BACKTRACKS:
            self._give_up()
        self._banned[position].add(self.tokens[position])
        self._go_back(position)

    def _go_back(self, length: int) -> None:
        self._cursor = self._cursor_at(length)
        del self.tokens[length:], self._records[length:]
        for position in [position for position in self._banned if position > length]:
            del self._banned[position]
        self._matcher = self._constraint.matcher_after(self.tokens)
        self.backtracks += 1

    def _cursor_at(self, length: int) -> AnyCursor | None:
        return self._records[length].cursor if length < len(self._records) else self._cursor

    def _watch_for_loop(self) -> None:
        if len(self.tokens) < self._loop_check_from or not (first_round := end_of_first_round(self.tokens)):
            return
        # Repeats that the grammar demands are no loop: they bring the end nearer.
        count = len(self.tokens)
        room = len(self._ending_at(count, self._budget, 2) or ()) + MIN_LOOP_TOKENS // 4
        for length in (first_round, max(first_round, count - MIN_LOOP_TOKENS)):
            if self._ending_at(length, room, 2) is not None:
                return self._cut_short("repetition", length)
        self._loop_check_from = count + MIN_LOOP_TOKENS

    def _ending_at(self, length: int, room: int, attempts: int) -> list[int] | None:
        matcher = self._constraint.matcher_after(self.tokens[:length])
        return self._constraint.ending(matcher, self._cursor_at(length), room, attempts)

    def _cut_short(self, finish: Finish, length: int) -> None:
        if self._close:
            self._close_from(length, finish)
        if not self.closed:
            cause = f"reached max_tokens ({self._limit})" if finish == "length" else "began to repeat itself"
            fix = "Raise max_tokens" if finish == "length" else "Bound it with maxLength or maxItems"
            other = "no valid ending fits" if self._close else 'or set on_length to "close" to end it validly'
            raise Truncated(f"The answer {cause} before it was complete. {fix}; {other}.", self.partial_text(), finish)

    def _close_from(self, length: int, finish: Finish) -> None:
        """Keep as much of the model's text as leaves room for an ending."""
        kept = length
        while kept >= 0:
            thorough = CLOSING_ATTEMPTS if length - kept < 4 else 2
            room = self._budget - kept
            ending = self._ending_at(kept, room, thorough) if kept else self._constraint.short_answer(room)
            if ending is not None:
                self.tokens[kept:] = ending
                del self._records[kept:]
                self._records += [TokenRecord(None, 1)] * len(ending)
                self.closed = True
                return self._end(finish)
            kept = max(0, kept - 1 - (length - kept) // 16) if kept else -1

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
        return b"".join(map(self._constraint.tokenizer.spell, self.tokens))

    def partial_text(self) -> str:
        return self._text_so_far().decode(errors="replace").removeprefix(self._constraint.lead)


def _masked(scores: Floats, allowed: Mask, options: int) -> Floats:
    """A private copy. Masks allow nearly all tokens or nearly none, so only the few others are touched."""
    if options > len(allowed) // 2:
        masked = scores.copy()
        masked[np.flatnonzero(~allowed)] = -np.inf
    else:
        masked, kept = np.full_like(scores, -np.inf), np.flatnonzero(allowed)
        masked[kept] = scores[kept]
    return masked


def _chance(scores: Floats, token: int) -> float:
    peak = scores.max()
    is_rival = scores > peak - NEGLIGIBLE_LOG_RATIO
    weights = (scores if np.count_nonzero(is_rival) > len(scores) // 8 else scores[is_rival]) - peak
    return float(np.exp(scores[token] - peak) / np.exp(weights, out=weights).sum())
