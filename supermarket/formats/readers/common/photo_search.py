"""Finding the photos that a label file names, though it was written on another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from supermarket.errors import UserError
from supermarket.formats.images.reading import images_under
from supermarket.formats.paths import SPELLINGS, shared_end, split_named, written_path

_SAMPLED_PHOTOS = 20
# Label Studio puts eight hexadecimal digits before the name of each file that it stores.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


def dataset_folder_of(label_file: Path) -> Path:
    """The folder of the dataset that a file of many photos' labels belongs to."""
    folder = label_file.parent
    is_inner = folder.name.lower() in ("annotations", "annotation", "labels") or split_named(folder.name)
    return folder.parent if is_inner else folder


def find_photos(names: Sequence[str], label_file: Path, split: str, subset: str = "") -> list[str]:
    """The path of the photo for each of the ``names`` that ``label_file`` lists for a ``split`` or ``subset``.

    A photo is looked for by its written path in the usual folders, and then by its file name anywhere in the dataset.
    One that is found nowhere keeps the path where it should be, so that reading it names that path. Raises
    ``UserError`` if none is found, or a name fits two photos equally well.
    """
    written = [os.path.expanduser(name.strip().replace("\\", "/")) for name in names]
    folder = _usual_folder(written[:_SAMPLED_PHOTOS], label_file, split, subset)
    photos = [os.path.abspath(os.path.join(folder or label_file.parent, name)) for name in written]
    missing = [index for index, photo in enumerate(photos) if not os.path.isfile(photo)]
    if not missing:
        return photos
    root = dataset_folder_of(label_file)
    by_name = _PhotosByName(folder or root, split)
    named_as = dict(zip(photos, written, strict=True))
    for index in missing:
        found = by_name.find(written[index], subset, label_file)
        # Two entries that differ in their folders are two photos, of which one is missing.
        if found and named_as.setdefault(found, written[index]) == written[index]:
            photos[index] = found
    if not any(map(os.path.isfile, photos)):
        raise UserError(f"{label_file}: cannot find {written_path(names[0])}. Put the photos in {root / 'images'}.")
    return photos


def bare_stem(name: str) -> str:
    """The stem of a path or URL, without a query, percent escapes or Label Studio's upload prefix."""
    return _UPLOAD_PREFIX.sub("", _without_url_parts(name).stem)


def _usual_folder(written: Sequence[str], label_file: Path, split: str, subset: str) -> Path | None:
    """The first of the usual folders that holds most of the ``written`` paths, or ``None`` if none holds any."""
    found_in = {}
    for folder in _usual_folders(label_file, split, subset):
        if os.path.isdir(folder):
            found_in[folder] = [name for name in written if os.path.isfile(os.path.join(folder, name))]
    best = max(found_in, key=lambda folder: len(found_in[folder]))
    return best if found_in[best] else None


def _usual_folders(label_file: Path, split: str, subset: str) -> list[Path]:
    """Where tools put the photos of a label file. Folders of this subset or split come before shared ones."""
    stem = label_file.stem
    own_names = [subset, stem, stem.partition("_")[2], stem.rpartition("_")[2], *SPELLINGS[split]]
    roots = (label_file.parent, label_file.parent.parent)
    folders = []
    if split_named(label_file.parent.name):
        folders += [label_file.parent, label_file.parent / "images"]
    for root in roots:
        for name in filter(None, own_names):
            folders += [root / name, root / "images" / name, root / name / "images"]
    for root in roots:
        folders += [root, root / "images", root / "data"]
    return folders


def _without_url_parts(name: str) -> PurePosixPath:
    """The path within a URL.

    Label Studio writes ``/data/local-files/?d=shop/a%20b.jpg``, and cloud storage puts a signature after a ``?``.
    """
    path = name.partition("?d=")[2] or name.partition("?")[0]
    return PurePosixPath(unicodedata.normalize("NFC", unquote(path)).replace("\\", "/"))


def _key(stem: str) -> str:
    """A form of a stem that uploading does not change, though it adds a prefix and turns spaces into underscores."""
    plain = unicodedata.normalize("NFC", unquote(stem))
    return _UPLOAD_PREFIX.sub("", plain).replace(" ", "_").casefold()


class _PhotosByName:
    """The photos below a folder, except those in another split's folder."""

    def __init__(self, root: Path, split: str) -> None:
        self._by_key: dict[str, list[Path]] = defaultdict(list)
        for photo in images_under(root):
            if all(split_named(folder) in (None, split) for folder in photo.parts[len(root.parts) : -1]):
                self._by_key[_key(photo.stem)].append(photo)

    def find(self, name: str, subset: str, label_file: Path) -> str | None:
        """The photo of this file name whose path is most like ``name``, or ``None``."""
        wanted = _without_url_parts(name)

        def likeness(photo: Path) -> tuple[int, bool, bool, bool]:
            shared = shared_end(photo.parts, wanted.parts)
            return shared, photo.stem == wanted.stem, photo.suffix == wanted.suffix, subset in photo.parts

        photos = sorted(self._by_key.get(_key(wanted.stem), ()), key=likeness, reverse=True)
        # Two uploads of one name are different photos.
        if _UPLOAD_PREFIX.match(wanted.name):
            photos = [
                photo for photo in photos if photo.stem[:8] == wanted.stem[:8] or not _UPLOAD_PREFIX.match(photo.name)
            ]
        if len(photos) > 1 and likeness(photos[0]) == likeness(photos[1]):
            raise UserError(f"{label_file}: {name} could be {photos[0]} or {photos[1]}. Move one of them away.")
        return str(photos[0]) if photos else None
