"""Which files of the review folder are the monitor's, as it wrote them, and which are people's work."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.prelabels import is_seal_whole
from supermarket.formats.readers.labelme import read_labelme_file
from supermarket.formats.readers.voc import read_voc_file

Value = TypeVar("Value")
# The end of a kept frame's stem, by which other files name that frame.
_STAMP = re.compile(rb"\d{8}_\d{6}_\d{9}")
_PRELABEL_NAME = re.compile(rf"\w+_{_STAMP.pattern.decode()}\.(xml|json)")
_STAMP_LENGTH = 25
_BLOCK_BYTES = 2**22
_MAX_SOURCE_LENGTH = 40
_MAX_SECONDS_FROM_LABEL_TO_PHOTO = 5


def new_frame_name(source: str) -> str:
    """A file name for a kept frame, out of the source's name and the time. It is ASCII, which any locale allows."""
    name = re.sub(r"\W+", "_", source, flags=re.ASCII).strip("_")[:_MAX_SOURCE_LENGTH] or "frame"
    return f"{name}_{time.strftime('%Y%m%d_%H%M%S')}_{time.time_ns() % 10**9:09d}.jpg"


class Listing(NamedTuple):
    """The files of a review folder, each with the time of its last change in nanoseconds.

    ``prelabels`` are the label files that nobody has reviewed. ``others`` are the rest, without those files' photos.
    """

    prelabels: dict[Path, int]
    others: dict[Path, int]
    unreadable_folders: list[OSError]


class _FileCache(Generic[Value]):
    """Remembers what ``read`` gave for each file, until that file changes or is no longer asked for."""

    def __init__(self, read: Callable[[Path], Value]) -> None:
        self._read = read
        self._changed: Mapping[Path, int] = {}
        self._values: dict[Path, Value] = {}

    def of(self, files: Mapping[Path, int]) -> dict[Path, Value]:
        """The value of each of ``files``, which come with the times of their last changes."""
        values = {}
        for file, changed in files.items():
            is_unchanged = self._changed.get(file) == changed
            values[file] = self._values[file] if is_unchanged else self._read(file)
        self._changed = files
        self._values = values
        return values


class ReviewFiles:
    """Sorts the files in and below ``folder``. Each is read again only when it has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_unreviewed = _FileCache(_is_unreviewed)
        self._stamps = _FileCache(partial(_stamps_in, folder=folder))

    def listing(self) -> Listing:
        """What the folder holds now."""
        errors: list[OSError] = []
        files = dict(_files_below(self._folder, errors))
        candidates = {
            file: changed
            for file, changed in files.items()
            if _PRELABEL_NAME.fullmatch(file.name) and file.parent == self._folder
        }
        is_unreviewed = self._is_unreviewed.of(candidates)
        prelabels = {file: changed for file, changed in candidates.items() if is_unreviewed[file]}
        ours = prelabels.keys() | {file.with_suffix(".jpg") for file in prelabels}
        others = {file: changed for file, changed in files.items() if file not in ours}
        return Listing(prelabels, others, errors)

    def untouched_frames(self, min_age_s: float) -> Iterator[tuple[Path, Path]]:
        """The photo and the pre-label of each frame that nobody has worked on, oldest first.

        Work is a change to either, or any other file that names the frame in its path or its contents. That finds
        a correction in whatever format and subfolder. Raises ``OSError`` where something cannot be read to tell.
        """
        listing = self.listing()
        if listing.unreadable_folders:
            raise listing.unreadable_folders[0]
        named_stamps = set().union(*self._stamps.of(listing.others).values())
        for prelabel, changed in sorted(listing.prelabels.items(), key=lambda entry: entry[1]):
            photo = prelabel.with_suffix(".jpg")
            is_old = time.time() - changed / 1e9 > min_age_s
            is_named = prelabel.stem[-_STAMP_LENGTH:].encode() in named_stamps
            if is_old and not is_named and _is_as_written(prelabel, photo):
                yield photo, prelabel


def _files_below(folder: Path, errors: list[OSError]) -> Iterator[tuple[Path, int]]:
    """Each file with the time of its last change. Links are followed once, and failures are added to ``errors``."""
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [name for name in folders if os.path.realpath(os.path.join(parent, name)) not in visited]
        for name in names:
            file = Path(parent, name)
            with suppress(FileNotFoundError):  # Deleted since the listing.
                yield file, file.stat().st_mtime_ns


def _is_unreviewed(file: Path) -> bool:
    with suppress(UserError, OSError):
        if file.suffix == ".xml" and (labels := read_voc_file(file, Findings())):
            return labels.unreviewed
        if file.suffix == ".json" and (labelme := read_labelme_file(file, Findings())):
            return labelme.labels.unreviewed
    return False


def _is_as_written(prelabel: Path, photo: Path) -> bool:
    if not photo.is_file():
        return False
    is_whole = is_seal_whole(prelabel, photo)
    if is_whole is None:  # Release 0.4.0 set no seal. It wrote both files at once, and an edit moves the time of one.
        return abs(photo.stat().st_mtime - prelabel.stat().st_mtime) < _MAX_SECONDS_FROM_LABEL_TO_PHOTO
    return is_whole


def _stamps_in(file: Path, folder: Path) -> set[bytes]:
    """The stamps of the frames that a file names, in its path below ``folder`` or in its contents."""
    stamps = set(_STAMP.findall(os.fsencode(file.relative_to(folder))))
    if not is_image_name(file.name) and file.is_file():
        with file.open("rb") as opened:
            text = b""
            while block := opened.read(_BLOCK_BYTES):
                # Blocks overlap by a stamp. Without its zero bytes, a spreadsheet's UTF-16 reads as ASCII.
                text = text[-_STAMP_LENGTH:] + block.replace(b"\0", b"")
                stamps.update(_STAMP.findall(text))
    return stamps
