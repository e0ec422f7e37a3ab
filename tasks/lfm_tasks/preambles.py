"""The phrases with which a model opens a description."""

import re

_IMAGE = r"(?:image|picture|photo(?:graph)?)"
_THIS_IMAGE = rf"(?:this|the)(?: given| provided)? {_IMAGE}"
_WE_SEE = (
    r"(?:(?:we|I|you|one) (?:can |could |are able to |am able to )?(?:also |clearly )?(?:see|observe)(?: that)?"
    r"(?: there (?:is|are))?)"
)
_THERE_IS = rf"(?:{_WE_SEE}|there (?:is|are)|there's)"
_SHOWS = (
    r"(?:also )?(?:shows|depicts|features|contains|displays|captures|portrays|presents|showcases|illustrates|"
    r"consists of|is (?:of|about|showing)|(?:is|appears to be)(?= an? | taken | clicked ))(?: that)?"
)
_MIDDLE = r"the (?:center|centre|middle|foreground|front)"
_OPENINGS = (
    rf"(?:in|on|from) (?:{_MIDDLE} of )?{_THIS_IMAGE},? (?:in {_MIDDLE},? )?{_THERE_IS}",
    rf"in {_THIS_IMAGE}(?:,|(?= (?:an?|the|in|on|at) ))",
    rf"{_THIS_IMAGE} {_SHOWS}",
    rf"(?:here,? )?{_WE_SEE}",
    rf"(?:(?:this|here|it) is )?an? {_IMAGE} (?:of|showing)",
    r"this is(?= an? )",
)
_OPENING = re.compile(rf"(?:{'|'.join(_OPENINGS)})[:,]?\s+", re.IGNORECASE)
# The same phrase later in a sentence: "In the background we can see trees", or "A cup and I can also see a spoon".
_PLACE = r"(?:[Ii]n|[Oo]n|[Aa]t|[Bb]ehind|[Bb]eside) (?:it|them|that|the \w+(?: side)?)"
_LATER = re.compile(rf"(?:\b({_PLACE})(?: of {_THIS_IMAGE})?,?|(\band|,)) {_WE_SEE} ")
_SENTENCE_START = re.compile(r"(?<=[.!?])(\s+)")


def without_preamble(text: str) -> str:
    """Remove English phrases such as "In this image we can see", which say nothing about the picture."""
    sentences = _SENTENCE_START.split(text.strip())
    for number, sentence in enumerate(sentences):
        while opening := _OPENING.match(sentence):
            sentence = sentence[opening.end() :]
            sentence = sentence[:1].upper() + sentence[1:]
        sentences[number] = _LATER.sub(lambda phrase: f"{phrase[1]}, " if phrase[1] else f"{phrase[2]} ", sentence)
    return "".join(sentences)
