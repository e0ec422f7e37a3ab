"""Turn the lines that OCR has read into a page's words."""

import cmath
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import numpy as np

from .layout import in_rows_by_direction
from .ocr_lines import Line
from .ocr_networks import Character, sides
from .straightening import Straightening
from .words import Box, PageWords, Word

MIN_LINE_SCORE = 0.5  # Below this, a line is a logo, a barcode or dirt.
LIKELY_SPACE_CHANCE = 0.25
MIN_SPACE_CHANCE = 0.05  # This is enough where there is a gap too, but not in a number, whose value it would change.
SPACE_PITCHES = 2.2  # Characters whose middles are this many times the usual distance apart have a space between them.
_EAST_ASIAN = re.compile("(?![一二])[\u3040-\u30ff\u3400-\u9fff]")  # Those two are how dashed rules get read.
_STARS = re.compile("[*木本水冰火米半个十]")  # A row of stars is often read as these.
_LETTER_FOR_ZERO = re.compile(r"^(|RM|[$€£])O(?=[.,]\d\d$)")  # As in $O.50.
_FULL_WIDTH: dict[int, str | int] = {
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in [*range(0xFF01, 0xFF5F), *range(0xFFE0, 0xFFE7)]},
    **str.maketrans("。、【】一二", ".,[]-="),
}


def words_in(lines: list[Line], size: tuple[int, int]) -> PageWords:
    """`size` is the picture's width and height."""
    if not (lines := [line for line in lines if line.score >= MIN_LINE_SCORE]):
        return ()
    usual = sum(complex(*(line.quad[1] - line.quad[0])) for line in lines)
    by_direction: dict[int, list[Line]] = {}
    for line in lines:
        turn = cmath.phase(complex(*(line.quad[1] - line.quad[0])) * usual.conjugate())
        is_slanted = abs(turn) > math.radians(20) and len(line.characters) > 3
        by_direction.setdefault(round(turn / (math.pi / 6)) if is_slanted else 0, []).append(line)
    groups = []
    for group in by_direction.values():
        straighten = Straightening([line.quad for line in group])
        groups.append([list(_words(line, straighten, size)) for line in group])
    return in_rows_by_direction(groups)


def _words(line: Line, straighten: Straightening, size: tuple[int, int]) -> Iterator[Word]:
    characters, quad = line.characters, line.quad
    length, height = sides(quad)
    steps = [b.position - a.position for a, b in pairwise(characters) if b.space_before < MIN_SPACE_CHANCE]
    pitch = median(steps) if steps else height / length / 2
    starts = [index for index, (a, b) in enumerate(pairwise(characters), 1) if _is_space(a, b, pitch, height / length)]
    is_latin = not any(_EAST_ASIAN.match(character.text) for character in characters)
    for start, end in pairwise([0, *starts, len(characters)]):
        word = characters[start:end]
        # A word reaches half a character beyond the middles of its ends, but never into its neighbours.
        before = (characters[start - 1].position + word[0].position) / 2 if start else 0
        after = (characters[end].position + word[-1].position) / 2 if end < len(characters) else 1
        ends = np.array([[max(before, word[0].position - pitch / 2)], [min(after, word[-1].position + pitch / 2)]])
        tops, bottoms = quad[0] + ends * (quad[1] - quad[0]), quad[3] + ends * (quad[2] - quad[3])
        shown = np.clip(np.vstack([tops, bottoms]) / size, 0, 1)
        (left, left_level), (right, right_level) = straighten((tops + bottoms) / 2).tolist()
        level = (left_level + right_level) / 2
        text = _LETTER_FOR_ZERO.sub(r"\g<1>0", "".join(character.text for character in word))
        if len(text) > 3 and 2 * len(_STARS.findall(text)) > len(text):
            text = _EAST_ASIAN.sub("*", text)
        yield Word(
            text.translate(_FULL_WIDTH) if is_latin else text,
            Box(*shown.min(axis=0).tolist(), *shown.max(axis=0).tolist()),
            Box(min(left, right), level - height / 2, max(left, right), level + height / 2),
            math.prod(character.score for character in word),
        )


def _is_space(before: Character, after: Character, pitch: float, height: float) -> bool:
    """The recogniser leaves out some spaces, of which it was unsure. `height` is a fraction of the line's length."""
    step = after.position - before.position
    is_number = all(text.isdigit() or text in ".,:/-" for text in (before.text, after.text))
    chance = MIN_SPACE_CHANCE if step > 1.2 * pitch and not is_number else LIKELY_SPACE_CHANCE
    return after.space_before > chance or step > max(SPACE_PITCHES * pitch, 0.9 * height)
