"""Opening any photo with Pillow, whose settings belong to the host program.

Pillow refuses a phone's largest photos, and has no limit but one for the whole process. That is raised only for a
photo that it would refuse, and only while Pillow looks at it. HEIC is opened without registering a plugin.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from PIL import Image

from supermarket.formats.limits import MAX_PIXELS

# Pillow's AVIF decoder takes half of the limit.
_PILLOW_LIMIT = 2 * MAX_PIXELS
_CHECKED_AGAIN_WHEN_DECODED = ("AVIF", "TIFF")
_SIGNATURE_BYTES = 12
_LOCK = threading.RLock()


def open_with_pillow(file: BinaryIO) -> Image.Image:
    """The image in a file, with only its header read. The caller must check its size against ``MAX_PIXELS``."""
    file.seek(0)
    signature = file.read(_SIGNATURE_BYTES)
    if signature[4:8] == b"ftyp":
        import pi_heif  # Slow to import.

        if pi_heif.get_file_mimetype(signature).startswith("image/hei"):
            file.seek(0)
            with suppress(SyntaxError):  # An AVIF may start in the same way.
                return pi_heif.HeifImageFile(file)
    try:
        return Image.open(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        with _limit_raised():
            return Image.open(file)


def load_pixels(image: Image.Image) -> None:
    """Decode an image from ``open_with_pillow``, whatever Pillow's limit."""
    if image.format in _CHECKED_AGAIN_WHEN_DECODED:
        with _LOCK:
            limit = Image.MAX_IMAGE_PIXELS
            if limit is not None and image.width * image.height > limit // 2:
                with _limit_raised():
                    image.load()
    image.load()


def raise_pillow_limit() -> None:
    """Let Pillow take every photo within ``MAX_PIXELS`` from now on, without a warning. It is for the command line."""
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, _PILLOW_LIMIT)


@contextmanager
def _limit_raised() -> Iterator[None]:
    with _LOCK:
        before = Image.MAX_IMAGE_PIXELS
        raise_pillow_limit()
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before
