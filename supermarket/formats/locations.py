"""Where datasets lie, so that no command writes into one."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.findings import Findings
from supermarket.formats.images import is_image_name
from supermarket.formats.paths import absolute, split_named
from supermarket.formats.readers.choice import FOLDER_READERS, LISTING_READERS
from supermarket.formats.readers.folder_layout import PHOTO_FOLDERS, ROLE_FOLDERS
from supermarket.formats.readers.photo_search import bare_stem
from supermarket.formats.readers.yolo import YoloReader
from supermarket.formats.text_files import ends_of

# As deep as `images/train` and `train/images` lie.
_MAX_DEPTH = 2
_MAX_SNIFFED_FILES = 20
_CVAT_SUBSET_FOLDER = re.compile(r"default|obj(_.+_data)?")
_LABEL_FILE_STARTS = {
    ".txt": re.compile(r"\d+(\.0)?(\s+[-\d.e]+){4}"),
    ".xml": re.compile(r".*<annotation[\s>]", re.DOTALL),
    ".json": re.compile(r'.*"(shapes|coordinates)"', re.DOTALL),
}


def folders_of(dataset: Dataset) -> set[Path]:
    """The resolved folders that make up a dataset: those of its photos, masks and label files, and its own.

    Its own is the folder that was given, or the one that holds both the given file and the photos. A project's folder
    whose ``data.yaml`` points elsewhere is not among them. No photo is opened.
    """
    folders = dataset.file_folders
    own = dataset.path if dataset.path.is_dir() else dataset.path.parent
    candidates = [folder for folder in (own, own.parent) if any(part.is_relative_to(folder) for part in folders)]
    holders = [folder for folder in candidates if _is_dataset_folder(folder)]
    if dataset.path.is_dir() and not YoloReader.files_in(own):
        holders.append(own)
    return {folder.resolve() for folder in (*folders, *holders)}


def dataset_around(path: Path) -> Path | None:
    """The folder of the labelled dataset that ``path`` is or lies in, if any. ``path`` need not exist.

    A folder is a dataset's if it has both photos and their labels, in itself or in folders with the usual names, such
    as ``images/train`` and ``annotations``. So a folder is none merely because a dataset lies in a subfolder.
    """
    for start in dict.fromkeys([absolute(path), absolute(path).resolve()]):
        found = next(filter(_is_dataset_folder, [start, *start.parents]), None)
        if found:
            while _is_part(found.name) and _is_dataset_folder(found.parent):
                found = found.parent
            return found
    return None


def _is_part(name: str) -> bool:
    """Whether a dataset's own subfolders are called so."""
    return name.lower() in ROLE_FOLDERS or bool(split_named(name) or _CVAT_SUBSET_FOLDER.fullmatch(name))


def _files_of_parts(folder: Path, depth: int = 0, takes_any_name: bool = False) -> dict[Path, list[str]]:
    files: dict[Path, list[str]] = {folder: []}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                files[folder].append(entry.name)
            elif depth < _MAX_DEPTH and (takes_any_name or _is_part(entry.name)):
                # Below `images` and `labels`, a folder is named after a subset or a camera.
                files |= _files_of_parts(Path(entry.path), depth + 1, entry.name.lower() in ("images", "labels"))
    return files


def _is_dataset_folder(folder: Path) -> bool:
    if not os.path.isdir(folder):
        return False
    files = _files_of_parts(folder)
    with suppress(OSError):
        if _yaml_names_own_photos(folder, files):
            return True
        stems = {
            part: {name.rpartition(".")[0] for name in names if is_image_name(name)} for part, names in files.items()
        }
        if not any(stems.values()):
            return False
        return (
            _has_label_files(folder, files, stems)
            or _has_listing(files, set().union(*stems.values()))
            or any(file.parent in files for reader in FOLDER_READERS for file in reader.files_in(folder))
        )
    return False


def _yaml_names_own_photos(folder: Path, parts: Iterable[Path]) -> bool:
    for file in YoloReader.files_in(folder):
        with suppress(UserError):
            for place in YoloReader(file, Findings()).places():
                if place.is_dir() and place.is_relative_to(folder) and (place in parts or _holds_photos(place, folder)):
                    return True
    return False


def _holds_photos(place: Path, folder: Path) -> bool:
    return place.parent == folder and any(map(is_image_name, os.listdir(place)))


def _has_label_files(folder: Path, files: dict[Path, list[str]], stems: dict[Path, set[str]]) -> bool:
    """Photos and label files that lie together in one subfolder, such as ``photos``, make only that a dataset."""
    for part, names in files.items():
        is_role_folder = part != folder and part.parent == folder and part.name.lower() in ROLE_FOLDERS
        elsewhere = set().union(*(found for other, found in stems.items() if other != part))
        wanted = elsewhere if is_role_folder else elsewhere | stems[part]
        roles = {name.lower() for name in part.relative_to(folder).parts}
        if roles & (ROLE_FOLDERS - PHOTO_FOLDERS) and any(
            name[:-4] in elsewhere for name in names if name.endswith(".png")
        ):
            return True
        paired = [
            name for name in names if Path(name).suffix.lower() in _LABEL_FILE_STARTS and Path(name).stem in wanted
        ]
        written = (part / name for name in paired if (part / name).stat().st_size)
        for _, file in zip(range(_MAX_SNIFFED_FILES), written, strict=False):
            if _LABEL_FILE_STARTS[file.suffix.lower()].match(ends_of(file)):
                return True
    return False


def _has_listing(files: dict[Path, list[str]], photo_stems: set[str]) -> bool:
    """A downloaded export that lies among other photos does not make them a dataset, so it must name one."""
    suffixes = tuple({reader.suffix for reader in LISTING_READERS})
    for part, names in files.items():
        for name in sorted(name for name in names if name.lower().endswith(suffixes))[:_MAX_SNIFFED_FILES]:
            ends = ends_of(part / name)
            readers = [reader for reader in LISTING_READERS if name.lower().endswith(reader.suffix)]
            if any(reader.recognises(part / name, ends) for reader in readers):
                words = (word.rpartition("/")[2] for word in re.split(r'["\n,;\t]', ends.replace("\\\\", "/")))
                named = {
                    bare_stem(word) for word in words if is_image_name(word) and word.isascii() and "\\" not in word
                }
                if not named or not named.isdisjoint(bare_stem(f"{stem}.jpg") for stem in photo_stems):
                    return True
    return False
