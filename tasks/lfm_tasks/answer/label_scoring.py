"""Score each label of a closed set, and correct for the labels that the model favours whatever the picture."""

import math
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ..background import ProcessLock
from ..engine import Score
from ..image import Image
from ..messages import Message
from ..request import Request
from ..result import Usage
from .wording import add_to_prompt

BLANK_SIDE = 512
MAX_CACHED_PRIORS = 256
# These are below 1, so that the model's own answer stands, and is not a toss-up, if the picture adds nothing.
LABEL_PRIOR_WEIGHT = 0.9
YES_NO_PRIOR_WEIGHT = 0.95
# An answer that is this probable both with and without the picture was decided by the prompt, and is not corrected.
LABEL_DECIDED_BY_TEXT = 0.9
YES_NO_DECIDED_BY_TEXT = 0.99
LABEL_FADE = 0.1  # The correction fades over this range, because a sudden end would let a rounding error flip a label.
MAX_YES_NO_CORRECTION = 3.0  # In log-odds. The correction may tip a doubtful answer, but not a clear one.

_priors: weakref.WeakKeyDictionary[Any, OrderedDict[Any, list[float]]] = weakref.WeakKeyDictionary()
_priors_lock = ProcessLock()


@dataclass(frozen=True, slots=True)
class Wording:
    """A question, and the answer that would give each label."""

    question: str
    answers: Sequence[str]
    lists_labels: bool = False
    subtract_prior: bool = True


def label_probabilities(
    score: Score, request: Request, wordings: Sequence[Wording], baseline: Request
) -> tuple[list[float], Usage]:
    """Average each label's score over the wordings, less its score for `baseline` with the pictures left out.

    A blank picture would not do here, because it has a colour, and is itself a good example of some labels.
    """
    means, total_usage = [0.0] * len(wordings[0].answers), Usage()
    for wording in wordings:
        logprobs, usage = _shares(score, add_to_prompt(request, wording.question), wording.answers)
        if wording.subtract_prior:
            priors = _prior(score, add_to_prompt(baseline, wording.question), wording.answers, None)
            # Unless the labels are listed, one may be far likelier than the rest only because it is a commoner word.
            margin = LABEL_DECIDED_BY_TEXT - _agreement(logprobs, priors) if wording.lists_labels else 1
            weight = LABEL_PRIOR_WEIGHT * max(0, min(margin / LABEL_FADE, 1))
            logprobs = [value - weight * prior for value, prior in zip(logprobs, priors, strict=True)]
        means = [mean + logprob / len(wordings) for mean, logprob in zip(means, logprobs, strict=True)]
        total_usage += usage
    return list(map(math.exp, log_softmax(means))), total_usage


def probability_of_yes(score: Score, request: Request, *, subtract_prior: bool) -> tuple[float, Usage]:
    """A small model leans towards "no". Its answer for a blank picture, which shows nothing, says how far."""
    answers = ("Yes", "No")
    (yes, no), usage = _shares(score, request, answers)
    if subtract_prior and request.images:
        priors = _prior(score, request, answers, blank_picture())
        if _agreement((yes, no), priors) < YES_NO_DECIDED_BY_TEXT:
            lean = YES_NO_PRIOR_WEIGHT * (priors[0] - priors[1])
            yes -= max(-MAX_YES_NO_CORRECTION, min(lean, MAX_YES_NO_CORRECTION))
    return math.exp(log_softmax((yes, no))[0]), usage


def answer_logprobs(score: Score, request: Request, texts: Sequence[str]) -> tuple[list[float], Usage]:
    """Return the log-probability that each text is the whole answer, with or without a full stop."""
    scores = score(replace(request, grammar=None), [text + stop for text in texts for stop in ("", ".")])
    logprobs = [_log_sum_exp(scores[start : start + 2]) for start in range(0, len(scores), 2)]
    return logprobs, getattr(scores, "usage", Usage())


def _log_sum_exp(logs: Sequence[float]) -> float:
    peak = max(logs)
    return peak + math.log(sum(math.exp(value - peak) for value in logs))


@cache
def blank_picture() -> Image:
    import PIL.Image

    return Image.open(PIL.Image.new("RGB", (BLANK_SIDE, BLANK_SIDE), (128, 128, 128)))


def _shares(score: Score, request: Request, answers: Sequence[str]) -> tuple[list[float], Usage]:
    """Return the log of each answer's share of the probability of them all."""
    scores, usage = answer_logprobs(score, request, answers)
    return log_softmax(scores), usage


def _agreement(logprobs: Sequence[float], priors: Sequence[float]) -> float:
    """Return the highest probability that one answer has both with and without the picture."""
    return math.exp(max(map(min, logprobs, priors)))


def _prior(score: Score, request: Request, answers: Sequence[str], stand_in: Image | None) -> list[float]:
    """Return the answers' shares when every picture is replaced by `stand_in`, or left out."""
    messages = tuple(
        Message(turn.role, [part if isinstance(part, str) else stand_in or "" for part in turn.parts])
        for turn in request.messages
    )
    key = (messages, tuple(answers))
    model = getattr(score, "__self__", score)  # Key by the underlying engine, since wrappers are made for each call.
    with _priors_lock:  # The lock is held while scoring, so that a batch of pictures computes each prior once.
        try:
            priors = _priors.setdefault(model, OrderedDict())
        except TypeError:  # A user's engine may be unhashable, as a dataclass is.
            priors = OrderedDict()
        if key not in priors:
            priors[key] = _shares(score, Request(messages, detail="low"), answers)[0]
        priors.move_to_end(key)
        if len(priors) > MAX_CACHED_PRIORS:
            priors.popitem(last=False)
        return priors[key]


def log_softmax(logs: Sequence[float]) -> list[float]:
    total = _log_sum_exp(logs)
    return [value - total for value in logs]
