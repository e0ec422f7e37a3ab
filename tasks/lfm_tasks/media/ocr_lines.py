"""Find and read the lines of a picture, whichever way it is turned and however small its text is."""

import cmath
import math
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from ..background import map_in_threads
from .ocr_networks import Character, Networks, Pixels, Quad, resized, sides

# Lines are found in a small copy of the picture, and then read from the picture itself.
FIRST_LOOK_PIXELS = 500_000
MIN_SHORT_SIDE = 400  # A long receipt keeps this width.
MAX_LOOK_PIXELS = 6_000_000
MAX_ENLARGEMENT = 2
MIN_LINE_PIXELS = 15  # If the usual line is lower than this in the copy, the text gets a closer look.
GOOD_LINE_PIXELS = 22
MAX_SKEW = math.radians(10)  # Text that is turned further gets a second look, upright.
SAMPLE_LINES = 5
SURE_SCORE = 0.97
MAX_THREADS = 8


class Line(NamedTuple):
    quad: Quad
    characters: list[Character]

    @property
    def score(self) -> float:
        return sum(character.score for character in self.characters) / max(1, len(self.characters))

    @property
    def weight(self) -> float:
        """Roughly how many characters were read surely."""
        return sum(character.score**4 for character in self.characters)


class LineReader:
    """Reads one picture. An angle is the direction of writing, in radians clockwise."""

    def __init__(self, networks: Networks, pixels: Pixels, threads: int) -> None:
        self._networks, self._pixels, self._threads = networks, pixels, min(threads, MAX_THREADS)

    def read(self) -> list[Line]:
        height, width = self._pixels.shape[:2]
        whole = np.array([[0, 0], [width, height]])
        scale = max(math.sqrt(FIRST_LOOK_PIXELS / (width * height)), MIN_SHORT_SIDE / min(width, height))
        scale = min(scale, MAX_ENLARGEMENT)
        if not (quads := self._find(whole, scale, 0)):
            return []
        angle = self._upright_angle(quads)
        line_height = median(min(sides(quad)) for quad in quads)
        is_small = line_height * scale < MIN_LINE_PIXELS and scale < MAX_ENLARGEMENT
        if is_small or abs(angle) > MAX_SKEW:
            corners, margin = np.concatenate(quads), 4 * line_height
            area = np.clip([corners.min(axis=0) - margin, corners.max(axis=0) + margin], *whole).astype(int)
            scale = min(max(scale, GOOD_LINE_PIXELS / line_height), MAX_ENLARGEMENT)
            quads = self._find(area, scale, angle if abs(angle) > MAX_SKEW else 0)
        return self._read_all([_facing(quad, angle) for quad in quads])

    def _find(self, area: Quad, scale: float, angle: float) -> list[Quad]:
        """Find the lines between the two corners of `area`, in a copy that is scaled and turned upright."""
        (left, top), (right, bottom) = area
        size = area[1] - area[0]
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[cos, sin], [-sin, cos]])
        scale = min(scale, math.sqrt(MAX_LOOK_PIXELS / np.prod(abs(turn) @ size)))
        small = np.maximum(1, np.round(size * scale)).astype(int)
        copy, shift = resized(self._pixels[top:bottom, left:right], *small.tolist()), np.zeros(2)
        if angle:
            turned = np.ceil(abs(turn) @ small).astype(int)
            shift = (turned - turn @ small) / 2
            paper = cv2.mean(copy)
            copy = cv2.warpAffine(copy, np.column_stack([turn, shift]), turned.tolist(), borderValue=paper)
        quads = self._networks.find_lines(copy, self._threads)
        return [(quad - shift) @ turn * size / small + area[0] for quad in quads]

    def _upright_angle(self, quads: list[Quad]) -> float:
        # The long sides give the direction but for a half turn. Squaring makes opposite directions the same.
        votes = [complex(*(quad[1] - quad[0])) ** 2 + complex(*(quad[3] - quad[0])) ** 2 for quad in quads]
        angle = cmath.phase(sum(vote / math.sqrt(abs(vote) or 1) for vote in votes)) / 2
        # The recogniser makes out short words even when they are upside down, but not a dozen characters.
        samples = sorted(quads, key=lambda quad: abs(max(sides(quad)) / min(sides(quad)) - 8))[:SAMPLE_LINES]
        ahead = self._read_all([_facing(quad, angle) for quad in samples])
        if abs(angle) < MAX_SKEW and median(line.score for line in ahead) > SURE_SCORE:
            return angle
        behind = self._read_all([_facing(quad, angle + math.pi) for quad in samples])
        is_behind = sum(line.weight for line in behind) > sum(line.weight for line in ahead)
        return angle + math.pi if is_behind else angle

    def _read_all(self, quads: list[Quad]) -> list[Line]:
        return list(map_in_threads(self._read, quads, self._threads))

    def _read(self, quad: Quad) -> Line:
        length, height = sides(quad)
        turns = (0, 1, 3) if height > 2 * length else (0,)  # A tall line may be written up or down the page.
        turned = [np.roll(quad, turn, axis=0) for turn in turns]
        lines = [Line(corners, self._networks.read_line(self._pixels, corners)) for corners in turned]
        return max(lines, key=lambda line: line.weight if len(line.characters) > 1 or line is lines[0] else 0)


def _facing(quad: Quad, angle: float) -> Quad:
    """Start at the corner from which the first side runs most nearly at `angle`."""
    own = cmath.phase(complex(*(quad[1] - quad[0])))
    return np.roll(quad, -round((angle - own) / (math.pi / 2)), axis=0)
