"""Find and read the lines of a picture, whichever way it is turned and however small its text is."""

import cmath
import math
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from ..background import map_in_threads
from .ocr_networks import Character, Networks, Pixels, Quad, resized, sides

# Lines are found in a small copy of the picture, and then read from the picture itself.
FIRST_LOOK_PIXELS = 800_000
MIN_SHORT_SIDE = 400  # A long receipt keeps this width.
MAX_LOOK_PIXELS = 6_000_000
MAX_ENLARGEMENT = 2
MIN_LINE_PIXELS = 15  # If the usual line is lower than this in the copy, the text gets a closer look.
GOOD_LINE_PIXELS = 22
CLOSER = 2.2  # If most of what was found cannot be read, the copy is made this many times as wide.
MAX_SKEW = math.radians(10)  # Text that is turned further gets a second look, upright.
SAMPLE_LINES = 5
SURE_SCORE = 0.97
MAX_THREADS = 8


class Line(NamedTuple):
    quad: Quad
    characters: list[Character]

    @property
    def text(self) -> str:
        return "".join(character.text for character in self.characters)

    @property
    def score(self) -> float:
        return sum(character.score for character in self.characters) / max(1, len(self.characters))

    @property
    def area(self) -> float:
        return math.prod(sides(self.quad))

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
        scale = max(math.sqrt(FIRST_LOOK_PIXELS / (width * height)), MIN_SHORT_SIDE / min(width, height))
        lines = self._read_at(min(scale, MAX_ENLARGEMENT))
        sure = sum(line.area for line in lines if line.score > 0.8 and len(line.characters) > 1)
        if scale < 1 and sure <= sum(line.area for line in lines) / 2:  # Tiny lines are missed, or found as one block.
            return max(lines, self._read_at(scale * CLOSER), key=_weight)
        return lines

    def _read_at(self, scale: float) -> list[Line]:
        whole = np.array([[0, 0], self._pixels.shape[1::-1]])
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
        return angle + math.pi if _weight(behind) > _weight(ahead) else angle

    def _read_all(self, quads: list[Quad]) -> list[Line]:
        return [line for lines in map_in_threads(self._read_any, quads, self._threads) for line in lines]

    def _read_any(self, quad: Quad) -> list[Line]:
        """A tall box holds one character, a note up or down the page, or a column of single digits."""
        upright, (length, height) = self._read(quad), sides(quad)
        if height < 2 * length:
            return [upright]
        turned = max((self._read(np.roll(quad, turn, axis=0)) for turn in (1, 3)), key=lambda line: line.weight)
        if len(turned.characters) < 2 or turned.weight <= upright.weight:
            return [upright]
        if all(character.text.isdigit() for character in turned.characters):
            edges = np.linspace(quad[[0, 1]], quad[[3, 2]], len(turned.characters) + 1)
            digits = [self._read(np.vstack([top, bottom[::-1]])) for top, bottom in pairwise(edges)]
            if _weight(digits) > 0.6 * len(digits) and "".join(line.text for line in digits).isdigit():
                return digits
        return [turned]

    def _read(self, quad: Quad) -> Line:
        return Line(quad, self._networks.read_line(self._pixels, quad))


def _weight(lines: list[Line]) -> float:
    return sum(line.weight for line in lines)


def _facing(quad: Quad, angle: float) -> Quad:
    """Start at the corner from which the first side runs most nearly at `angle`."""
    own = cmath.phase(complex(*(quad[1] - quad[0])))
    return np.roll(quad, -round((angle - own) / (math.pi / 2)), axis=0)
