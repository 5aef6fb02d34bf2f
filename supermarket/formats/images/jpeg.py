"""Decoding a JPEG so that lost pixels are an error. OpenCV and Pillow fill them in and go on."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_OPENCV_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
SHRINK_FACTORS = tuple(_OPENCV_FLAGS)
# What a failed copy or a bad disk leaves. Compressed pixels seldom hold it.
ZEROED_STRETCH = bytes(64)
# Marker codes, from table B.1 of ITU-T T.81. A scan's coded pixels have no marker, and get a code that is free.
_HUFFMAN_TABLES = 0xC4
_END = 0xD9
_SCAN_HEADER = 0xDA
_FIRST_METADATA = 0xE0
_SCAN = 0
_SEQUENTIAL_FRAMES = (0xC0, 0xC1, 0xC9)
_PROGRESSIVE_FRAMES = (0xC2, 0xCA)
# Any marker but the restart markers, which lie within a scan.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_COEFFICIENTS = 64
_END_OF_BLOCK = 0
_FIRST_AC_TABLE = 0x10
# A Huffman table starts with its class and number, and then how many of its codes have 1 to 16 bits.
_TABLE_HEADER_BYTES = 17
_SPARE_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_RARE_LAYOUT = re.compile("subsampling|color conversion|colorspace", re.IGNORECASE)
# Cameras leave a few bytes before a restart marker, and any number before the end marker.
_MAX_SPARE_BYTES = 16
# A sound scan may end in a few zeros of its own.
_MAX_FINAL_ZEROS = 4


class _Segment(NamedTuple):
    code: int
    data: bytes  # With its marker.


def decode_jpeg(encoded: bytes, stored_wh: tuple[int, int], factor: int) -> np.ndarray:
    """A JPEG's stored ``(height, width, 3)`` uint8 BGR pixels, made smaller by ``factor``.

    ``stored_wh`` is its full width and height, and ``factor`` one of ``SHRINK_FACTORS``. EXIF rotation is not applied.
    Raises ``ValueError`` if any pixels are lost.
    """
    if has_zeroed_scan(encoded):
        raise ValueError("a stretch of it is zeroed")
    width, height = (math.ceil(side / factor) for side in stored_wh)
    with suppress(ValueError):
        # simplejpeg gives OpenCV's very pixels, but for these two.
        if simplejpeg.decode_jpeg_header(encoded)[2] not in ("CMYK", "YCCK"):
            return simplejpeg.decode_jpeg(encoded, "BGR", min_width=width, min_height=height, min_factor=factor)
    # libjpeg also complains of harmless flaws.
    check_scans(encoded)
    flags = _OPENCV_FLAGS[factor] | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(encoded + _JPEG_END, np.uint8), flags)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return pixels


def looks_complete(encoded: bytes) -> bool:
    """Whether these are a JPEG's bytes, up to its end marker and with no run of zeros after its metadata."""
    return encoded.startswith(JPEG_START) and encoded.endswith(_JPEG_END) and not _has_zeros_after_metadata(encoded)


def _has_zeros_after_metadata(encoded: bytes) -> bool:
    first_scan = encoded.find(bytes([0xFF, _SCAN_HEADER]))
    return encoded.find(ZEROED_STRETCH, first_scan) >= 0


def check_scans(encoded: bytes) -> None:
    """Raise ``ValueError`` unless a JPEG's scans hold every pixel. It may lack its end marker."""
    segments = list(_segments(encoded))
    if not _has_every_scan(segments):
        raise ValueError("it lacks a scan")
    bare = _without_flaws(segments)
    if not _complaint(bare + _JPEG_END):
        return
    # Zeros decode as pixels. Without them a padded scan is still whole, and one with a zeroed tail is short.
    unpadded = bare[: len(bare.rstrip(b"\0")) + _MAX_FINAL_ZEROS]
    complaint = _complaint(unpadded + _JPEG_END)
    if not complaint:
        return
    has_end_marker = segments[-1].code == _END
    if not (has_end_marker and _is_harmless(complaint, unpadded, _is_progressive(segments))):
        raise ValueError(complaint)


def _complaint(encoded: bytes) -> str | None:
    """The first fault that libjpeg meets."""
    try:
        simplejpeg.decode_jpeg(encoded, "GRAY", min_width=1, min_height=1)
    except ValueError as error:
        return str(error)
    return None


