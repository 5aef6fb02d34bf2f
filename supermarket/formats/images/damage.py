"""Finding the damage that a decoder would turn into wrong pixels without a word. JPEG has a module of its own.

A decoder notices a file that is cut or lacks a stretch, but takes zeros for pixels. In a BMP or an uncompressed TIFF
nothing tells them from black.
"""

import io
import struct
import zlib
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, PngImagePlugin, TiffImagePlugin

from supermarket.formats.images.jpeg import JPEG_START, ZEROED_STRETCH, decode_jpeg

_WEBP_FIRST_CHUNK = 12
_WEBP_CHUNK_HEADER = 8
# More than an encoder adds to flush its last bits.
_WEBP_TAIL_BYTES = 16


def check_coded_pixels(image: Image.Image, encoded: bytes) -> None:
    """Raise ``ValueError``, ``OSError`` or ``SyntaxError`` if the opened image with these bytes is damaged."""
    if image.format == "PNG":
        PngImagePlugin.PngImageFile(io.BytesIO(encoded)).verify()
    # Metadata and flat areas are zeros too, so each format needs a closer look.
    is_zeroed = _ZERO_CHECKS.get(image.format)
    if is_zeroed and ZEROED_STRETCH in encoded and is_zeroed(image, encoded):
        raise ValueError("a stretch of it is zeroed")


def _opencv_decodes(encoded: bytes) -> bool:
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED) is not None


def _webp_is_zeroed(image: Image.Image, encoded: bytes) -> bool:
    """Whether a WebP's pixels are partly zeroed. If so, its decoder ends too soon to miss the last coded bytes."""
    end = _WEBP_FIRST_CHUNK
    while end + _WEBP_CHUNK_HEADER <= len(encoded):
        name, size = struct.unpack_from("<4sI", encoded, end)
        start = end + _WEBP_CHUNK_HEADER
        end = start + size + size % 2  # Chunks are padded to an even size.
        if name in (b"VP8 ", b"VP8L") and ZEROED_STRETCH in encoded[start:end]:
            # Cut short, a sound file cannot be decoded.
            shorter = encoded[start : start + size - size % 2 - _WEBP_TAIL_BYTES]
            chunk = struct.pack("<4sI", name, len(shorter)) + shorter
            return _opencv_decodes(struct.pack("<4sI4s", b"RIFF", len(chunk) + 4, b"WEBP") + chunk)
    return False


def _heic_is_zeroed(image: Image.Image, encoded: bytes) -> bool:
    """Whether a HEIC's pixels are partly zeroed. HEVC's coding never gives three zeros in a row."""
    import av  # Slow to import.

    try:
        with av.open(io.BytesIO(encoded), "r") as container:
            return any(ZEROED_STRETCH in bytes(tile) for tile in container.demux(*container.streams.video))
    except av.FFmpegError:  # A layout that only libheif knows.
        return False


def _avif_is_zeroed(image: Image.Image, encoded: bytes) -> bool:
    """Whether an AVIF's pixels are partly zeroed. OpenCV's decoder checks how each tile ends; Pillow's does not."""
    return cv2.haveImageWriter(".avif") and not _opencv_decodes(encoded)


def _tiff_is_zeroed(image: Image.Image, encoded: bytes) -> bool:
    """Whether a compressed TIFF has a strip or tile that is partly zeroed."""
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    tags = image.tag_v2
    compression = image.info["compression"]
    starts = tags.get(TiffImagePlugin.STRIPOFFSETS) or tags.get(TiffImagePlugin.TILEOFFSETS, ())
    sizes = tags.get(TiffImagePlugin.STRIPBYTECOUNTS) or tags.get(TiffImagePlugin.TILEBYTECOUNTS, ())
    strips = (encoded[start : start + size] for start, size in zip(starts, sizes, strict=False))
    suspects = (strip for strip in strips if ZEROED_STRETCH in strip)
    if compression in ("tiff_lzw", "packbits"):  # These code a run of zeros in a few bytes.
        return any(suspects)
    try:
        for strip in suspects:
            if compression in ("tiff_adobe_deflate", "tiff_deflate"):
                zlib.decompress(strip)  # It ends with a checksum.
            elif compression == "jpeg":
                tables = tags.get(TiffImagePlugin.JPEGTABLES, b"")[:-2] or JPEG_START
                decode_jpeg(tables + strip[len(JPEG_START) :], stored_wh=(1, 1), factor=8)
    except zlib.error:
        return True
    return False


_ZERO_CHECKS: dict[str | None, Callable[[Image.Image, bytes], bool]] = {
    "WEBP": _webp_is_zeroed,
    "HEIF": _heic_is_zeroed,
    "AVIF": _avif_is_zeroed,
    "TIFF": _tiff_is_zeroed,
}
