"""The passes that a photo takes through a network: whole or in tiles, at several scales, plain and mirrored."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.processing.letterbox import Letterbox

# x0, y0, x1, y1 in a photo's pixels.
Window = tuple[int, int, int, int]
TILE_OVERLAP = 0.25
MAX_TILES = 2000
# Phones take photos of up to 21:9.
MAX_ORDINARY_ASPECT = 2.4
# Tiles that enlarge a photo by less than this are not worth their passes.
_MIN_ENLARGEMENT = 1.3
# Before their overlap. It keeps automatic tiles below ``MAX_TILES``.
_MAX_AUTOMATIC_TILES = 400


def tiles_of(size_wh: tuple[int, int], tile: int | tuple[int, int]) -> list[Window]:
    """``x0, y0, x1, y1`` of equal windows that cover a photo evenly and overlap by at least ``TILE_OVERLAP``.

    ``tile`` is a square's side, or a width and a height.
    """
    width, height = np.minimum(size_wh, tile).tolist()
    columns = _windows_along(size_wh[0], width)
    rows = _windows_along(size_wh[1], height)
    if columns * rows > MAX_TILES:
        raise UserError(
            f"Tiles of {tile} px cut a {size_wh[0]}x{size_wh[1]} photo into {columns * rows}, and the limit is "
            f"{MAX_TILES}. Choose a larger --tile."
        )
    lefts = np.linspace(0, size_wh[0] - width, columns).round().astype(int).tolist()
    tops = np.linspace(0, size_wh[1] - height, rows).round().astype(int).tolist()
    return [(left, top, left + width, top + height) for top, left in product(tops, lefts)]


def _windows_along(side: int, window: int) -> int:
    max_step = window * (1 - TILE_OVERLAP)
    return 1 + math.ceil((side - window) / max_step)


@dataclass(frozen=True)
class Tiling:
    """The ways to cut a photo of ``size_wh`` for a network that sees at most ``input_wh`` at once.

    A window has the input's shape, and a ``tile`` is its longer side in the photo's pixels.
    """

    size_wh: tuple[int, int]
    input_wh: tuple[int, int]

    @property
    def is_panorama(self) -> bool:
        """Whether the photo is longer, either way, than any that a phone takes in one shot."""
        return max(self.size_wh) > MAX_ORDINARY_ASPECT * min(self.size_wh)

    @property
    def whole(self) -> int:
        """The tile that holds the whole photo."""
        return math.ceil(max(self._tiles_of_the_sides))

    @property
    def spanning(self) -> int:
        """The tile that just spans the photo, so that its windows lie in one line."""
        return math.ceil(min(self._tiles_of_the_sides))

    @property
    def smallest(self) -> int:
        """The smallest tile that enlarges no pixels and makes no more windows than the limit."""
        by_area = math.sqrt(math.prod(self._tiles_of_the_sides) / _MAX_AUTOMATIC_TILES)
        return math.ceil(max(*self.input_wh, by_area, self.whole / _MAX_AUTOMATIC_TILES))

    @property
    def has_more_to_show(self) -> bool:
        """Whether the photo has so many more pixels than the input that tiles could show more."""
        return self.whole >= _MIN_ENLARGEMENT * self.smallest

    @property
    def _tiles_of_the_sides(self) -> list[float]:
        """The tile whose window is as wide as the photo, and the one whose window is as high."""
        return [side * max(self.input_wh) / room for side, room in zip(self.size_wh, self.input_wh, strict=True)]

    def zoom(self, tile: int) -> float:
        """How many of the network's pixels stand for one of the photo's, in a window of this ``tile``."""
        return max(self.input_wh) / tile

    def windows(self, tile: int) -> list[Window]:
        """The overlapping windows of this ``tile`` that cover the photo, row by row."""
        width, height = (math.ceil(tile * room / max(self.input_wh)) for room in self.input_wh)
        return tiles_of(self.size_wh, (width, height))


def scaled_window(window: Window, from_wh: tuple[int, int], to_wh: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns that a window of a photo of ``from_wh`` covers in a copy of ``to_wh``; at least one each."""
    x0, x1 = (round(x * to_wh[0] / from_wh[0]) for x in (window[0], window[2]))
    y0, y1 = (round(y * to_wh[1] / from_wh[1]) for y in (window[1], window[3]))
    return slice(y0, max(y1, y0 + 1)), slice(x0, max(x1, x0 + 1))


@dataclass(frozen=True)
class View:
    """A ``window`` of a photo, in the upright original's pixels, as one input of the network."""

    window: Window
    letterbox: Letterbox
    mirrored: bool = False

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """This view's BGR input for the network, cut from the whole BGR photo."""
        x0, y0, x1, y1 = self.window
        pixels = self.letterbox.apply(image[y0:y1, x0:x1])
        return cv2.flip(pixels, 1) if self.mirrored else pixels
