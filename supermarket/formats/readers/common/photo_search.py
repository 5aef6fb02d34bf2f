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
    """The file for each of ``names``: by its path in the nearest of the usual places, or else by its file name.

    A photo that is found nowhere keeps the path where it should be, so that reading it names that path.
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
    """The stem of a path or URL, without what servers add to it."""
    return _UPLOAD_PREFIX.sub("", _without_url_parts(name).stem)


def _usual_folder(written: Sequence[str], label_file: Path, split: str, subset: str) -> Path | None:
    """The place that holds most of these photos. Folders of this subset or split come before shared ones."""
    own_names = [subset, label_file.stem, label_file.stem.partition("_")[2], label_file.stem.rpartition("_")[2]]
    own_names = [*filter(None, own_names), *SPELLINGS[split]]
    own = [layout.format(name) for name in own_names for layout in ("{}", "images/{}", "{}/images")]
    roots = (label_file.parent, label_file.parent.parent)
    folders = [root / name for names in (own, ["", "images", "data"]) for root in roots for name in names]
    if split_named(label_file.parent.name):
        folders = [label_file.parent, label_file.parent / "images", *folders]
    hits = {
        folder: len([name for name in written if os.path.isfile(os.path.join(folder, name))])
        for folder in filter(os.path.isdir, folders)
    }
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] else None


def _without_url_parts(name: str) -> PurePosixPath:
    """Label Studio writes ``/data/local-files/?d=shop/a%20b.jpg``, and cloud storage a signature after a ``?``."""
    path = name.partition("?d=")[2] or name.partition("?")[0]
    return PurePosixPath(unicodedata.normalize("NFC", unquote(path)).replace("\\", "/"))


def _key(stem: str) -> str:
    """Uploading adds a prefix to a name, and turns its spaces into underscores."""
    return _UPLOAD_PREFIX.sub("", unicodedata.normalize("NFC", unquote(stem))).replace(" ", "_").casefold()


class _PhotosByName:
    """The photos below a folder, except those in another split's folder."""

    def __init__(self, root: Path, split: str) -> None:
        self._by_key: dict[str, list[Path]] = defaultdict(list)
        for photo in images_under(root):
            if all(split_named(folder) in (None, split) for folder in photo.parts[len(root.parts) : -1]):
                self._by_key[_key(photo.stem)].append(photo)

    def find(self, name: str, subset: str, label_file: Path) -> str | None:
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
