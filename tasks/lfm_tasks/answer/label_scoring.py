"""Weigh a closed set of answers by scoring each, less what the model would say of any picture at all."""

import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ..engine import Score
from ..image import Image
from ..messages import Message
from ..request import Request
from ..result import Usage

BLANK_SIDE = 512
KEPT_PRIORS = 256
# A model this sure of one label, with the picture and without, has been told the answer by the text.
SETTLED_BY_TEXT = 0.99

_priors: weakref.WeakKeyDictionary[Any, OrderedDict[Any, list[float]]] = weakref.WeakKeyDictionary()
_priors_lock = threading.Lock()


def weigh(
    score: Score, wordings: Sequence[Request], labels: Sequence[str], *, calibrated: bool
) -> tuple[list[float], Usage]:
    """The probability of each label, over all wordings. If `calibrated`, relative to that for a blank picture."""
    means, spent = [0.0] * len(labels), Usage()
    for request in wordings:
        seen, usage = _log_shares(score, request, labels)
        if calibrated and request.images and len(labels) > 1:
            prior, best = _prior(score, request, labels), seen.index(max(seen))
            if min(seen[best], prior[best]) < math.log(SETTLED_BY_TEXT):
                seen = [ours - theirs for ours, theirs in zip(seen, prior, strict=True)]
        means = [mean + value / len(wordings) for mean, value in zip(means, seen, strict=True)]
        spent += usage
    return list(map(math.exp, _normalised(means))), spent


def log_chances(score: Score, request: Request, texts: Sequence[str]) -> tuple[list[float], Usage]:
    """For each text, the log-probability that it is the answer, with a full stop or without."""
    scores = score(replace(request, grammar=None), [text + stop for text in texts for stop in ("", ".")])
    return [log_sum(scores[start : start + 2]) for start in range(0, len(scores), 2)], getattr(scores, "usage", Usage())


def log_sum(logs: Sequence[float]) -> float:
    peak = max(logs)
    return peak + math.log(sum(math.exp(value - peak) for value in logs))


@cache
def blank_picture() -> Image:
    import PIL.Image

    return Image.open(PIL.Image.new("RGB", (BLANK_SIDE, BLANK_SIDE), (128, 128, 128)))


def _log_shares(score: Score, request: Request, labels: Sequence[str]) -> tuple[list[float], Usage]:
    # Models start an answer with a capital, unless that would confuse two labels.
    capitals = [text[:1].upper() + text[1:] for text in labels]
    scores, usage = log_chances(score, request, capitals if len(set(capitals)) == len(labels) else labels)
    return _normalised(scores), usage


def _prior(score: Score, request: Request, labels: Sequence[str]) -> list[float]:
    blanked = tuple(
        Message(turn.role, [part if isinstance(part, str) else blank_picture() for part in turn.parts])
        for turn in request.messages
    )
    key = (blanked, tuple(labels))
    model = getattr(score, "__self__", score)  # Key by the underlying engine, since wrappers are made for each call.
    with _priors_lock:  # Held while scoring, so that a batch of pictures computes each prior once.
        try:
            kept = _priors.setdefault(model, OrderedDict())
        except TypeError:  # Someone's own engine may be unhashable, as a dataclass is.
            kept = OrderedDict()
        if key not in kept:
            kept[key] = _log_shares(score, Request(blanked, detail="low"), labels)[0]
        kept.move_to_end(key)
        if len(kept) > KEPT_PRIORS:
            kept.popitem(last=False)
        return kept[key]


def _normalised(logs: Sequence[float]) -> list[float]:
    total = log_sum(logs)
    return [value - total for value in logs]