def _segments(encoded: bytes) -> Iterator[_Segment]:
    """A JPEG's segments up to its end marker, after which phones put clips and further pictures."""
    marker = _MARKER.search(encoded, len(JPEG_START))
    while marker:
        code = marker[0][1]
        if code == _END:
            yield _Segment(code, _JPEG_END)
            return
        length = int.from_bytes(encoded[marker.end() : marker.end() + 2], "big")
        end = marker.end() + length
        yield _Segment(code, encoded[marker.start() : end])
        marker = _MARKER.search(encoded, end)
        if code == _SCAN_HEADER:
            scan_end = marker.start() if marker else len(encoded)
            yield _Segment(_SCAN, encoded[end:scan_end])


def _is_progressive(segments: list[_Segment]) -> bool:
    return any(segment.code in _PROGRESSIVE_FRAMES for segment in segments)


def has_zeroed_scan(encoded: bytes) -> bool:
    """Whether a stretch of a JPEG's coded pixels is zeroed. A decoder often ends at the right place all the same."""
    if not _has_zeros_after_metadata(encoded):  # Only for speed, as most files have none.
        return False
    segments = list(_segments(encoded))
    # Zeros at a scan's end may be padding, which only decoding tells.
    scans = [(header.data, scan.data.rstrip(b"\0")) for header, scan in pairwise(segments) if scan.code == _SCAN]
    if _is_progressive(segments):
        # A flat area is zeros in the scans that start at the first coefficient. Others hold up to 1,000 zero bits.
        return any(header[-3] > 0 and 4 * ZEROED_STRETCH in scan for header, scan in scans)
    if len(scans) != 1:
        return False
    # Where the code of all zeros ends a block, a flat area is a stretch of zeros too.
    header, scan = scans[0]
    ac_table = _FIRST_AC_TABLE + (header[6] & 0x0F)
    zero_symbol = _zero_symbols(segments).get(ac_table, _END_OF_BLOCK)
    return zero_symbol != _END_OF_BLOCK and ZEROED_STRETCH in scan


def _zero_symbols(segments: list[_Segment]) -> dict[int, int]:
    """What the code of all zeros stands for in each Huffman table, by the table's class and number."""
    symbols = {}
    for segment in segments:
        tables = segment.data[4:] if segment.code == _HUFFMAN_TABLES else b""
        while len(tables) > _TABLE_HEADER_BYTES:
            class_and_number = tables[0]
            symbol_count = sum(tables[1:_TABLE_HEADER_BYTES])
            symbols[class_and_number] = tables[_TABLE_HEADER_BYTES]
            tables = tables[_TABLE_HEADER_BYTES + symbol_count :]
    return symbols


def _has_every_scan(segments: list[_Segment]) -> bool:
    """Whether the scans reach the lowest bit of every coefficient of every colour."""
    is_progressive = _is_progressive(segments)
    missing = 0
    for code, data in segments:
        if code in (*_SEQUENTIAL_FRAMES, *_PROGRESSIVE_FRAMES):
            colours_in_frame = data[9]
            missing += _COEFFICIENTS * colours_in_frame
        elif code == _SCAN_HEADER:
            first, last, bits = data[-3:] if is_progressive else (0, _COEFFICIENTS - 1, 0)
            reaches_lowest_bit = bits & 0x0F == 0
            if reaches_lowest_bit:
                colours_in_scan = data[4]
                missing -= colours_in_scan * (last - first + 1)
    return missing <= 0


def _without_flaws(segments: list[_Segment]) -> bytes:
    """The same scans with no metadata, end marker or bytes between segments, so that no flaw hides a fault."""
    is_progressive = _is_progressive(segments)
    parts = [JPEG_START]
    for code, data in segments:
        if code == _SCAN_HEADER and not is_progressive:
            # Some phones write zeros for the last three values, which can be no others than these.
            parts.append(data[:-3] + bytes([0, _COEFFICIENTS - 1, 0]))
        elif code < _FIRST_METADATA and code != _END:
            parts.append(data)
    return b"".join(parts)


def _is_harmless(complaint: str, encoded: bytes, is_progressive: bool) -> bool:
    """Whether libjpeg complains of padding, or of a rare layout that simplejpeg does not take."""
    spare = _SPARE_BYTES.search(complaint)
    if not spare:
        return bool(_RARE_LAYOUT.search(complaint))
    count = int(spare[1])
    is_at_end = int(spare[2], 16) == _END
    is_short = count <= _MAX_SPARE_BYTES
    if is_at_end and count <= _MAX_FINAL_ZEROS:
        return True
    if ZEROED_STRETCH in encoded:
        return False
    if is_progressive:  # Cameras pad, and they write no progressive files.
        return is_short and is_at_end
    return is_short or is_at_end
