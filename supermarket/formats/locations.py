"""Where datasets lie, so that no command writes into one."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import absolute, split_named
from supermarket.formats.readers.choice import FOLDER_READERS, LISTING_READERS
from supermarket.formats.readers.common.folder_layout import MASK_FOLDERS, ROLE_FOLDERS
from supermarket.formats.readers.common.photo_search import bare_stem
from supermarket.formats.readers.common.text_files import ends_of
from supermarket.formats.readers.yolo import YoloReader
from supermarket.formats.results import results_in

# As deep as `images/train` and `train/images` lie.
_MAX_DEPTH = 2
_MAX_SNIFFED_FILES = 20
_CVAT_SUBSET_FOLDER = re.compile(r"default|obj(_.+_data)?")
# Names with escapes or spaces are left aside, as each format writes those in its own way.
_PLAIN_PHOTO_NAME = re.compile(r'(?:^|(?<=["/]))[\w.-]{1,255}\.(?:jpe?g|png)(?=[",;\t])', re.IGNORECASE | re.MULTILINE)
_LABEL_FILE_STARTS = {
    ".txt": re.compile(r"\d+(\.0)?(\s+[-\d.e]+){4}"),
    ".xml": re.compile(r".*<annotation[\s>]", re.DOTALL),
    ".json": re.compile(r'.*"(shapes|coordinates)"', re.DOTALL),
}


def folders_of(dataset: Dataset) -> set[Path]:
    """The resolved folders that make up a dataset: those of its photos, masks and label files, and its own.

    Its own is the folder that was given, and the one that ``dataset_around`` finds for its files. The folder of a given
    ``data.yaml`` that points elsewhere is not among them. No photo is opened.
    """
    folders = set(dataset.file_folders)
    if dataset.path.is_dir():
        folders.add(dataset.path)
    if folders and (around := dataset_around(Path(os.path.commonpath(list(folders))))):
        folders.add(around)
    if not dataset.path.is_dir() and _is_dataset_folder(dataset.path.parent):
        folders.add(dataset.path.parent)
    return {folder.resolve() for folder in folders}


def dataset_around(path: Path) -> Path | None:
    """The folder of the labelled dataset that ``path`` is or lies in, if any. ``path`` need not exist.

    A folder is a dataset's if it has both photos and their labels, in itself or in folders with the usual names, such
    as ``images/train`` and ``annotations``. So a folder is none merely because a dataset lies in a subfolder.
    """
    for start in dict.fromkeys([absolute(path), absolute(path).resolve()]):
        found = next((folder for folder in [start, *start.parents] if _is_dataset_folder(folder)), None)
        if found:
            while is_dataset_part(found.name) and _is_dataset_folder(found.parent):
                found = found.parent
            return found
    return None


def is_dataset_part(name: str) -> bool:
    """Whether ``name`` is usual for a subfolder of a dataset, such as ``images``, ``labels`` or ``train``."""
    return name.lower() in ROLE_FOLDERS or bool(split_named(name) or _CVAT_SUBSET_FOLDER.fullmatch(name))


def _files_of_parts(folder: Path, depth: int = 0, takes_any_name: bool = False) -> dict[Path, list[str]]:
    """The names of the files in a folder and in its parts, without the results of our own commands."""
    _, subfolders, names = next(os.walk(folder), ("", [], []))
    results = results_in(folder, names)
    files = {folder: [name for name in names if name not in results]}
    for name in subfolders:
        if depth < _MAX_DEPTH and name not in results and (takes_any_name or is_dataset_part(name)):
            # Below `images` and `labels`, a folder is named after a subset or a camera.
            files |= _files_of_parts(folder / name, depth + 1, takes_any_name=name.lower() in ("images", "labels"))
    return files


def _is_dataset_folder(folder: Path) -> bool:
    """Whether a folder and its parts hold both photos and their labels. Only the ends of a few files are read."""
    if not os.path.isdir(folder):
        return False
    files = _files_of_parts(folder)
    with suppress(OSError):
        if _yaml_names_own_photos(folder, files):
            return True
        if not any(is_image_name(name) for names in files.values() for name in names):
            return False
        if any(reader.files_in(folder) for reader in FOLDER_READERS):
            return True
        # A project's `photos` or `test` may be a whole dataset. It takes two such splits to make their parent one.
        subfolders = [part for part in files if part.parent == folder and part != folder]
        inner_datasets = [part for part in subfolders if _is_dataset_folder(part)]
        if len([part for part in inner_datasets if split_named(part.name)]) > 1:
            return True
        own_files = {part: names for part, names in files.items() if not any(map(part.is_relative_to, inner_datasets))}
        stems = {name.rpartition(".")[0] for names in own_files.values() for name in names if is_image_name(name)}
        if not stems:
            return False
        return _has_label_files(own_files, stems) or _has_masks(folder, own_files) or _has_listing(own_files, stems)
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


def _has_label_files(files: dict[Path, list[str]], photo_stems: set[str]) -> bool:
    named_alike = (
        part / name
        for part, names in files.items()
        for name in names
        if name.lower().endswith(tuple(_LABEL_FILE_STARTS)) and name.rpartition(".")[0] in photo_stems
    )
    written = islice((file for file in named_alike if file.stat().st_size), _MAX_SNIFFED_FILES)
    return any(_LABEL_FILE_STARTS[file.suffix.lower()].match(ends_of(file)) for file in written)


def _has_masks(folder: Path, files: dict[Path, list[str]]) -> bool:
    masks: set[str] = set()
    photos: set[str] = set()
    for part, names in files.items():
        if MASK_FOLDERS.isdisjoint(name.lower() for name in part.relative_to(folder).parts):
            photos.update(name.rpartition(".")[0] for name in names if is_image_name(name))
        else:
            masks.update(name.rpartition(".")[0] for name in names if name.lower().endswith(".png"))
    return not masks.isdisjoint(photos)


def _has_listing(files: dict[Path, list[str]], photo_stems: set[str]) -> bool:
    """Whether a file of many photos' labels names one of these photos.

    A downloaded export that lies among other photos does not make them a dataset.
    """
    suffixes = tuple({reader.suffix for reader in LISTING_READERS})
    for part, names in files.items():
        for name in sorted(name for name in names if name.lower().endswith(suffixes))[:_MAX_SNIFFED_FILES]:
            ends = ends_of(part / name)
            readers = [reader for reader in LISTING_READERS if name.lower().endswith(reader.suffix)]
            if any(reader.recognises(part / name, ends) for reader in readers):
                named = set(map(bare_stem, _PLAIN_PHOTO_NAME.findall(ends)))
                if not named or not named.isdisjoint(bare_stem(f"{stem}.jpg") for stem in photo_stems):
                    return True
    return False
