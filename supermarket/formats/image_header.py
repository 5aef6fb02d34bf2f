"""An image's size and EXIF orientation, without decoding it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from supermarket.formats.images import UnreadableImageError

# EXIF orientation -> the steps from stored to upright pixels: (swap x and y, then mirror x, then mirror y).
_TO_UPRIGHT = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class ImageHeader:
    stored_wh: tuple[int, int]
    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @property
    def upright_wh(self) -> tuple[int, int]:
        return self.stored_wh[::-1] if self.swap else self.stored_wh

    def boxes_upright(self, stored_xyxy: np.ndarray) -> np.ndarray:
        """Turn boxes that were drawn on the stored pixels along with the image."""
        boxes = stored_xyxy[:, [1, 0, 3, 2]] if self.swap else stored_xyxy.copy()
        width, height = self.upright_wh
        if self.mirror_x:
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        if self.mirror_y:
            boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
        return boxes


def read_header(path: Path) -> ImageHeader:
    try:
        with Image.open(path) as image:
            if image.format == "TIFF":  # Pillow already reports its upright size.
                return ImageHeader(image.size)
            # The base method reads the header alone; PNG's own decodes the whole file.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            return ImageHeader(image.size, *_TO_UPRIGHT.get(orientation, ()))
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(path, "it has too many pixels") from error
    except OSError as error:
        raise (UnreadableImageError(path, error.strerror) if error.strerror else UnreadableImageError(path)) from error
