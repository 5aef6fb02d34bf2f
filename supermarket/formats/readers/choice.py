"""Recognising a dataset's format from its path."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.paths import is_system_folder, split_named, walk
from supermarket.formats.readers.base import Reader
from supermarket.formats.readers.box_table import BoxTableReader
from supermarket.formats.readers.coco import CocoReader
from supermarket.formats.readers.common.folder_layout import ROLE_FOLDERS, FolderLayout
from supermarket.formats.readers.common.listing import ListingReader
from supermarket.formats.readers.common.unused_files import archive_kind
from supermarket.formats.readers.createml import CreateMlReader
from supermarket.formats.readers.cvat import CvatReader
from supermarket.formats.readers.cvat_masks import CvatMaskReader
from supermarket.formats.readers.darknet import DATA_FILE, DarknetReader
from supermarket.formats.readers.folder import FolderReader, NotADatasetError
from supermarket.formats.readers.label_studio import LabelStudioReader
from supermarket.formats.readers.roboflow_masks import RoboflowMaskReader
from supermarket.formats.readers.yolo import YoloReader

# Formats in which a file lists many photos, and folders that a file of a fixed name describes.
LISTING_READERS: tuple[type[ListingReader], ...] = (
    CocoReader,
    CvatReader,
    LabelStudioReader,
    CreateMlReader,
    BoxTableReader,
)
FOLDER_READERS = (DarknetReader, CvatMaskReader, RoboflowMaskReader)


def reader_of(path: Path, findings: Findings) -> Reader:
    """The reader for a dataset's folder or for the file that describes it."""
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    path = _export_folder(path)
    yamls = YoloReader.files_in(path)
    if len(yamls) > 1:
        raise UserError(f"{path} holds both {yamls[0].name} and {yamls[1].name}. Name one of them instead.")
    if yamls:
        return YoloReader(yamls[0], findings)
    if path.name == DATA_FILE:
        return DarknetReader(path.parent, findings)
    listing_reader = next((reader for reader in LISTING_READERS if reader.files_in(path)), None)
    # A table beside labelImg's files was made from them by a script, and does not follow later corrections.
    if listing_reader and (
        listing_reader is CocoReader or path.is_file() or not FolderLayout.of(path).has_labelled_photo
    ):
        return listing_reader(path, findings)
    try:
        if path.is_dir():
            return next((reader for reader in FOLDER_READERS if reader.files_in(path)), FolderReader)(path, findings)
        if path.suffix.lower() in (".json", ".xml"):
            return FolderReader(path, findings)
        if path.suffix.lower() == ".csv":
            raise UserError(f"{path} needs the columns filename, xmin, ymin, xmax, ymax and class.")
        raise NotADatasetError(f"{path} is not a dataset. Give a data.yaml, a labelling tool's export or its folder.")
    except NotADatasetError:
        _refuse_archives(path)
        raise


def _export_folder(path: Path) -> Path:
    """The folder that a file describes, if ``path`` is only the one around it, as after unzipping, or a part of it."""
    if not path.is_dir():
        return path
    if path.name.lower() in ROLE_FOLDERS and CvatMaskReader.files_in(path.parent):
        return path.parent
    inner = path
    while (only := _only_subfolder(inner)) and only.name.lower() not in ROLE_FOLDERS and not split_named(only.name):
        inner = only
    readers: tuple[Any, ...] = (YoloReader, *LISTING_READERS, *FOLDER_READERS)
    is_described = inner != path and any(reader.files_in(inner) for reader in readers)
    return inner if is_described else path


def _only_subfolder(folder: Path) -> Path | None:
    """The one thing in a folder, beside the archive that it came from."""
    with os.scandir(folder) as entries:
        others = (entry for entry in entries if not is_system_folder(entry.name) and not archive_kind(entry.name))
        found = list(islice(others, 2))
    return Path(found[0].path) if len(found) == 1 and found[0].is_dir(follow_symlinks=False) else None


def _refuse_archives(path: Path) -> None:
    files = [folder / name for folder, names in walk(path, 1) for name in names] if path.is_dir() else [path]
    for file in files:
        if kind := archive_kind(file.name):
            raise UserError(f"{file} is a {kind} archive. Unpack it and give that folder.") from None
