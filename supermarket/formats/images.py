"""The one image reader, so that pixels and labels agree everywhere."""

import base64
import io
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image

from supermarket.errors import UserError
from supermarket.formats.limits import LABELME_FILE_MB, MOST_PIXELS
from supermarket.formats.orientation import ImageHeader
from supermarket.formats.paths import walk
from supermarket.formats.text_files import read_json

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
_REDUCED_DECODE = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
_JPEG_START = b"\xff\xd8"
_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")

# Pillow's own limit is below a phone's largest photos. `open_image` holds ours.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
warnings.filterwarnings("ignore", rf".*exceeds limit of {MOST_PIXELS} pixels", Image.DecompressionBombWarning)


class UnreadableImageError(UserError):
    def __init__(self, path: Path, cause: str | None = None) -> None:
        super().__init__(f"Cannot read {path}: {cause or 'it is truncated, damaged or not an image'}.")


def open_encoded(path: Path, buffering: int = -1) -> BinaryIO:
    """An image's file or, for a labelme file, the image that it embeds."""
    try:
        if path.name.lower().endswith(".json"):
            return io.BytesIO(base64.b64decode(read_json(path, LABELME_FILE_MB)["imageData"]))
        return open(path, "rb", buffering)
    except OSError as error:
        raise UnreadableImageError(path, error.strerror) from error
    except (UserError, LookupError, TypeError, ValueError) as error:
        raise UnreadableImageError(path) from error


def open_image(file: BinaryIO, path: Path) -> Image.Image:
    """Read the header alone, and refuse what is too large to decode."""
    too_large = f"it has more than the limit of {MOST_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(file)
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(path, too_large) from error
    except (OSError, ValueError) as error:
        raise UnreadableImageError(path) from error
    if image.width * image.height > MOST_PIXELS:
        raise UnreadableImageError(path, too_large)
    return image


def _header_of(image: Image.Image) -> ImageHeader:
    # Both libraries always turn a TIFF upright by themselves.
    if image.format == "TIFF" or "exif" not in image.info:
        return ImageHeader(image.size)
    try:
        return ImageHeader.of(image.size, image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):  # Damaged EXIF, which viewers pass over too.
        return ImageHeader(image.size)


def read_header(path: Path) -> ImageHeader:
    with open_encoded(path) as file:
        return _header_of(open_image(file, path))


def read_image(path: Path, shrink_up_to: float = 1) -> np.ndarray:
    """The upright BGR pixels of a file. With ``shrink_up_to`` of 2 or more, a JPEG is decoded smaller and sooner."""
    with open_encoded(path) as file:
        header = _header_of(open_image(file, path))
        file.seek(0)
        encoded = file.read()
    is_jpeg = encoded.startswith(_JPEG_START)
    factor = max(factor for factor in _REDUCED_DECODE if factor == 1 or (is_jpeg and factor <= shrink_up_to))
    try:
        # Unlike imread, imdecode refuses a truncated JPEG instead of filling it with grey.
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), _REDUCED_DECODE[factor] | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error as error:
        raise UnreadableImageError(path) from error
    if image is None:
        raise UnreadableImageError(path)
    # Turned by the header that labels are turned by: OpenCV's own reading of EXIF can differ from it.
    return header.pixels_upright(image)


def check_whole(path: Path) -> None:
    """Raise if the image is truncated. One that ends with its format's end marker need not be decoded for that."""
    with open_encoded(path, buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        if not file.read(8).endswith(_ENDINGS):
            read_image(path, shrink_up_to=8)


def write_image(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def is_image_name(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(IMAGE_SUFFIXES)


def images_under(folder: Path) -> Iterator[Path]:
    return (parent / name for parent, names in walk(folder) for name in names if is_image_name(name))
