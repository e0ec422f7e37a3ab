"""RapidOCR's two bundled models. The detector finds the lines of text in a picture, and the recogniser reads one.

Each call computes on the thread that makes it. So the runtime has no threads that could spin or be lost in a fork, and
the result does not depend on the number of threads.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when RapidOCR imports it.

import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rapidocr
from numpy.typing import NDArray
from rapidocr.ch_ppocr_det.utils import DBPostProcess
from rapidocr.inference_engine.onnxruntime import OrtInferSession
from rapidocr.utils.log import logger
from rapidocr.utils.parse_parameters import ParseParams

from ..background import map_in_threads, stop_if_abandoned

Pixels = NDArray[Any]  # [height, width, 3], with blue first.
Quad = NDArray[Any]  # [4, 2]: the corners of a line, clockwise from the top left of its text.

GRID = 32  # The sides of the detector's input are multiples of this.
STRIP_PIXELS = 500_000  # The detector needs about 140 MiB for a strip of this size.
STRIPS_AT_ONCE = 2
MIN_CONTRAST = 16  # Out of 255.
MAX_SPOTS = 50_000  # Of the places that might be text, most are specks.
LINE_HEIGHT = 48  # The recogniser takes lines of this height.
CROWDED_WIDTH, ROOMY_WIDTH = 17, 22  # In pixels for each character, at that height.
MAX_LINE_WIDTH = 4096  # A longer line is squeezed, which bounds the recogniser's memory.


class Character(NamedTuple):
    text: str
    position: float  # Its middle, as a fraction of the line's length.
    score: float
    space_before: float  # The chance of a space between it and the character before.


class Networks:
    def __init__(self) -> None:
        logger.setLevel("ERROR")
        cv2.setNumThreads(0)
        self._detector, self._recogniser = _open("det"), _open("rec")
        self._alphabet = ["", *self._recogniser.get_character_list(), " "]
        # These thresholds also find a lone digit, and the slow score also accepts a bent line.
        self._outline = DBPostProcess(
            thresh=0.2,
            box_thresh=0.45,
            max_candidates=MAX_SPOTS,
            unclip_ratio=1.6,
            score_mode="slow",
            use_dilation=True,
        )

    def find_lines(self, pixels: Pixels, threads: int) -> list[Quad]:
        """Return each line's corners, starting at its top left in the picture."""
        height, width = pixels.shape[:2]
        pixels = cv2.copyMakeBorder(pixels, 0, -height % GRID, 0, -width % GRID, cv2.BORDER_REPLICATE)
        step = GRID * math.ceil(height / math.ceil(height * width / STRIP_PIXELS) / GRID)

        def text_chances(top: int) -> NDArray[Any]:
            stop_if_abandoned()
            start = max(0, top - GRID)  # Strips overlap, so that a line at the seam is seen whole.
            strip = pixels[start : top + step + GRID]
            is_blank = np.ptp(strip, axis=(0, 1)).max() < MIN_CONTRAST  # The detector imagines text in a blank.
            chances = np.zeros((1, 1, *strip.shape[:2]), np.float32) if is_blank else self._detector(_as_input(strip))
            return chances[:, :, top - start : top - start + step]

        strips = list(map_in_threads(text_chances, range(0, height, step), min(threads, STRIPS_AT_ONCE)))
        quads, _ = self._outline(np.concatenate(strips, axis=2)[:, :, :height, :width], (height, width))
        return [quad.astype(np.float32) for quad in quads]

    def read_line(self, pixels: Pixels, quad: Quad) -> list[Character]:
        """Return the line's characters apart from its spaces."""
        stop_if_abandoned()
        line = _cut_out(pixels, quad)
        width = LINE_HEIGHT * line.shape[1] / len(line)
        characters = self._recognise(line, width)
        if width < CROWDED_WIDTH * len(characters):  # The recogniser drops letters of a narrow font.
            return self._recognise(line, ROOMY_WIDTH * len(characters))
        return characters

    def _recognise(self, line: Pixels, width: float) -> list[Character]:
        line = resized(line, min(max(16, 8 * round(width / 8)), MAX_LINE_WIDTH), LINE_HEIGHT)
        chances = self._recogniser(_as_input(line))[0]  # [steps, alphabet]
        best = chances.argmax(axis=1)
        # The recogniser repeats a character for as many steps as it likes, and gives 0 between characters.
        starts = np.flatnonzero(np.diff(best, prepend=-1)).tolist()
        characters, space = [], 0.0
        for start, end in zip(starts, [*starts[1:], len(best)], strict=True):
            text, score = self._alphabet[best[start]], float(chances[start:end, best[start]].max())
            if text.strip():
                characters.append(Character(text, (start + end) / 2 / len(best), score, space))
                space = 0.0
            else:
                space = max(space, 1.0 if text else float(chances[start:end, -1].max()))
        return characters


def sides(quad: Quad) -> tuple[float, float]:
    """Return a line's length and height."""
    return math.dist(quad[0], quad[1]), math.dist(quad[0], quad[3])


def _cut_out(pixels: Pixels, quad: Quad) -> Pixels:
    length, height = (max(1, round(side)) for side in sides(quad))
    corners = np.array([[0, 0], [length, 0], [length, height], [0, height]], np.float32)
    matrix = cv2.getPerspectiveTransform(quad.astype(np.float32), corners)
    line = cv2.warpPerspective(pixels, matrix, (length, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(line)


def resized(pixels: Pixels, width: int, height: int) -> Pixels:
    method = cv2.INTER_AREA if height < len(pixels) else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method))


def _as_input(pixels: Pixels) -> NDArray[np.float32]:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / np.float32(127.5) - np.float32(1)


def _open(kind: str) -> Any:
    folder = Path(rapidocr.__file__).parent
    settings = ParseParams.load(folder / "config.yaml")
    settings.engine_cfg = settings.EngineConfig.onnxruntime
    settings.engine_cfg.intra_op_num_threads = 1
    settings.model_path = str(min(folder.glob(f"models/*_{kind}_*.onnx")))  # With a path, RapidOCR never downloads.
    return OrtInferSession(settings)
