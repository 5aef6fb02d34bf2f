"""Counting the files in a dataset that could be photos or labels, and that its reader does not use."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import walk

UNLISTED_PHOTO = "pictures passed over, as no split or label file names them"
UNREAD_KIND = "pictures passed over, as their file type is not read"
WITHOUT_PHOTO = "label files passed over, having no photo"
OUTRANKED = "label files passed over, as their photos are left out or labelled elsewhere"
OTHER_LABELS = "other files passed over that may hold labels"
ARCHIVE = "archives passed over, as they are not unpacked"

_OTHER_PICTURES = {
    *(
        ".gif",
        ".jp2",
        ".jxl",
        ".jpe",
        ".mpo",
        ".ppm",
        ".pgm",
        ".pnm",
        ".tga",
        ".psd",
        ".exr",
        ".heic",
        ".heif",
        ".avif",
    ),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
}
_PHOTO_LABELS, _TABLES = {".xml", ".json", ".txt"}, {".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".tfrecord"}
_ARCHIVES = {"zip": "zip", "7z": "7z", "rar": "RAR", "tar": "tar", "tgz": "tar", "tbz2": "tar", "txz": "tar"}
_ARCHIVE_END = re.compile(rf"\.({'|'.join(_ARCHIVES)})(\.(gz|bz2|xz|zst|\d+))?$", re.IGNORECASE)
_NOTES = ("readme", "license", "licence", "requirements", "classes.", "notes.json")
# A photo's label file is not called so, and a file of many photos' labels often is.
_MANY_PHOTOS = re.compile(r"annotations|instances|captions|keypoints|^(train|val|valid|test|labels|result)\.", re.I)


def archive_kind(name: str) -> str | None:
    """``zip``, ``tar`` and so on for the file name of an archive."""
    found = _ARCHIVE_END.search(name)
    return _ARCHIVES[found[1].lower()] if found else None


def unused_files(folders: Iterable[Path], photos: Collection[str], others: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The kind of note and the path of each file below ``folders`` that is neither in ``photos`` nor in ``others``."""
    used = {*photos, *others}
    unused = [
        path
        for top in folders
        for folder, names in walk(top)
        for path in map(f"{folder}{os.sep}".__add__, names)
        if path not in used
    ]
    stems = {Path(path).stem for path in unused if is_image_name(os.path.basename(path))}
    if any(path.lower().endswith(tuple(_PHOTO_LABELS)) for path in unused):
        stems.update(photo.rpartition(os.sep)[2].rpartition(".")[0] for photo in photos)
    for path in dict.fromkeys(unused):
        if kind := _kind_of(os.path.basename(path), stems):
            yield kind, path


def _kind_of(name: str, photo_stems: Collection[str]) -> str | None:
    stem, suffix = os.path.splitext(name)
    suffix = suffix.lower()
    if is_image_name(name):
        return UNLISTED_PHOTO
    if suffix in _OTHER_PICTURES:
        return UNREAD_KIND
    if archive_kind(name):
        return ARCHIVE
    if name.lower().startswith(_NOTES):
        return None
    if suffix in _PHOTO_LABELS and stem in photo_stems:
        return OUTRANKED
    if suffix in _TABLES or (suffix in _PHOTO_LABELS and _MANY_PHOTOS.search(name)):
        return OTHER_LABELS
    return WITHOUT_PHOTO if suffix in _PHOTO_LABELS else None
