"""COCO datasets: one JSON file per split."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from hotcoco import mask as run_lengths

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.headers import headers_of
from supermarket.formats.limits import COCO_FILE_MB, MOST_PIXELS
from supermarket.formats.names import class_list, clean_name
from supermarket.formats.paths import SPELLINGS, SPLIT_WORD, SPLITS, absolute, split_named, written_path
from supermarket.formats.readers.base import Reader
from supermarket.formats.records import Split
from supermarket.formats.shapes import Part, Shape, extent
from supermarket.formats.sheets import Sheet, make_record, stated_size
from supermarket.formats.text_files import EntryPlaces, read_json

_NOT_BOXES = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_", ".")
_SNIFFED_BYTES = 2**16
_MOST_SNIFFED_FILES = 50


def is_coco(file: Path) -> bool:
    """Told from the file's two ends, since it can be gigabytes long and lie among thousands of labelme files."""
    with file.open("rb") as stream:
        start = stream.read(_SNIFFED_BYTES)
        stream.seek(max(0, file.stat().st_size - _SNIFFED_BYTES))
        ends = (start + stream.read()).replace(b"\0", b"")
    return bool(re.search(rb'"(categories|category_id|file_name)"', ends)) and b'"shapes"' not in ends


def annotation_files(folder: Path) -> list[Path]:
    """COCO files at most one folder down."""
    files = [
        file
        for file in sorted([*folder.glob("*.json"), *folder.glob("*/*.json")])
        if not file.name.startswith(_NOT_BOXES)
    ]
    files.sort(key=lambda file: (not SPLIT_WORD.search(file.stem), "coco" not in file.name))
    # Label Studio's YOLO export lists its classes, as categories, in notes.json.
    return [
        file for file in files[:_MOST_SNIFFED_FILES] if file.name != "notes.json" and file.is_file() and is_coco(file)
    ]


def _split_of(file: Path) -> str | None:
    """The split that a file's name, or else its folder's, speaks of."""
    word = SPLIT_WORD.search(file.stem)
    return split_named(word[1] if word else file.parent.name)


class CocoReader(Reader):
    """``path`` is the dataset's folder, or one split's JSON file; the others are then found by their names."""

    format = "COCO"

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        files = annotation_files(path) if path.is_dir() else [path]
        # Siblings count by name alone, so that a damaged val.json is an error and not a missing split.
        files = list(dict.fromkeys([*files, *(sibling for file in files for sibling in _siblings(file))]))
        named = [file for file in files if _split_of(file)] or files
        self._files = {split: [file for file in named if (_split_of(file) or "train") == split] for split in SPLITS}
        self.splits = tuple(split for split in SPLITS if self._files[split])
        self._names: dict[str, tuple[str, ...]] = {}

    @property
    def class_names(self) -> tuple[str, ...]:
        first = self.splits[0]
        if first not in self._names:
            self._open(first)
        return self._names[first]

    def read(self, split: str) -> Split:
        return self._open(split).read(split, self.findings)

    def _open(self, split: str) -> "_CocoFile":
        files = self._files[split]
        if len(files) > 1:
            raise UserError(f"Both {files[0]} and {files[1]} could be the {split} split. Name one of them instead.")
        file = _CocoFile(files[0])
        self._names[split] = file.class_names
        return file


def _siblings(path: Path) -> list[Path]:
    """The files whose path differs from ``path`` only in naming another split."""
    folders = [path.parent]
    if split_named(path.parent.name):
        folders = [folder for folder in sorted(path.parent.parent.iterdir()) if split_named(folder.name)]
    own, pattern = _split_of(path), SPLIT_WORD.sub("*", path.name)
    files = (file for folder in folders for file in sorted(folder.glob("*.json")))
    return [file for file in files if own and _split_of(file) != own and SPLIT_WORD.sub("*", file.name) == pattern]


