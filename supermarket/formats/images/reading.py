"""The one image reader, so that pixels and labels agree everywhere."""

import base64
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image

from supermarket.errors import UserError
from supermarket.formats.images.damage import check_coded_pixels
from supermarket.formats.images.jpeg import JPEG_START, SHRINK_FACTORS, decode_jpeg, looks_complete
from supermarket.formats.images.orientation import ImageHeader
from supermarket.formats.images.pillow_files import load_pixels, open_with_pillow
from supermarket.formats.limits import LABELME_FILE_MB, MAX_PIXELS
from supermarket.formats.paths import walk
from supermarket.formats.readers.common.text_files import read_json

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp",
    ".heic", ".heif", ".hif", ".avif",
)  # fmt: skip
# OpenCV has no decoder of the first, and not in every build one of the second.
_DECODED_BY_PILLOW = ("HEIF", "AVIF")
_DECODING_ERRORS = (cv2.error, EOFError, IndexError, OSError, RuntimeError, SyntaxError, ValueError)
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableImageError(UserError):
    """A photo or video that cannot be read. The message names its ``path`` and the ``cause``."""

    def __init__(self, path: Path | str, cause: str | None = None) -> None:
        super().__init__(f"Cannot read {path}: {cause or 'it is truncated, damaged or not an image'}.")


def open_encoded(path: str | Path, buffering: int = -1) -> BinaryIO:
    """An image's file, open for reading, or for a labelme file the image that it embeds."""
    try:
        if str(path).lower().endswith(".json"):
            document = read_json(Path(path), LABELME_FILE_MB)
            return io.BytesIO(base64.b64decode(document["imageData"]))
        return open(path, "rb", buffering)
    except OSError as error:
        raise UnreadableImageError(path, error.strerror) from error
    except (UserError, LookupError, TypeError, ValueError) as error:
        raise UnreadableImageError(path) from error


