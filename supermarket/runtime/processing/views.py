"""The passes that a photo takes through a network: whole or in tiles, at several scales, plain and mirrored."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.processing.letterbox import Letterbox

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
    columns, rows = (
        1 + math.ceil((side - window) / (window * (1 - TILE_OVERLAP)))
        for side, window in zip(size_wh, (width, height), strict=True)
    )
    if columns * rows > MAX_TILES:
        raise UserError(
            f"Tiles of {tile} px cut a {size_wh[0]}x{size_wh[1]} photo into {columns * rows}, and the limit is "
            f"{MAX_TILES}. Choose a larger --tile."
        )
    lefts = np.linspace(0, size_wh[0] - width, columns).round().astype(int).tolist()
    tops = np.linspace(0, size_wh[1] - height, rows).round().astype(int).tolist()
    return [(left, top, left + width, top + height) for top, left in product(tops, lefts)]


@dataclass(frozen=True)
class Tiling:
    """The ways to cut a photo of ``size_wh`` for a network that sees at most ``input_wh`` at once.

    A window has the input's shape, and a ``tile`` is its longer side in the photo's pixels.
    """

    size_wh: tuple[int, int]
    input_wh: tuple[int, int]

    @property
    def is_panorama(self) -> bool:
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
        return [side * max(self.input_wh) / room for side, room in zip(self.size_wh, self.input_wh, strict=True)]

    def zoom(self, tile: int) -> float:
        """The network's pixels for each of the photo's."""
        return max(self.input_wh) / tile

    def windows(self, tile: int) -> list[Window]:
        width, height = (math.ceil(tile * room / max(self.input_wh)) for room in self.input_wh)
        return tiles_of(self.size_wh, (width, height))


def scaled_window(window: Window, from_wh: tuple[int, int], to_wh: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns of a window, in a copy of the photo at another size."""
    x0, y0, x1, y1 = (round(edge * to_wh[at % 2] / from_wh[at % 2]) for at, edge in enumerate(window))
    return slice(y0, max(y1, y0 + 1)), slice(x0, max(x1, x0 + 1))


@dataclass(frozen=True)
class View:
    """A ``window`` of a photo, in the upright original's pixels, as one input of the network."""

    window: Window
    letterbox: Letterbox
    mirrored: bool = False

    def pixels(self, image: np.ndarray) -> np.ndarray:
        x0, y0, x1, y1 = self.window
        pixels = self.letterbox.apply(image[y0:y1, x0:x1])
        return cv2.flip(pixels, 1) if self.mirrored else pixels
