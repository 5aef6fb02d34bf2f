"""COCO datasets: one JSON file per split, as COCO, CVAT, Roboflow, Label Studio and Azure write it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from hotcoco import mask as run_lengths
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.limits import COCO_FILE_MB, MAX_PIXELS
from supermarket.formats.names import class_list
from supermarket.formats.readers.common.listing import Listing, ListingReader
from supermarket.formats.readers.common.photo_labels import MAX_NORMALISED, PhotoLabels, scaled_parts, stated_size
from supermarket.formats.readers.common.text_files import EntryPlaces, read_json
from supermarket.formats.shapes import Part, Shape, box_shape, extent

BRUSH_MASKS = "crowd-marked masks taken as objects, as CVAT marks every brush mask as a crowd"
FRACTIONS = "boxes taken as fractions of their photo, as no coordinate in the file is larger"
# Label Studio's YOLO export lists its classes, as categories, in notes.json.
_NOT_BOXES = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_", "notes.json")


class CocoReader(ListingReader):
    """Reads COCO's JSON. A split's classes are its file's categories, in the order of their ids.

    mmdet's ``CocoDataset`` is not used: it imports torch, and refuses a file in which two annotations share an id.
    """

    format = "COCO"
    suffix = ".json"
    lists_classes = True

    @classmethod
    @override
    def recognises(cls, file: Path, ends: str) -> bool:
        has_keys = re.search(r'"(categories|category_id|file_name)"', ends)
        return bool(has_keys) and '"shapes"' not in ends and not ends.startswith("[")

    @classmethod
    @override
    def files_in(cls, path: Path) -> list[Path]:
        return [file for file in super().files_in(path) if file == path or not file.name.startswith(_NOT_BOXES)]

    @override
    def parse(self, file: Path) -> list[Listing]:
        coco = _CocoFile(file, self._name_of, self.findings)
        photo_names = [str(image["file_name"]) for image in coco.images]
        return [Listing(file, coco.class_names, photo_names, coco.read_labels)]


class _CocoFile:
    """One JSON file. ``name_of`` takes a category's name and id, and gives its class's name."""

    def __init__(self, path: Path, name_of: Callable[[str, str], str], findings: Findings) -> None:
        self.path = path
        self._findings = findings
        self._document = read_json(path, COCO_FILE_MB)
        self._place = EntryPlaces(path, rb'"image_id"\s*:', "annotations")
        categories = self._entries("categories", "id")
        # Ids are compared as text, since some tools write 1 in one list and "1" in another.
        stated = {_id(category["id"]): category.get("name") for category in categories}
        if len(stated) < len(categories):
            raise UserError(f"{path}: two categories share an id.")
        self._names = {key: name_of("" if name is None else str(name), key) for key, name in stated.items()}
        # Shorter ids first, so that "9" comes before "10".
        in_order = sorted(self._names.keys() - self._headings(categories), key=lambda key: (len(key), key))
        self.class_names = class_list(dict.fromkeys(self._names[key] for key in in_order), path)
        self.images = self._entries("images", "id", "file_name")

    def read_labels(self) -> list[PhotoLabels | None]:
        """The labels of each of ``images``."""
        shapes = self._shapes_by_image()
        in_fractions = _are_fractions(shape for drawn in shapes.values() for shape in drawn)
        all_labels: list[PhotoLabels | None] = []
        for image in self.images:
            size_wh = (0, 0)
            with self._findings.carrying_on():
                size_wh = stated_size(image.get("width"), image.get("height"), f"{self.path}, {image['file_name']}")
            labels = PhotoLabels(self.path, shapes[_id(image["id"])], self._place, size_wh)
            all_labels.append(self._from_fractions(labels) if in_fractions else labels)
        return all_labels

    def _headings(self, categories: list[dict[str, Any]]) -> set[str]:
        """The ids of the categories that are no classes.

        Roboflow lists the project's name as a category, which is the others' supercategory and has no boxes.
        """
        headings = set()
        for category in categories:
            is_top = category.get("supercategory") in (None, "", "none")
            if is_top and category.get("name") and len(categories) > 1:
                others = (other for other in categories if other is not category)
                if all(other.get("supercategory") == category["name"] for other in others):
                    headings.add(_id(category["id"]))
        if headings and "annotations" in self._document:
            headings -= {_id(annotation.get("category_id")) for annotation in self._entries("annotations")}
        return headings

    def _shapes_by_image(self) -> dict[str, list[Shape]]:
        image_ids = {_id(image["id"]) for image in self.images}
        if len(image_ids) < len(self.images):
            raise UserError(f"{self.path}: two images share an id, so their boxes cannot be told apart.")
        self._document = self._document or read_json(self.path, COCO_FILE_MB)
        annotations = self._entries("annotations")
        self._document = None  # It may take gigabytes, so it is read again if it is needed again.
        shapes = defaultdict(list)
        for index, annotation in enumerate(annotations):
            annotations[index] = {}  # Frees a million entries as their shapes are made.
            image_id = _id(annotation.get("image_id"))
            category_id = _id(annotation.get("category_id"))
            if image_id not in image_ids or category_id not in self._names:
                missing = f"image {image_id}" if category_id in self._names else f"category {category_id}"
                self._findings.error(f"{self._place(index)} refers to {missing}, which is not listed.")
                continue
            try:
                shapes[image_id].append(self._shape_of(annotation, self._names[category_id], index))
            except (TypeError, ValueError, LookupError):
                self._findings.error(
                    f"{self._place(index)} needs a bbox of four numbers and, if any, a sound segmentation."
                )
        return shapes

    def _shape_of(self, annotation: dict[str, Any], name: str, index: int) -> Shape:
        parts = _parts_of(annotation["segmentation"]) if annotation.get("segmentation") else ()
        if annotation.get("bbox"):
            x, y, width, height = map(float, annotation["bbox"])
            box = (x, y, x + width, y + height)
        else:
            box = extent(parts)
        crowd = annotation.get("iscrowd") in (1, "1")
        # CVAT adds `attributes` to COCO's keys.
        attributes = annotation.get("attributes")
        if isinstance(attributes, dict):
            if not parts and attributes.get("rotation"):
                return box_shape(name, box, float(attributes["rotation"]), index)._replace(crowd=crowd)
            if crowd and parts and isinstance(parts[0], dict) and attributes.get("is_crowd") not in (True, "true"):
                self._findings.note(BRUSH_MASKS, partial(self._place, index))
                crowd = False
        return Shape(name, box, parts, crowd, index)

    def _from_fractions(self, labels: PhotoLabels) -> PhotoLabels:
        for shape in labels.shapes:
            self._findings.note(FRACTIONS, partial(self._place, shape.at))
        if not all(labels.stated_wh):
            return labels._replace(normalised=True)
        width, height = labels.stated_wh
        shapes = []
        for shape in labels.shapes:
            x0, y0, x1, y1 = shape.box
            box = (x0 * width, y0 * height, x1 * width, y1 * height)
            shapes.append(shape._replace(box=box, parts=scaled_parts(shape, labels.stated_wh)))
        return labels._replace(shapes=shapes)

    def _entries(self, section: str, *keys: str) -> list[dict[str, Any]]:
        """The entries of a top-level list, such as ``images``. Raises ``UserError`` if one lacks any of ``keys``."""
        entries = self._document.get(section) if isinstance(self._document, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{self.path} is not a COCO or labelme file: it has no list of {section}.")
        for key in keys:
            for position, entry in enumerate(entries):
                if entry.get(key) is None:
                    raise UserError(f"{self.path}: {section}[{position}] has no {key!r}.")
        return entries


def _id(value: object) -> str:
    return str(value).removesuffix(".0")


def _are_fractions(shapes: Iterable[Shape]) -> bool:
    return all(max(shape.box) <= MAX_NORMALISED for shape in shapes)


def _parts_of(segmentation: Any) -> tuple[Part, ...]:
    """An annotation's polygons or its run-length mask. Raises ``ValueError`` if they are not sound."""
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        if not 0 < height * width <= MAX_PIXELS:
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
