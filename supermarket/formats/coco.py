"""COCO datasets: one JSON file per split."""

import json
import re
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.image_header import read_header
from supermarket.formats.paths import absolute, spellings, written_path
from supermarket.formats.records import Record, Split, repaired

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|validation|valid|val|test)(?![a-z])", re.IGNORECASE)
_SPLIT_FOLDER = re.compile(rf"{_SPLIT_WORD.pattern}\d*", re.IGNORECASE)
_NOT_BOXES = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_", ".")


def _split_of(file: Path) -> str | None:
    """The split that a file's name, or else its folder's, speaks of."""
    word = _SPLIT_WORD.search(file.stem) or _SPLIT_FOLDER.fullmatch(file.parent.name)
    return spellings(word[1].lower())[0] if word else None


def annotation_files(folder: Path) -> list[Path]:
    """JSON files of a split, at most one folder down."""
    files = sorted([*folder.glob("*.json"), *folder.glob("*/*.json")])
    return [file for file in files if _split_of(file) and not file.name.startswith(_NOT_BOXES)]


class CocoReader:
    """``path`` is the dataset's folder, or one split's JSON file; the others are then found by their names."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        files = self._files_of("train") or self._files_of("val") or [self.path]
        return _CocoFile(files[0]).class_names

    def read(self, split: str) -> Split:
        files = self._files_of(spellings(split)[0])
        if not files:
            raise UserError(
                f"{self.path} has no {split} split: no COCO file there has '{split}' in its name or its folder's."
            )
        if len(files) > 1:
            raise UserError(f"Both {files[0]} and {files[1]} could be the {split} split. Pass one of them as --data.")
        return _CocoFile(files[0]).read(split)

    def _files_of(self, split: str) -> list[Path]:
        if self.path.is_dir():
            return [file for file in annotation_files(self.path) if _split_of(file) == split]
        if _split_of(self.path) in (split, None):
            # A file that names no split can be scored, but training and validating on it would flatter the model.
            return [] if split == "train" and _split_of(self.path) is None else [self.path]

        def pattern(file: Path) -> tuple[str, str]:
            return _SPLIT_WORD.sub("*", file.parent.name), _SPLIT_WORD.sub("*", file.name)

        nearby = sorted({*annotation_files(self.path.parent), *annotation_files(self.path.parent.parent)})
        return [file for file in nearby if _split_of(file) == split and pattern(file) == pattern(self.path)]


class _CocoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._document = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}.") from error
        categories = self._entries("categories", "id", "name")
        # Ids are compared as text, since some tools write 1 in one list and "1" in another.
        self._names = {str(category["id"]): str(category["name"]) for category in categories}
        if len(self._names) < len(categories):
            raise UserError(f"{path}: two categories share an id.")
        in_order = sorted(self._names, key=lambda category_id: (len(category_id), category_id))
        self.class_names = tuple(dict.fromkeys(self._names[category_id] for category_id in in_order))

    def read(self, split: str) -> Split:
        images = self._entries("images", "id", "file_name")
        image_ids = {str(image["id"]) for image in images}
        if len(image_ids) < len(images):
            raise UserError(f"{self.path}: two images share an id, so their boxes cannot be told apart.")
        labels = {category_id: self.class_names.index(name) for category_id, name in self._names.items()}
        rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
        for position, annotation in enumerate(self._entries("annotations", "image_id", "category_id")):
            image_id, category_id = str(annotation["image_id"]), str(annotation["category_id"])
            if image_id not in image_ids or category_id not in labels:
                missing = f"image {image_id}" if category_id in labels else f"category {category_id}"
                raise UserError(f"{self.path}: annotations[{position}] refers to {missing}, which is not listed.")
            try:
                box = _box_of(annotation)
            except (TypeError, ValueError, KeyError, IndexError) as error:
                raise UserError(f"{self.path}: annotations[{position}] needs a bbox of four numbers.") from error
            rows[image_id].append((*box, labels[category_id], annotation.get("iscrowd") in (1, "1")))
        folder = self._image_folder(split, images)
        repairs: Counter[str] = Counter()
        records = [repaired(self._record(folder, image, rows[str(image["id"])]), repairs) for image in images]
        return Split(split, self.path, self.class_names, records, repairs)

    def _entries(self, section: str, *keys: str) -> list[dict[str, Any]]:
        entries = self._document.get(section) if isinstance(self._document, dict) else None
        if not isinstance(entries, list):
            raise UserError(f"{self.path} is not a COCO file: it has no list of {section}.")
        for position, entry in enumerate(entries):
            for key in keys:
                if not isinstance(entry, dict) or entry.get(key) is None:
                    raise UserError(f"{self.path}: {section}[{position}] has no {key!r}.")
        return entries

    def _image_folder(self, split: str, images: list[dict[str, Any]]) -> Path:
        """The nearest of the usual places that holds the photos. Folders of this split come before shared ones."""
        own_names = [self.path.stem, self.path.stem.rpartition("_")[2], *spellings(split)]
        own = [layout.format(name) for name in own_names for layout in ("{}", "images/{}", "{}/images")]
        roots = (self.path.parent, self.path.parent.parent)
        folders = [root / name for names in (own, ["", "images"]) for root in roots for name in names]
        if _SPLIT_FOLDER.fullmatch(self.path.parent.name):
            folders = [self.path.parent, self.path.parent / "images", *folders]
        files = [written_path(str(image["file_name"])) for image in images[:20]]
        best = max(folders, key=lambda folder: sum((folder / file).is_file() for file in files))
        if files and not any((best / file).is_file() for file in files):
            raise UserError(f"{self.path}: cannot find {files[0]}. Put the photos beside it or in {roots[1] / split}.")
        return best

    def _record(self, folder: Path, image: dict[str, Any], rows: list[tuple[float, ...]]) -> Record:
        file = absolute(folder / written_path(str(image["file_name"])))
        header = read_header(file)
        table = np.array(rows, np.float64).reshape(-1, 6)
        # A box dragged backwards has a negative size.
        boxes = np.sort(table[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        if not np.isfinite(boxes).all():
            raise UserError(f"{self.path}: a box of {file.name} has a coordinate that is not a finite number.")
        try:
            stated_wh = (round(float(image.get("width") or 0)), round(float(image.get("height") or 0)))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path}: the width and height of {file.name} are not numbers.") from error
        if all(stated_wh) and stated_wh != header.upright_wh:
            if stated_wh != header.stored_wh:
                raise UserError(
                    f"{self.path} says that {file} is {stated_wh[0]}x{stated_wh[1]}, but it is "
                    f"{header.upright_wh[0]}x{header.upright_wh[1]}. Was it resized or turned after labelling?"
                )
            boxes = header.boxes_upright(boxes)
        return Record(file, header.upright_wh, boxes, table[:, 4].astype(np.int64), table[:, 5].astype(bool))


def _box_of(annotation: dict[str, Any]) -> tuple[float, float, float, float]:
    if annotation.get("bbox"):
        x, y, width, height = map(float, annotation["bbox"])
        return x, y, x + width, y + height
    points = np.concatenate(annotation["segmentation"], dtype=np.float64).reshape(-1, 2)
    return (*points.min(axis=0), *points.max(axis=0))