def open_image(file: BinaryIO, path: Path | str) -> Image.Image:
    """The image in ``file`` with only its header read. One that is too large to decode is refused.

    Raises ``UnreadableImageError``, which names ``path``.
    """
    try:
        image = open_with_pillow(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImageError(path, _TOO_LARGE) from error
    except _DECODING_ERRORS as error:
        raise UnreadableImageError(path) from error
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(path, _TOO_LARGE)
    return image


def _header_of(image: Image.Image) -> ImageHeader:
    # Both libraries always turn a TIFF upright by themselves. pi-heif does so for HEIC, and resets its EXIF.
    if image.format == "TIFF" or "exif" not in image.info:
        return ImageHeader(image.size)
    try:
        return ImageHeader.of(image.size, image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):  # Damaged EXIF, which viewers pass over too.
        return ImageHeader(image.size)


def read_header(path: str | Path) -> ImageHeader:
    """A photo's size and EXIF rotation, read without decoding its pixels. Raises ``UnreadableImageError``."""
    with open_encoded(path) as file:
        return _header_of(open_image(file, path))


def read_image(path: str | Path, shrink_up_to: float = 1) -> np.ndarray:
    """A photo as upright ``(height, width, 3)`` uint8 BGR pixels, on white where it is transparent.

    With ``shrink_up_to`` of 2 or more, a JPEG is decoded sooner, and smaller by a factor of at most that. Raises
    ``UnreadableImageError`` if the file is missing, damaged or too large.
    """
    with open_encoded(path) as file:
        return _upright_pixels(file, path, shrink_up_to)


def decode_image(encoded: bytes, name: str) -> np.ndarray:
    """The pixels that ``read_image`` gives for a file with these bytes. ``name`` stands for it in an error."""
    return _upright_pixels(io.BytesIO(encoded), name)


def from_pillow(image: Image.Image) -> np.ndarray:
    """A Pillow image of any mode as upright (height, width, 3) uint8 BGR pixels, on white where it is transparent.

    The image is left as it is. Raises ``UnreadableImageError`` if it is too large, or its file is cut or closed.
    """
    name = getattr(image, "filename", "") or "the Pillow image"
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(name, _TOO_LARGE)
    if image.width == 0 or image.height == 0:
        raise UnreadableImageError(name, "it has no pixels")
    header = _header_of(image)
    try:
        load_pixels(image)
    except (*_DECODING_ERRORS, AssertionError, AttributeError) as error:  # Pillow has no one error for a closed file.
        raise UnreadableImageError(name, "its file is truncated, damaged or already closed") from error
    return header.pixels_upright(_pillow_to_bgr(image))


def _upright_pixels(file: BinaryIO, name: Path | str, shrink_up_to: float = 1) -> np.ndarray:
    with _loaded(file, name) as (image, encoded):
        header = _header_of(image)
        if encoded.startswith(JPEG_START):
            factor = max((factor for factor in SHRINK_FACTORS if factor <= shrink_up_to), default=1)
            pixels = decode_jpeg(encoded, image.size, factor)
        else:
            check_coded_pixels(image, encoded)
            pixels = _decoded(image, encoded)
    # Turned by the header that labels are turned by: OpenCV's own reading of EXIF can differ from it.
    return header.pixels_upright(pixels)


def check_whole(path: str | Path) -> None:
    """Raise ``UnreadableImageError`` if the image is truncated or damaged, decoding as little as its format allows."""
    with open_encoded(path) as file, _loaded(file, path) as (image, encoded):
        if image.format == "PNG":  # Its checksums tell, with no decoding.
            check_coded_pixels(image, encoded)
        elif encoded.startswith(JPEG_START):
            decode_jpeg(encoded, image.size, max(SHRINK_FACTORS))
        else:
            read_image(path)


def check_not_cut_or_zeroed(path: Path) -> None:
    """Raise ``UnreadableImageError`` if the image is truncated or has a zeroed stretch.

    It is many times as fast as ``check_whole``, since a JPEG with its end marker and no run of zeros is not decoded.
    One that lacks a stretch in its middle passes, and is found when it is read.
    """
    with open_encoded(path, buffering=0) as file:
        encoded = file.read()
    if not looks_complete(encoded):
        check_whole(path)


@contextmanager
def _loaded(file: BinaryIO, name: Path | str) -> Iterator[tuple[Image.Image, bytes]]:
    """An image that is not yet decoded, and its bytes. Whatever fails in decoding it names the file."""
    image = open_image(file, name)
    try:
        file.seek(0)
        yield image, file.read()
    except _DECODING_ERRORS as error:
        raise UnreadableImageError(name) from error


def _decoded(image: Image.Image, encoded: bytes) -> np.ndarray:
    if image.has_transparency_data or image.format in _DECODED_BY_PILLOW:
        load_pixels(image)
        return _pillow_to_bgr(image)
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return pixels


def _pillow_to_bgr(image: Image.Image) -> np.ndarray:
    """The stored BGR pixels as a viewer shows them. What lies under a cut-out's erased parts must not come back."""
    if image.mode.startswith("I"):
        return cv2.cvtColor(_grey_in_8_bits(image), cv2.COLOR_GRAY2BGR)
    if image.mode == "La":  # Pillow converts this mode to no other.
        image = image.convert("LA")
    if image.has_transparency_data:
        cut_out = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(cut_out, mask=cut_out)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)


def _grey_in_8_bits(image: Image.Image) -> np.ndarray:
    """The (height, width) uint8 values of an image of integers. Pillow would clip 16 bits, not scale them."""
    values = np.asarray(image)
    # Mode "I" does not say how many of its 32 bits are used.
    has_16_bits = image.mode != "I" or values.max() > 255
    grey = values >> 8 if has_16_bits else values
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return grey.clip(0, 255).astype(np.uint8)


def encode_image(image: np.ndarray, suffix: str, jpeg_quality: int | None = None) -> bytes:
    """The bytes of a file, of the format that ``suffix`` (such as ".png") names, with these uint8 BGR or grey pixels.

    ``jpeg_quality`` is from 0 to 100, and 95 unless it is given.
    """
    settings = [] if jpeg_quality is None else [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality]
    is_encoded, encoded = cv2.imencode(suffix, image, settings)
    if not is_encoded:
        raise UserError(f"A picture of {image.shape[1]}x{image.shape[0]} pixels cannot be saved as {suffix}.")
    return encoded.tobytes()


def write_image(path: str | Path, image: np.ndarray) -> None:
    """Write uint8 BGR or grey pixels in the format of the path's suffix, making its folder if needed."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(image, path.suffix))


def is_image_name(name: str) -> bool:
    """Whether a file of this name is taken for a photo: it has a photo's suffix and is not hidden."""
    return not name.startswith(".") and name.lower().endswith(IMAGE_SUFFIXES)


def images_under(folder: str | Path) -> Iterator[Path]:
    """The photos in a folder and in all folders below it."""
    for parent, names in walk(Path(folder)):
        yield from (parent / name for name in names if is_image_name(name))
