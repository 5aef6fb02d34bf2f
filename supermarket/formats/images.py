"""The one image reader, so that pixels and labels agree everywhere."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from supermarket.errors import UserError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"})
_REDUCED_DECODE = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


class UnreadableImageError(UserError):
    def __init__(self, path: Path, cause: str = "it is truncated, damaged or not an image") -> None:
        super().__init__(f"Cannot read {path}: {cause}.")


def read_image(path: Path, shrink_up_to: float = 1) -> np.ndarray:
    """The upright BGR pixels of a file. With ``shrink_up_to`` of 2 or more, a JPEG is decoded smaller and sooner."""
    try:
        encoded = np.fromfile(path, np.uint8)
    except OSError as error:
        raise UnreadableImageError(path, str(error.strerror)) from error
    is_jpeg = encoded[:2].tobytes() == b"\xff\xd8"
    factor = max(factor for factor in _REDUCED_DECODE if factor == 1 or (is_jpeg and factor <= shrink_up_to))
    try:
        # Unlike imread, imdecode refuses a truncated JPEG instead of filling it with grey.
        image = cv2.imdecode(encoded, _REDUCED_DECODE[factor])
    except cv2.error as error:
        raise UnreadableImageError(path) from error
    if image is None:
        raise UnreadableImageError(path)
    return image


def write_image(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def is_image_name(name: str) -> bool:
    return not name.startswith(".") and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def images_under(folder: Path) -> Iterator[Path]:
    """Images in a folder and below it, in a fixed order, passing over hidden files and folders."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(os.path.join(parent, name)) not in visited
        )
        yield from (Path(parent, name) for name in sorted(names) if is_image_name(name))
