"""A value that a field might have, the clues that speak for and against it, and the choice among such values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .document import Printed
from .weights import WEIGHTS

SHARPNESS = 1.25  # It scales all the weights, so that the probabilities match the share of right answers.
MAX_CANDIDATES = 8  # The model is asked about this many of a field's likeliest values.


@dataclass(frozen=True, slots=True)
class Candidate:
    printed: Printed
    clues: dict[str, float]  # By their names in `WEIGHTS`. Most are 0 or 1.
    doubt: float = 0.0  # The chance that it is wrong even though it is the best choice, as when sums do not hold.

    @property
    def score(self) -> float:
        """The log-odds of this value against none of the page's values."""
        return sum(WEIGHTS[name] * strength for name, strength in self.clues.items())

    def with_clue(self, name: str, strength: float) -> "Candidate":
        return replace(self, clues=self.clues | {name: strength})


@dataclass(frozen=True, slots=True)
class Chosen:
    printed: Printed | None  # None means that the field is absent.
    probability: float


def likeliest(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Keep the best place of each value, and count its other places in its favour."""
    places: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        value = candidate.printed.value
        places.setdefault(value.casefold() if isinstance(value, str) else value, []).append(candidate)
    merged = []
    for same in places.values():
        best = max(same, key=lambda candidate: candidate.score)
        lines = {candidate.printed.spans[0].line.index for candidate in same}
        clearest = max(candidate.printed.legibility for candidate in same)
        best = replace(best, doubt=1 - (1 - best.doubt) * _chance_read_rightly(clearest, len(lines)))
        merged.append(best.with_clue("repeated", math.log(min(len(lines), 4))))
    return sorted(merged, key=lambda candidate: -candidate.score)[:MAX_CANDIDATES]


def choose(candidates: Sequence[Candidate], *, may_be_absent: bool) -> Chosen:
    """Share the probability among the candidates and "none of them", whose score is 0."""
    best = max(candidates, key=lambda candidate: candidate.score, default=None)
    total = 1 + sum(math.exp(SHARPNESS * candidate.score) for candidate in candidates)
    # The model's scores only compare the candidates with each other, so they cannot make a field absent.
    if best is None or (may_be_absent and best.with_clue("scored", 0).score < 0):
        return Chosen(None, 0.9 / total)  # OCR may have missed the value.
    return Chosen(best.printed, math.exp(SHARPNESS * best.score) / total * best.printed.certainty * (1 - best.doubt))


def _chance_read_rightly(legibility: float, times_printed: int) -> float:
    """OCR seldom makes the same mistake in two places."""
    return 1 - (1 - legibility) / times_printed**2
