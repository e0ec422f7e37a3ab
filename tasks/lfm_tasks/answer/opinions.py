"""Ask the model which of a field's candidates it believes. The page's words reach it only as a user's text."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..documents.candidates import Candidate
from ..documents.document import Document, text_of
from ..documents.texts import likeness_of
from ..engine import Engine, capabilities
from ..image import Image
from ..messages import Message
from ..request import Request
from ..result import Usage
from .label_scoring import answer_logprobs
from .single_pass import ask_plain
from .wording import BRIEF, add_to_prompt

MAX_EXCERPT_CHARACTERS = 1200  # A small model is slow on a longer text, and no more often right.
HEAD_LINES = 8
MAX_QUOTE_TOKENS = 40
MAX_DISLIKE = 5.0  # In log-probability. A small model is often far too sure that a right value is wrong.
MAX_SCORE_GAP = 5.0  # A candidate that trails the best by more cannot win, so it is not scored.


class Opinions:
    """The model reads `text`, which is an `excerpt`, beside the picture of one page."""

    def __init__(self, engine: Engine, request: Request, text: str, picture: Image | None) -> None:
        self._engine, can = engine, capabilities(engine)
        self._score = can.score
        self.usages: list[Usage] = []
        said = "\n".join(turn.text for turn in request.messages if turn.role in ("system", "user") and turn.text)
        # An engine keeps its state after a picture and after a first turn, so the text is read once for all questions.
        if picture:
            turns = [Message("user", [text, picture, said])]
        else:
            turns = [Message("user", [text]), Message("assistant", ["I have read it."]), Message("user", [said])]
        self._request = replace(request, messages=turns, grammar=None, locale=None)
        if can.takes_any_option:
            sampling = replace(request.sampling, max_tokens=MAX_QUOTE_TOKENS, temperature=0, repetition_penalty=1)
            sampling = replace(sampling, presence_penalty=None, frequency_penalty=None, max_reasoning_tokens=0)
            self._request = replace(self._request, sampling=sampling)
            if request.detail == "auto":  # The text has the small print, so one view is enough.
                self._request = replace(self._request, detail="low")

    @property
    def can_score(self) -> bool:
        return self._score is not None

    def scored(self, question: str, candidates: list[Candidate]) -> list[Candidate]:
        """Add how much less likely the model finds each candidate, as its answer, than the one that it prefers."""
        assert self._score
        close = [one for one in candidates if one.score > candidates[0].score - MAX_SCORE_GAP]
        if len(close) < 2:
            return candidates
        texts = [text_of(one.printed.spans) for one in close]
        logprobs, usage = answer_logprobs(self._score, add_to_prompt(self._request, f"{question} {BRIEF}"), texts)
        self.usages.append(usage)
        dislikes = [min(max(logprobs) - logprob, MAX_DISLIKE) for logprob in logprobs]
        if candidates[0].score < 0:  # No label says which it is, so the model's reading is all that there is.
            dislikes = [2 * dislike for dislike in dislikes]
        dislikes += [max(dislikes)] * (len(candidates) - len(close))
        return [one.with_clue("scored", -dislike) for one, dislike in zip(candidates, dislikes, strict=True)]

    def quote(self, question: str) -> str:
        """Return the model's own short answer."""
        result = ask_plain(self._engine, add_to_prompt(self._request, f"{question} {BRIEF}"), None, False)
        self.usages.append(replace(result.usage, completion_tokens=0, forced_tokens=0, reasoning_tokens=0))
        return result.text.strip().partition("\n")[0].removesuffix(".")

    def with_quote(self, candidates: Iterable[Candidate], value: object) -> list[Candidate]:
        """Favour the candidates that the model named. One that cannot score is a provider's, and reads well."""
        clue = "quoted" if self.can_score else "quoted by a large model"
        return [one.with_clue(clue, _agreement(one.printed.value, value)) for one in candidates]


def excerpt(document: Document, candidates: Sequence[Sequence[Candidate]]) -> str:
    """Return the lines that matter, in their order: those of the best candidates, the first ones, then the nearest."""
    ranked = [found[rank] for rank in range(3) for found in candidates if rank < len(found)]
    anchors = [*(span.line.index for one in ranked for span in one.printed.spans), *range(HEAD_LINES)]
    chosen: dict[int, str] = {}
    size = 0
    for index in (anchor + step for gap in range(40) for anchor in anchors for step in (-gap, gap)):
        if index not in chosen and 0 <= index < len(document.lines):
            chosen[index] = " ".join(document.lines[index].text.split())[:200]
            if (size := size + len(chosen[index])) > MAX_EXCERPT_CHARACTERS:
                break
    return "\n".join(["This is the text of a document:", *(chosen[index] for index in sorted(chosen))])


def _agreement(value: object, quoted: object) -> float:
    """A name with a word more or less than the model's still gains a little."""
    if isinstance(value, str) and isinstance(quoted, str) and value != quoted and " " in value + quoted:
        return max(0.6 * (quoted in value), 2 * likeness_of(value, quoted) - 1)
    return float(value == quoted)
