"""Undo the skew, perspective and curl of a photographed page, so that the words of a row get the same height.

The two ends of a line of text are level on the paper. This fits a smooth surface that makes them level again.
"""

import cmath
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Points = NDArray[Any]  # [points, 2], as x and y.

# Lengths are in line heights.
BEND_LENGTH = 6  # The slope of the rows may change over this distance down the page.
MAX_BENDS = 20
MIN_LENGTH = 1.8  # The box of a shorter line says little about its slope.
END_ERROR = 0.12  # How far the end of a detected line is usually off.
TILT, BEND = 0.05, 0.015  # The slopes to expect across the whole page, and at one place on it.
SLOPE_GAINS = (1, 1.4, 1.8)  # The detector's boxes slope less than the text does, so steeper fits are tried too.
NEIGHBOUR_OFFSETS = (0.3, 0.4, 0.5)  # In each round, neighbours that are this nearly level are taken to be one row.


class Straightening:
    def __init__(self, quads: Sequence[NDArray[Any]]) -> None:
        """Each of `quads` has the corners of one line, clockwise from the top left of its text."""
        corners = np.array(quads, float)
        starts, ends = (corners[:, 0] + corners[:, 3]) / 2, (corners[:, 1] + corners[:, 2]) / 2
        heights = np.hypot(*(corners[:, 3] - corners[:, 0]).T)
        along = (ends - starts) @ [1, 1j]
        self._turn = cmath.exp(-1j * cmath.phase((along * abs(along)).sum()))
        self._unit = float(np.median(heights))
        starts, ends, heights = self._turned(starts), self._turned(ends), heights / self._unit
        low, high = np.minimum(starts, ends).min(axis=0), np.maximum(starts, ends).max(axis=0)
        self._centre, self._reach = (low + high) / 2, np.maximum((high - low) / 2, 1)
        self._bend_length = max(BEND_LENGTH, (high[1] - low[1]) / MAX_BENDS)
        self._bends = np.arange(low[1], high[1] + self._bend_length, self._bend_length)

        is_long = abs(along) / self._unit > MIN_LENGTH * heights
        by_slopes = self._fit(starts[is_long], ends[is_long])
        middles, fits = (starts + ends) / 2, []
        for gain in SLOPE_GAINS:
            self._amounts = gain * by_slopes
            for offset in NEIGHBOUR_OFFSETS:
                left, right = self._neighbours(starts, ends, offset * heights)
                lefts, rights = np.vstack([starts[is_long], middles[left]]), np.vstack([ends[is_long], middles[right]])
                self._amounts = self._fit(lefts, rights)
            pairs = len(set(self._neighbours(starts, ends, NEIGHBOUR_OFFSETS[0] * heights)[1]))
            fits.append((pairs, self._amounts))
        # If the amounts were matched with the row above their labels, the first and the last would have no partner.
        self._amounts = max(fits, key=lambda fit: fit[0])[1]

    def __call__(self, points: Points) -> Points:
        """Return where these pixels lie on the straightened page."""
        turned = self._turned(points)
        return np.column_stack([turned[:, 0] * self._unit, self._level(turned) * self._unit])

    def _turned(self, points: Points) -> Points:
        turned = (points[:, 0] + 1j * points[:, 1]) * self._turn / self._unit
        return np.column_stack([turned.real, turned.imag])

    def _shapes(self, points: Points) -> NDArray[Any]:
        """Return [points, shapes]: how far each of the ways in which a page can bend would move each point."""
        across, down = ((points - self._centre) / self._reach).T[..., None]
        nearness = np.exp(-(((points[:, 1:] - self._bends) / self._bend_length) ** 2))
        slopes = np.hstack([TILT * np.ones_like(down), TILT * down, BEND * nearness])
        curls = [across, across**2 / 2, np.sin(np.pi * across) / 2 / np.pi, np.cos(np.pi * across) / 2 / np.pi]
        return np.asarray(np.hstack([slopes * curl for curl in curls]) * self._reach[0])

    def _level(self, points: Points) -> NDArray[Any]:
        return np.asarray(points[:, 1] - (self._shapes(points) * self._amounts).sum(axis=1))

    def _fit(self, starts: Points, ends: Points) -> NDArray[Any]:
        """Return the least amount of each shape that makes each start level with its end. Outliers count for less."""
        moves, drops = (self._shapes(ends) - self._shapes(starts)) / END_ERROR, (ends - starts)[:, 1] / END_ERROR
        weights = np.ones(len(drops))
        for _ in range(4):
            products = np.einsum("p,pi,pj->ij", weights, moves, moves) + np.eye(moves.shape[1])
            amounts = np.linalg.solve(products, np.einsum("p,pi->i", weights * drops, moves))
            weights = 1 / (1 + ((moves * amounts).sum(axis=1) - drops) ** 2 / 4)
        return amounts

    def _neighbours(self, starts: Points, ends: Points, offsets: NDArray[Any]) -> tuple[list[int], list[int]]:
        """Pair each line with the next one to its right that is nearly level with it."""
        levels = self._level((starts + ends) / 2)
        lefts, rights = [], []
        for index, level in enumerate(levels):
            gaps = starts[:, 0] - ends[index, 0]
            is_beside = (gaps > -0.5) & (abs(levels - level) < np.minimum(offsets, offsets[index]))
            if is_beside.any():
                lefts.append(index)
                rights.append(int(np.where(is_beside, gaps, np.inf).argmin()))
        return lefts, rights
