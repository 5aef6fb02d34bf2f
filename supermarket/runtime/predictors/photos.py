"""The forms in which a predictor takes photos, and how a result finds its photo again."""

import os
import threading
import weakref
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError, decode_image, from_pillow, read_image
from supermarket.formats.paths import absolute
from supermarket.runtime.sources.finding import find_sources, is_video

Encoded = bytes | bytearray | memoryview
# A file's path, a file's content, a PIL image, or a (height, width, 3) uint8 BGR array.
Photo = str | os.PathLike[str] | Encoded | Image.Image | np.ndarray

# All living results together keep at most this much of the arrays and PIL images that they were predicted from.
MAX_KEPT_BYTES = 256 * 2**20
_MAX_KEPT_PHOTOS = 256
_CHECKED_ROWS = 64
# Pillow decodes an image on first use, which two threads must not do at once.
_pillow_lock = threading.Lock()


def pixels_of(photo: Photo) -> np.ndarray:
    """A photo's upright ``(height, width, 3)`` uint8 BGR pixels, at its full size. An array is not copied.

    Raises ``UnreadableImageError`` for a missing or damaged photo, and ``UserError`` for what is no photo at all.
    """
    if isinstance(photo, str | os.PathLike):
        path = absolute(photo)
        if os.path.isdir(path):
            raise UnreadableImageError(path, "it is a folder. Predict its photos with predictor.map(folder)")
        return read_image(path)
    if isinstance(photo, Encoded):
        return decode_image(bytes(photo), "the photo's bytes")
    if isinstance(photo, Image.Image):
        with _pillow_lock:
            return from_pillow(photo)
    if not isinstance(photo, np.ndarray):
        found = type(photo).__name__
    elif photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.size:
        found = f"a {photo.dtype} array of shape {photo.shape}"
    else:
        return photo
    raise UserError(
        f"Expected a path, encoded bytes, a PIL image or a uint8 BGR array of shape (height, width, 3), not {found}."
    )


def find_photos(sources: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The absolute paths of the photos that files, folders, globs and ``.txt`` lists stand for, as in ``predict``.

    Raises ``UserError`` for a source that has no photo, or is a video, a camera or a stream.
    """
    photos = []
    for source in find_sources(os.fspath(source) for source in sources):
        if not isinstance(source, Path) or is_video(source):
            raise UserError(f"Only photos are taken here, and no videos, cameras or streams, such as {source}.")
        photos.append(source)
    return photos


def each_photo(photos: Photo | Iterable[Photo], copy: bool) -> Iterable[Photo]:
    """The photos that the argument of ``Predictor.map`` stands for. With ``copy``, a generator's are copied."""
    if isinstance(photos, str | os.PathLike):
        return find_photos([photos])
    if isinstance(photos, np.ndarray):
        return list(photos) if photos.ndim == 4 else [photos]
    if isinstance(photos, Encoded | Image.Image) or not isinstance(photos, Iterable):
        return [photos]
    if isinstance(photos, Sequence) or not copy:
        return cast(Iterable[Photo], photos)
    # To make its next photo, a generator may fill the same buffer again, or close the image that it gave last.
    return (_snapshot(photo) for photo in photos)


def _snapshot(photo: Photo) -> Photo:
    if isinstance(photo, np.ndarray):
        return photo.copy(order="K")
    if isinstance(photo, Image.Image):
        # One that cannot be read fails again in its turn, and is reported then.
        with suppress(UnreadableImageError):
            return pixels_of(photo)
    if isinstance(photo, Encoded):
        return bytes(photo)
    return photo


class PhotoReference:
    """Leads back to the ``photo`` that was decoded to ``pixels`` and predicted, at little cost in time and memory.

    A file or encoded bytes are decoded again. The pixels of an array or a PIL image are kept, without a copy, until
    newer ones fill ``MAX_KEPT_BYTES``. After that they can be had for as long as the caller holds the photo itself.
    """

    def __init__(self, photo: Photo, pixels: np.ndarray) -> None:
        self.path: Path | None = None
        self.kept_pixels: np.ndarray | None = None
        self._encoded: bytes | None = None
        self._callers_photo: weakref.ref[Any] | None = None
        self.size_wh = (pixels.shape[1], pixels.shape[0])
        self._checksum = _checksum_of(pixels)
        if isinstance(photo, str | os.PathLike):
            self.path = absolute(photo)
        elif isinstance(photo, Encoded):
            self._encoded = bytes(photo)
        else:
            self._callers_photo = weakref.ref(photo)
            self.kept_pixels = pixels
            _make_room_for(self, pixels.nbytes)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled result stays small, and a weak reference cannot be pickled anyway.
        return {**vars(self), "kept_pixels": None, "_callers_photo": None}

    def pixels(self) -> np.ndarray:
        """The BGR pixels that were predicted. Raises ``UserError`` if the photo is gone or has changed since."""
        photo = self.path or self._encoded or self.kept_pixels
        if photo is None and self._callers_photo is not None:
            photo = self._callers_photo()
        if photo is None:
            raise UserError("This result's photo is no longer in memory. Give it to plot(photo).")
        pixels = pixels_of(photo)
        if pixels.shape[1::-1] != self.size_wh or _checksum_of(pixels) != self._checksum:
            name = self.path or "This result's photo"
            raise UserError(f"{name} has changed since it was predicted. Give the original to plot(photo).")
        return pixels


# The references that keep pixels, oldest first. One dies with the last result of its photo.
_keeping: list[weakref.ref[PhotoReference]] = []
_keeping_lock = threading.Lock()


def _make_room_for(newest: PhotoReference, newest_bytes: int) -> None:
    """List a reference that keeps pixels, and have the oldest let theirs go until the rest are within the limits."""
    with _keeping_lock:
        total_bytes = newest_bytes
        staying = [weakref.ref(newest)]
        for weak in reversed(_keeping):
            older = weak()
            if older is None or older.kept_pixels is None:
                continue
            total_bytes += older.kept_pixels.nbytes
            if total_bytes > MAX_KEPT_BYTES or len(staying) >= _MAX_KEPT_PHOTOS:
                older.kept_pixels = None
            else:
                staying.append(weak)
        _keeping[:] = reversed(staying)


def _checksum_of(pixels: np.ndarray) -> int:
    """A checksum of evenly spaced rows, which tells another picture in a small part of the time that a copy takes."""
    step = max(1, len(pixels) // _CHECKED_ROWS)
    return zlib.crc32(pixels[::step].tobytes())