class _CocoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = read_json(path, COCO_FILE_MB)
        categories = self._entries("categories", "id", "name")
        # Ids are compared as text, since some tools write 1 in one list and "1" in another.
        self._names = {_id(category["id"]): clean_name(str(category["name"])) for category in categories}
        if len(self._names) < len(categories):
            raise UserError(f"{path}: two categories share an id.")
        in_order = sorted(self._names, key=lambda category_id: (len(category_id), category_id))
        self.class_names = class_list(dict.fromkeys(self._names[category_id] for category_id in in_order), path)

    def read(self, split: str, findings: Findings) -> Split:
        images = self._entries("images", "id", "file_name")
        image_ids = {_id(image["id"]) for image in images}
        if len(image_ids) < len(images):
            raise UserError(f"{self.path}: two images share an id, so their boxes cannot be told apart.")
        place = EntryPlaces(self.path, rb'"image_id"\s*:', "annotations")
        annotations, shapes = self._entries("annotations"), defaultdict(list)
        for index, annotation in enumerate(annotations):
            annotations[index] = {}  # Frees a million entries as their shapes are made.
            image_id, category_id = _id(annotation.get("image_id")), _id(annotation.get("category_id"))
            if image_id not in image_ids or category_id not in self._names:
                missing = f"image {image_id}" if category_id in self._names else f"category {category_id}"
                findings.error(f"{place(index)} refers to {missing}, which is not listed.")
                continue
            try:
                shapes[image_id].append(_shape_of(annotation, self._names[category_id], index))
            except (TypeError, ValueError, LookupError):
                findings.error(f"{place(index)} needs a bbox of four numbers and, if any, a sound segmentation.")
        folder, records = self._image_folder(split, images), []
        ids = {name: index for index, name in enumerate(self.class_names)}
        files = [absolute(folder / written_path(str(image["file_name"]))) for image in images]
        for index, header in headers_of(files, split, findings):
            with findings.carrying_on():
                image, file = images[index], files[index]
                size_wh = stated_size(image.get("width"), image.get("height"), f"{self.path}, {file.name}")
                sheet = Sheet(self.path, shapes.pop(_id(image["id"]), ()), place, size_wh)
                records.append(make_record(file, header, sheet, ids, findings))
        return Split(split, self.path, self.class_names, records)

    def _entries(self, section: str, *keys: str) -> list[dict[str, Any]]:
        entries = self._document.get(section) if isinstance(self._document, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{self.path} is not a COCO or labelme file: it has no list of {section}.")
        for key in keys:
            for position, entry in enumerate(entries):
                if entry.get(key) is None:
                    raise UserError(f"{self.path}: {section}[{position}] has no {key!r}.")
        return entries

    def _image_folder(self, split: str, images: list[dict[str, Any]]) -> Path:
        """The nearest of the usual places that holds the photos. Folders of this split come before shared ones."""
        own_names = [self.path.stem, self.path.stem.rpartition("_")[2], *SPELLINGS[split]]
        own = [layout.format(name) for name in own_names for layout in ("{}", "images/{}", "{}/images")]
        roots = (self.path.parent, self.path.parent.parent)
        folders = [root / name for names in (own, ["", "images", "data"]) for root in roots for name in names]
        if split_named(self.path.parent.name):
            folders = [self.path.parent, self.path.parent / "images", *folders]
        files = [written_path(str(image["file_name"])) for image in images[:20]]
        best = max(folders, key=lambda folder: sum((folder / file).is_file() for file in files))
        if files and not any((best / file).is_file() for file in files):
            raise UserError(f"{self.path}: cannot find {files[0]}. Put the photos beside it or in {roots[1] / split}.")
        return best


def _id(value: object) -> str:
    return str(value).removesuffix(".0")


def _shape_of(annotation: dict[str, Any], name: str, index: int) -> Shape:
    parts = _parts_of(annotation["segmentation"]) if annotation.get("segmentation") else ()
    if annotation.get("bbox"):
        x, y, width, height = map(float, annotation["bbox"])
        box = (x, y, x + width, y + height)
    else:
        box = extent(parts)
    return Shape(name, box, parts, annotation.get("iscrowd") in (1, "1"), index)


def _parts_of(segmentation: Any) -> tuple[Part, ...]:
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        if not 0 < height * width <= MOST_PIXELS:
            raise ValueError
        if isinstance(segmentation["counts"], str):
            return (segmentation,)
        packed: Any = run_lengths.fr_py_objects(segmentation, height, width)
        return ({"size": [height, width], "counts": packed["counts"].decode()},)
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    parts = [np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
    if not all(np.isfinite(part).all() for part in parts):
        raise ValueError
    return tuple(part for part in parts if len(part) > 2)
