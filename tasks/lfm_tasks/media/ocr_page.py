"""Turn the lines that OCR reads into a page's words."""

from itertools import groupby

import numpy as np
import PIL.Image

from .layout import in_rows
from .ocr_models import find_lines, read_line
from .words import Box, PageWords, Word


def read_picture(picture: PIL.Image.Image, threads: int) -> PageWords:
    pixels = np.ascontiguousarray(np.asarray(picture.convert("RGB"))[..., ::-1])
    quads = find_lines(pixels, min(1.5, (900_000 / (picture.width * picture.height)) ** 0.5))
    if not quads:
        return ()
    x, y = sum(quad[1] - quad[0] for quad in quads).tolist()  # type: ignore
    turn = np.array([[x, -y], [y, x]]) / np.hypot(x, y)
    runs = []
    for quad in quads:
        characters, run = read_line(pixels, quad), []
        half = float(np.median(np.diff([c.position for c in characters]))) / 2 if len(characters) > 1 else 0.3
        for is_space, group in groupby(characters, lambda c: c.text.isspace()):
            if not is_space:
                word = list(group)
                ends = np.clip([[word[0].position - half], [word[-1].position + half]], 0, 1)
                corners = np.vstack([quad[0] + ends * (quad[1] - quad[0]), quad[3] + ends * (quad[2] - quad[3])])
                shown, level = corners / picture.size, corners @ turn
                box = Box(*shown.min(0).tolist(), *shown.max(0).tolist())
                place = Box(*level.min(0).tolist(), *level.max(0).tolist())
                run.append(Word("".join(c.text for c in word), box, place, min(c.score for c in word)))
        runs.append(run)
    return in_rows(runs)
