"""Writing COCO JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from typing_extensions import override

from supermarket.formats.dataset import Dataset
from supermarket.formats.records import Record
from supermarket.formats.shapes import Shape, encode_pixels, rasterise
from supermarket.formats.writers.base import DatasetWriter


class CocoFile:
    """One COCO JSON file, built up photo by photo. Photos, annotations and ``class_names`` are numbered from 1.

    mmdet's writers are part of its metric and its scripts, and need torch, which the ``data`` commands do without.
    """

    def __init__(self, class_names: Sequence[str], description: str | None = None) -> None:
        self._info = {"description": description} if description else {}
        self._category_ids = {name: number for number, name in enumerate(class_names, 1)}
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add_photo(self, file_name: str, size_wh: tuple[int, int]) -> int:
        """List a photo of this size in pixels, and return its id."""
        image_id = len(self._images) + 1
        width, height = size_wh
        self._images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        return image_id

    def add_shapes(self, image_id: int, shapes: Iterable[Shape], **extra_fields: Any) -> None:
        """Annotate a listed photo with shapes in its pixels. Each annotation also gets the ``extra_fields``."""
        image = self._images[image_id - 1]
        for shape in shapes:
            x0, y0, x1, y1 = shape.box
            annotation = {
                "id": len(self._annotations) + 1,
                "image_id": image_id,
                "category_id": self._category_ids[shape.name],
                "bbox": [round(value, 4) for value in (x0, y0, x1 - x0, y1 - y0)],
                "iscrowd": int(shape.crowd),
                **_area_and_outline(shape, (image["width"], image["height"])),
                **extra_fields,
            }
            self._annotations.append(annotation)

    def to_json(self) -> str:
        """The file's text, which is ASCII."""
        categories = [{"id": number, "name": name} for name, number in self._category_ids.items()]
        return json.dumps(
            {"info": self._info, "categories": categories, "images": self._images, "annotations": self._annotations}
        )


def _area_and_outline(shape: Shape, size_wh: tuple[int, int]) -> dict[str, Any]:
    """An annotation's ``area`` and, unless the shape is only a box, its ``segmentation``."""
    if not shape.parts:
        x0, y0, x1, y1 = shape.box
        return {"area": round((x1 - x0) * (y1 - y0), 2)}
    polygons = [part for part in shape.parts if isinstance(part, np.ndarray)]
    if len(polygons) < len(shape.parts):  # COCO cannot mix polygons with run lengths.
        pixels = rasterise([shape], size_wh, {shape.name: 1})
        return {"area": int(pixels.sum()), "segmentation": encode_pixels(pixels)}
    area = sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons)
    return {"area": round(area, 2), "segmentation": [polygon.round(4).ravel().tolist() for polygon in polygons]}


class CocoWriter(DatasetWriter):
    """Writes a dataset's boxes and outlines to ``annotations/SPLIT.json``."""

    def __init__(self, dataset: Dataset, folder: Path, link: bool = False) -> None:
        super().__init__(dataset, folder, link)
        self._files: dict[str, CocoFile] = defaultdict(lambda: CocoFile(self.class_names))

    @override
    def add(self, split: str, photo: Path, record: Record) -> None:
        if record.mask and not self.has_only_masks:
            self.lost["class masks beside the boxes"] += 1
        file = self._files[split]
        image_id = file.add_photo(photo.name, record.size_wh)
        file.add_shapes(image_id, self.objects(record))

    @override
    def finish(self, splits: list[str]) -> None:
        (self.folder / "annotations").mkdir()
        for split in splits:
            (self.folder / "annotations" / f"{split}.json").write_text(self._files[split].to_json())
