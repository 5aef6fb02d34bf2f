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
    """The reader for a dataset's folder or for the file that describes it. Raises ``UserError`` if none fits."""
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
    if listing_reader is CocoReader:
        return CocoReader(path, findings)
    # A table beside labelImg's files was made from them by a script, and does not follow later corrections.
    if listing_reader and (path.is_file() or not FolderLayout.of(path).has_labelled_photo):
        return listing_reader(path, findings)
    try:
        return _folder_reader_of(path, findings)
    except NotADatasetError:
        _refuse_archives(path)
        raise


def _folder_reader_of(path: Path, findings: Findings) -> Reader:
    """The reader for a dataset in which each photo has a label file or a mask of its own."""
    if path.is_dir():
        for reader in FOLDER_READERS:
            if reader.files_in(path):
                return reader(path, findings)
        return FolderReader(path, findings)
    if path.suffix.lower() in (".json", ".xml"):
        return FolderReader(path, findings)
    if path.suffix.lower() == ".csv":
        raise UserError(f"{path} needs the columns filename, xmin, ymin, xmax, ymax and class.")
    raise NotADatasetError(f"{path} is not a dataset. Give a data.yaml, a labelling tool's export or its folder.")


def _export_folder(path: Path) -> Path:
    """The top folder of a tool's export, if ``path`` is a part of it or was made around it by unzipping.

    Otherwise this is ``path`` itself.
    """
    if not path.is_dir():
        return path
    if path.name.lower() in ROLE_FOLDERS and CvatMaskReader.files_in(path.parent):
        return path.parent
    inner = path
    while subfolder := _only_subfolder(inner):
        if subfolder.name.lower() in ROLE_FOLDERS or split_named(subfolder.name):
            break
        inner = subfolder
    readers: tuple[Any, ...] = (YoloReader, *LISTING_READERS, *FOLDER_READERS)
    is_described = inner != path and any(reader.files_in(inner) for reader in readers)
    return inner if is_described else path


def _only_subfolder(folder: Path) -> Path | None:
    """The subfolder of a folder that holds nothing else but archives and system files, or ``None``."""
    with os.scandir(folder) as entries:
        others = (entry for entry in entries if not is_system_folder(entry.name) and not archive_kind(entry.name))
        found = list(islice(others, 2))
    if len(found) == 1 and found[0].is_dir(follow_symlinks=False):
        return Path(found[0].path)
    return None


def _refuse_archives(path: Path) -> None:
    files = [path]
    if path.is_dir():
        files = [folder / name for folder, names in walk(path, max_depth=1) for name in names]
    for file in files:
        if kind := archive_kind(file.name):
            raise UserError(f"{file} is a {kind} archive. Unpack it and give that folder.") from None
