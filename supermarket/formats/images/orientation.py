"""From an image's stored pixels to its upright ones, by its EXIF orientation."""

from typing import NamedTuple

import cv2
import numpy as np

# EXIF orientation -> (swap x and y, then mirror x, then mirror y).
_TO_UPRIGHT = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
# The codes of `cv2.flip`.
_FLIP_X = 1
_FLIP_Y = 0
_FLIP_BOTH = -1


class ImageHeader(NamedTuple):
    """An image's stored width and height in pixels, and the steps that turn it upright.

    First x and y are swapped, then x is mirrored, and then y, each if its field says so.
    """

    stored_wh: tuple[int, int]
    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def of(cls, stored_wh: tuple[int, int], orientation: int) -> "ImageHeader":
        """The header of an image with this EXIF ``orientation``, from 1 to 8. Any other value counts as upright."""
        return cls(stored_wh, *_TO_UPRIGHT.get(orientation, ()))

    @property
    def upright_wh(self) -> tuple[int, int]:
        """The width and height in pixels as a viewer shows the image."""
        return self.stored_wh[::-1] if self.swap else self.stored_wh

    def points_upright(self, stored_xy: np.ndarray) -> np.ndarray:
        """``(n, 2)`` points ``x, y`` in the stored pixels, moved to their places in the upright image."""
        points = stored_xy[:, ::-1] if self.swap else stored_xy
        return np.where((self.mirror_x, self.mirror_y), self.upright_wh - points, points)

    def pixels_upright(self, stored: np.ndarray) -> np.ndarray:
        """The stored ``(height, width)`` or ``(height, width, channels)`` pixels, turned upright."""
        pixels = cv2.transpose(stored) if self.swap else stored
        if self.mirror_x and self.mirror_y:
            return cv2.flip(pixels, _FLIP_BOTH)
        if self.mirror_x:
            return cv2.flip(pixels, _FLIP_X)
        if self.mirror_y:
            return cv2.flip(pixels, _FLIP_Y)
        return pixels
