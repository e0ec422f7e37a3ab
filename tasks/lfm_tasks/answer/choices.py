"""Word the choice among labels in several ways, because each wording favours some labels.

A small model picks badly from a list, but describes a picture well. So most wordings do not list the labels. They score
each label as the end of a sentence, such as "A photo of ...", where a synonym or a plural is as much at home as the
word that the model would have chosen.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..request import Request
from .label_scoring import Wording
from .wording import BRIEF, join_labels

# A field with such a name says nothing about what to look for.
GENERAL_NAME = re.compile(
    r"((image|picture|photo) )?(category|class|classification|label|kind|type|tag|answer|choice|result|value)"
)
_WORD_BREAK = re.compile(r"(?<=\w)_+(?=\w)|(?<=[a-zA-Z])-(?=[a-zA-Z])|(?<=[a-z]{2})(?=[A-Z][a-z])")


def spell(names: Sequence[str]) -> list[str]:
    """Write `SEA_BIRD`, `SeaBird` and `Sea-bird` alike, as "sea bird", unless that would make two labels equal."""
    spaced = [_WORD_BREAK.sub(" ", name) for name in names]
    lowered = [" ".join(text.lower().split()) for text in spaced]
    return next((texts for texts in (lowered, spaced) if len(set(texts)) == len(names) and all(texts)), list(names))


def wordings_for(request: Request, question: str, labels: Sequence[str]) -> list[Wording]:
    """`question` is the field's. It is empty if the field asks nothing in particular, which leaves it to the prompt."""
    prompt = request.messages[-1].text
    # Numbers, single letters, and "yes" with its alternatives, cannot end a sentence about a picture.
    are_names = all(re.search(r"[^\W\d]{2}", text) and text.lower() != "yes" for text in labels)
    if not request.images or not are_names:
        return _direct(question, labels)
    if not question and "?" not in prompt:
        return [
            _with_options("What is shown in this picture?", labels),
            _sentence("Describe this picture in a few words.", "A photo of", labels),
            _sentence("What is this?", "It is a type of", labels),
        ]
    # The model answers the last question that it reads, so none of ours may follow the user's.
    asked = (question or prompt).lower()
    offers_labels = all(re.search(rf"\b{re.escape(text.lower())}\b", asked) for text in labels)
    return [
        *(_direct(question, labels) if offers_labels else [_with_options(question, labels)]),
        _sentence(f"{question}\nAnswer in a few words.".strip(), "A photo of", labels),
        _sentence(question, "It is a type of", labels),
        _sentence(question, "It is", labels),
    ]


def _direct(question: str, labels: Sequence[str]) -> list[Wording]:
    """Take the model at its word. This suits labels that it would give as its answer anyway."""
    bare = Wording(f"{question}\n{BRIEF}".strip(), _capitalised(labels))
    listed = [_with_options(question, labels)] if join_labels(labels) else []
    return [replace(wording, subtract_prior=False) for wording in (*listed, bare)]


def _with_options(question: str, labels: Sequence[str]) -> Wording:
    answers = _capitalised(labels)
    listed = join_labels([answers[0], *labels[1:]])
    lines = (question, listed and f"Options: {listed}.", BRIEF)
    return Wording("\n".join(filter(None, lines)), answers, lists_labels=bool(listed))


def _sentence(question: str, opening: str, labels: Sequence[str]) -> Wording:
    return Wording(question, [f"{opening} {text}" for text in labels])


def _capitalised(labels: Sequence[str]) -> Sequence[str]:
    """Models start an answer with a capital, so labels get one too, unless that would make two of them equal."""
    capitals = [text[:1].upper() + text[1:] for text in labels]
    return capitals if len(set(capitals)) == len(labels) else labels
