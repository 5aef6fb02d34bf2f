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

_RARE_PICTURES = {".gif", ".jp2", ".jxl", ".jpe", ".mpo", ".ppm", ".pgm", ".pnm", ".tga", ".psd", ".exr"}
_PHONE_PICTURES = {".heic", ".heif", ".avif"}
_RAW_PICTURES = {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
_OTHER_PICTURES = _RARE_PICTURES | _PHONE_PICTURES | _RAW_PICTURES
_PHOTO_LABELS = {".xml", ".json", ".txt"}
_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".tfrecord"}
_ARCHIVES = {"zip": "zip", "7z": "7z", "rar": "RAR", "tar": "tar", "tgz": "tar", "tbz2": "tar", "txz": "tar"}
_ARCHIVE_END = re.compile(rf"\.({'|'.join(_ARCHIVES)})(\.(gz|bz2|xz|zst|\d+))?$", re.IGNORECASE)
_NOTES = ("readme", "license", "licence", "requirements", "classes.", "notes.json")
# A photo's label file is not called so, and a file of many photos' labels often is.
_MANY_PHOTOS = re.compile(r"annotations|instances|captions|keypoints|^(train|val|valid|test|labels|result)\.", re.I)


def archive_kind(name: str) -> str | None:
    """The kind of archive that a file name stands for, such as ``zip`` or ``tar``, or ``None``."""
    found = _ARCHIVE_END.search(name)
    return _ARCHIVES[found[1].lower()] if found else None


def unused_files(folders: Iterable[Path], photos: Collection[str], others: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the kind of note and the path of each unused file below ``folders`` that could be a photo or labels.

    ``photos`` and ``others`` are the paths of the files that are used.
    """
    used = {*photos, *others}
    unused = []
    for top in folders:
        for folder, names in walk(top):
            prefix = f"{folder}{os.sep}"
            unused += [prefix + name for name in names if prefix + name not in used]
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
