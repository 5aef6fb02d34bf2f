"""Small grey pictures of photos, by which copies are found."""

import hashlib
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import platformdirs

from supermarket.errors import UserError
from supermarket.formats.images.reading import read_image
from supermarket.formats.records import Record
from supermarket.support.files import replacing
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

Version = str
"""A photo's path, size and times, which change when it does."""

_SIDE = 32
# Fewer photos are decoded in a moment, and not worth a file in the cache.
_MIN_STORED = 50
_DECODED: dict[Version, np.ndarray] = {}


def version_of(record: Record) -> Version:
    """A text that tells a photo's file from any other, and from itself after an edit."""
    state = os.stat(record.image)
    return f"{record.image}:{state.st_size}:{state.st_mtime_ns}:{state.st_ctime_ns}"


def thumbnail(record: Record) -> np.ndarray:
    """A photo as ``(32, 32)`` uint8 grey pixels. It is decoded once in each process.

    Raises ``UnreadableImageError`` if the photo is damaged.
    """
    version = version_of(record)
    if version not in _DECODED:
        pixels = read_image(record.image, shrink_up_to=min(record.size_wh) / (2 * _SIDE))
        grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        _DECODED[version] = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return _DECODED[version]


def stored_thumbnails(records: Sequence[Record], versions: Sequence[Version]) -> list[np.ndarray]:
    """Each photo's thumbnail, kept in the user's cache folder so that later commands decode only new photos.

    ``versions`` holds the ``version_of`` each record. A damaged photo gets a blank thumbnail, which is like no other.
    The command that needs its pixels reports it.
    """
    if len(records) < _MIN_STORED:
        return list(map(_thumbnail_or_blank, records))
    folders = ascii(sorted({version.rpartition(os.sep)[0] for version in versions}))
    file = platformdirs.user_cache_path("supermarket") / "thumbnails" / f"{_digest(folders)}.npz"
    keys = [_digest(version) for version in versions]
    known = _load(file)
    new = {key: record for key, record in zip(keys, records, strict=True) if key not in known}
    made = track(map_in_threads(_thumbnail_or_blank, new.values()), "Comparing photos", len(new))
    known.update(zip(new, made, strict=True))
    thumbnails = [known[key] for key in keys]
    if new:
        # A service may have no cache folder to write to.
        with suppress(OSError), replacing(file) as scratch, scratch.open("wb") as stream:
            np.savez(stream, keys=np.array(keys, "S"), thumbnails=np.array(thumbnails))
    return thumbnails


def _thumbnail_or_blank(record: Record) -> np.ndarray:
    try:
        return thumbnail(record)
    except UserError:
        return np.zeros((_SIDE, _SIDE), np.uint8)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        with file.open("rb") as stream, np.load(stream) as stored:
            return dict(zip(stored["keys"].astype(str).tolist(), stored["thumbnails"], strict=True))
    except (OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile):
        return {}
