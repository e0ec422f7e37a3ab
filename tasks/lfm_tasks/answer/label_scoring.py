"""Score each label of a closed set, and correct for the labels that the model favours whatever the picture."""

import math
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ..background import ProcessLock
from ..engine import Score
from ..image import Image
from ..messages import Message
from ..request import Request
from ..result import Usage

BLANK_SIDE = 512
MAX_CACHED_PRIORS = 256
# If a label is this probable with both the real and a blank picture, the prompt decided it, so nothing is subtracted.
DECIDED_BY_TEXT = 0.99

_priors: weakref.WeakKeyDictionary[Any, OrderedDict[Any, list[float]]] = weakref.WeakKeyDictionary()
_priors_lock = ProcessLock()


def label_probabilities(
    score: Score, wordings: Sequence[Request], labels: Sequence[str], *, subtract_prior: bool
) -> tuple[list[float], Usage]:
    """Average each label's score over the wordings. If `subtract_prior`, subtract its score for a blank picture."""
    means, total_usage = [0.0] * len(labels), Usage()
    for request in wordings:
        logprobs, usage = _label_logprobs(score, request, labels)
        if subtract_prior and request.images and len(labels) > 1:
            priors = _prior(score, request, labels)
            best = logprobs.index(max(logprobs))
            if min(logprobs[best], priors[best]) < math.log(DECIDED_BY_TEXT):
                logprobs = [logprob - prior for logprob, prior in zip(logprobs, priors, strict=True)]
        means = [mean + logprob / len(wordings) for mean, logprob in zip(means, logprobs, strict=True)]
        total_usage += usage
    return list(map(math.exp, log_softmax(means))), total_usage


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


def _label_logprobs(score: Score, request: Request, labels: Sequence[str]) -> tuple[list[float], Usage]:
    # Models start an answer with a capital, so labels get one too, unless that would make two of them equal.
    capitals = [text[:1].upper() + text[1:] for text in labels]
    scores, usage = answer_logprobs(score, request, capitals if len(set(capitals)) == len(labels) else labels)
    return log_softmax(scores), usage


def _prior(score: Score, request: Request, labels: Sequence[str]) -> list[float]:
    """Return the labels' log-probabilities when every picture is replaced by a blank one."""
    messages = tuple(
        Message(turn.role, [part if isinstance(part, str) else blank_picture() for part in turn.parts])
        for turn in request.messages
    )
    key = (messages, tuple(labels))
    model = getattr(score, "__self__", score)  # Key by the underlying engine, since wrappers are made for each call.
    with _priors_lock:  # The lock is held while scoring, so that a batch of pictures computes each prior once.
        try:
            priors = _priors.setdefault(model, OrderedDict())
        except TypeError:  # A user's engine may be unhashable, as a dataclass is.
            priors = OrderedDict()
        if key not in priors:
            priors[key] = _label_logprobs(score, Request(messages, detail="low"), labels)[0]
        priors.move_to_end(key)
        if len(priors) > MAX_CACHED_PRIORS:
            priors.popitem(last=False)
        return priors[key]


def log_softmax(logs: Sequence[float]) -> list[float]:
    total = _log_sum_exp(logs)
    return [value - total for value in logs]
