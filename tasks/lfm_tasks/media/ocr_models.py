"""RapidOCR's two bundled models. One finds the lines of text in a picture, and the other reads a line."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when RapidOCR imports it.

from functools import cache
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

Pixels = NDArray[Any]  # [height, width, 3], with blue first.
Quad = NDArray[Any]  # [4, 2]: the corners of a line, clockwise from the top left of its text.

LINE_HEIGHT = 48  # The recogniser takes lines of this height.


class Character(NamedTuple):
    text: str
    position: float  # Its middle, as a fraction of the line's length.
    score: float


def find_lines(pixels: Pixels, scale: float) -> list[Quad]:
    height, width = pixels.shape[:2]
    size = [max(32, round(side * scale / 32) * 32) for side in (width, height)]
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    chances = _model("det")(_as_input(small))
    quads, _ = DBPostProcess(0.3, 0.5, 3000, 1.6, use_dilation=True)(chances, (height, width))
    return [quad.astype(np.float32) for quad in quads]


def read_line(pixels: Pixels, quad: Quad) -> list[Character]:
    length, height = np.linalg.norm(quad[1] - quad[0]), np.linalg.norm(quad[3] - quad[0])
    width = max(16, round(LINE_HEIGHT * length / height / 8) * 8)
    w, h = max(1, round(length)), max(1, round(height))
    matrix = cv2.getPerspectiveTransform(quad, np.array([[0, 0], [w, 0], [w, h], [0, h]], np.float32))
    line = cv2.warpPerspective(pixels, matrix, (w, h), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    line = cv2.resize(line, (width, LINE_HEIGHT), interpolation=cv2.INTER_AREA if h > LINE_HEIGHT else cv2.INTER_LINEAR)
    chances = _model("rec")(_as_input(line))[0]  # [steps, alphabet]
    best = chances.argmax(axis=1)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    return [
        Character(_alphabet()[best[start]], (start + end) / 2 / len(best), float(chances[start:end, best[start]].max()))
        for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(best)], strict=True)
        if best[start]
    ]


def _as_input(pixels: Pixels) -> NDArray[np.float32]:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / np.float32(127.5) - np.float32(1)


@cache
def _alphabet() -> list[str]:
    return ["", *_model("rec").get_character_list(), " "]


@cache
def _model(kind: str) -> Any:
    logger.setLevel("ERROR")
    cv2.setNumThreads(0)
    folder = Path(rapidocr.__file__).parent
    settings = ParseParams.load(folder / "config.yaml").EngineConfig.onnxruntime
    settings.intra_op_num_threads = 1
    from omegaconf import OmegaConf

    path = next(folder.glob(f"models/*_{kind}_*.onnx"))
    return OrtInferSession(OmegaConf.create({"model_path": str(path), "engine_cfg": settings}))
