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


class ImageHeader(NamedTuple):
    stored_wh: tuple[int, int]
    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def of(cls, stored_wh: tuple[int, int], orientation: int) -> "ImageHeader":
        return cls(stored_wh, *_TO_UPRIGHT.get(orientation, ()))

    @property
    def upright_wh(self) -> tuple[int, int]:
        return self.stored_wh[::-1] if self.swap else self.stored_wh

    def points_upright(self, stored_xy: np.ndarray) -> np.ndarray:
        points = stored_xy[:, ::-1] if self.swap else stored_xy
        return np.where((self.mirror_x, self.mirror_y), self.upright_wh - points, points)

    def pixels_upright(self, stored: np.ndarray) -> np.ndarray:
        pixels = cv2.transpose(stored) if self.swap else stored
        if self.mirror_x or self.mirror_y:
            return cv2.flip(pixels, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return pixels
