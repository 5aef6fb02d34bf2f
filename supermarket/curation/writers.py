"""Writing a dataset as COCO, YOLO or masks, and counting what the target cannot hold."""

import json
import shutil
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.masks import read_mask
from supermarket.formats.images.reading import check_whole, open_encoded, open_image, write_image
from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.records import Record
from supermarket.formats.shapes import BACKGROUND, IGNORE_VALUE, Shape, decode_pixels, encode_pixels, extent, rasterise
from supermarket.support.progress import track

_BACKGROUND_NAMES = (BACKGROUND, "_background_")


class Writer(ABC):
    """Photos go to ``images/SPLIT``, byte for byte, or as symbolic links with ``link``."""

    def __init__(self, dataset: Dataset, folder: Path, link: bool = False) -> None:
        self.dataset, self.folder, self.link = dataset, folder, link
        self.lost: Counter[str] = Counter()
        self.has_masks = any(record.mask for record in dataset.records)
        self.only_masks = self.has_masks and not dataset.class_names
        self.names = dataset.class_names
        if self.only_masks:
            self.names = tuple(name for name in dataset.mask_legend.names if name not in _BACKGROUND_NAMES)
        self.ids = {name: index for index, name in enumerate(self.names)}

    def write(self, splits: Mapping[str, Sequence[Record]]) -> None:
        splits = {name: records for name, records in splits.items() if records}
        for split, records in splits.items():
            (self.folder / "images" / split).mkdir(parents=True)
            taken: set[str] = set()
            for record in track(records, f"Writing {split}", len(records)):
                self.add(split, self._copy_photo(record.image, split, taken), record)
        self.finish(list(splits))

    @abstractmethod
    def add(self, split: str, photo: Path, record: Record) -> None: ...

    @abstractmethod
    def finish(self, splits: list[str]) -> None: ...

    def _copy_photo(self, image: Path, split: str, taken: set[str]) -> Path:
        check_whole(image)
        stems = (image.stem if number == 1 else f"{image.stem}_{number}" for number in count(1))
        stem = next(stem for stem in stems if stem.casefold() not in taken)
        taken.add(stem.casefold())
        target = self.folder / "images" / split / f"{stem}{image.suffix}"
        if image.suffix.lower() == ".json":
            with open_encoded(image) as embedded:
                target = target.with_suffix(f".{open_image(embedded, image).format}".lower().replace("jpeg", "jpg"))
                embedded.seek(0)
                target.write_bytes(embedded.read())
        elif self.link:
            target.symlink_to(image)
        else:
            shutil.copyfile(image, target)
        return target

    def objects(self, record: Record) -> list[Shape]:
        """The photo's objects. From a set of masks alone, each connected area of a class is one."""
        shapes = list(self._areas(record)) if self.only_masks and record.mask else record.shapes(self.names)
        objects = [shape for shape in shapes if shape.name in self.ids]
        self.lost["areas marked as ignored or erased"] += len(shapes) - len(objects)
        return objects

    def _areas(self, record: Record) -> Iterator[Shape]:
        legend = self.dataset.mask_legend
        mask = read_mask(record, legend)
        self.lost["masks' ignored pixels"] += int((mask == IGNORE_VALUE).sum())
        for value, name in enumerate(legend.names):
            if name in self.ids:
                areas, area_ids = cv2.connectedComponents((mask == value).astype(np.uint8))
                for area in range(1, areas):
                    parts = (encode_pixels(area_ids == area),)
                    yield Shape(name, extent(parts), parts)

    def write_stored_mask(self, split: str, photo: Path, record: Record) -> None:
        if record.mask:
            write_image(
                self.folder / "masks" / split / f"{photo.stem}.png", read_mask(record, self.dataset.mask_legend)
            )

    def write_yaml(self, splits: list[str], **fields: Any) -> None:
        description = {**{split: f"images/{split}" for split in splits}, **fields}
        (self.folder / "data.yaml").write_text(
            yaml.safe_dump(description, sort_keys=False, allow_unicode=True), encoding="utf-8"
        )


class CocoWriter(Writer):
    def __init__(self, dataset: Dataset, folder: Path, link: bool = False) -> None:
        super().__init__(dataset, folder, link)
        self._images: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._annotations: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add(self, split: str, photo: Path, record: Record) -> None:
        images, annotations = self._images[split], self._annotations[split]
        images.append(
            {"id": len(images) + 1, "file_name": photo.name, "width": record.size_wh[0], "height": record.size_wh[1]}
        )
        self.lost["class masks beside the boxes"] += bool(record.mask and not self.only_masks)
        for shape in self.objects(record):
            x0, y0, x1, y1 = shape.box
            annotation = {"id": len(annotations) + 1, "image_id": len(images), "category_id": self.ids[shape.name] + 1}
            bbox = [round(value, 4) for value in (x0, y0, x1 - x0, y1 - y0)]
            annotations.append(
                {**annotation, "bbox": bbox, "iscrowd": int(shape.crowd), **_coco_outline(shape, record)}
            )

    def finish(self, splits: list[str]) -> None:
        categories = [{"id": index + 1, "name": name} for name, index in self.ids.items()]
        (self.folder / "annotations").mkdir()
        for split in splits:
            document = {
                "info": {},
                "categories": categories,
                "images": self._images[split],
                "annotations": self._annotations[split],
            }
            (self.folder / "annotations" / f"{split}.json").write_text(json.dumps(document))


def _coco_outline(shape: Shape, record: Record) -> dict[str, Any]:
    polygons = [part for part in shape.parts if isinstance(part, np.ndarray)]
    if not shape.parts:
        return {"area": round((shape.box[2] - shape.box[0]) * (shape.box[3] - shape.box[1]), 2)}
    if len(polygons) < len(shape.parts):
        pixels = rasterise([shape], record.size_wh, {shape.name: 1})
        return {"area": int(pixels.sum()), "segmentation": encode_pixels(pixels)}
    area = sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons)
    return {"area": round(area, 2), "segmentation": [polygon.round(4).ravel().tolist() for polygon in polygons]}


class YoloWriter(Writer):
    def add(self, split: str, photo: Path, record: Record) -> None:
        shapes = self.objects(record)
        self.lost["crowd regions"] += sum(shape.crowd for shape in shapes)
        rows = [
            format_row(self.ids[shape.name], self._as_row(shape, record), record.size_wh)
            for shape in shapes
            if not shape.crowd
        ]
        (self.folder / "labels" / split).mkdir(parents=True, exist_ok=True)
        (self.folder / "labels" / split / f"{photo.stem}.txt").write_text("".join(rows))
        self.write_stored_mask(split, photo, record)

    def _as_row(self, shape: Shape, record: Record) -> Shape:
        """A row is one polygon or one box. The box is what detectors learn, so an outline that would move it goes."""
        if not shape.parts:
            return shape
        polygon = shape.parts[0] if len(shape.parts) == 1 else None
        if isinstance(polygon, dict):
            polygon = self._traced(decode_pixels(polygon))
        if polygon is None:
            self.lost["outlines in several pieces (their boxes are kept)"] += 1
            return shape._replace(parts=())
        polygon = polygon.clip(0, record.size_wh)
        drawn, box = np.reshape(extent([polygon]), (2, 2)), np.reshape(shape.box, (2, 2))
        if np.abs(drawn - box).max() > 1.5 or (drawn[0] == drawn[1]).any():
            self.lost["outlines that differ from their boxes (the boxes are kept)"] += 1
            return shape._replace(parts=())
        # Tools round boxes to whole pixels; stretching the outline by that pixel keeps both.
        return shape._replace(parts=(box[0] + (polygon - drawn[0]) * (box[1] - box[0]) / (drawn[1] - drawn[0]),))

    def _traced(self, pixels: np.ndarray) -> np.ndarray | None:
        contours, hierarchy = cv2.findContours(pixels.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        outer = [contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] < 0]
        if len(outer) != 1 or len(outer[0]) < 3:
            return None
        self.lost["holes in outlines"] += len(contours) - 1
        return outer[0].reshape(-1, 2).astype(np.float64)

    def finish(self, splits: list[str]) -> None:
        masks = (
            {"mask_names": list(self.dataset.mask_legend.names), "ignore_value": IGNORE_VALUE} if self.has_masks else {}
        )
        self.write_yaml(splits, names=list(self.names), **masks)


class MaskWriter(Writer):
    """Keeps a dataset's own masks. Without any, it paints each class as its id plus one over a background of 0."""

    def __init__(self, dataset: Dataset, folder: Path, link: bool = False) -> None:
        super().__init__(dataset, folder, link)
        self._mask_names = (
            dataset.mask_legend.names if self.has_masks else tuple(dict.fromkeys([BACKGROUND, *self.names]))
        )
        self._values = {name: value for value, name in enumerate(self._mask_names)}
        if len(self._values) > IGNORE_VALUE:
            raise UserError(f"A PNG mask holds {IGNORE_VALUE - 1} classes, and {dataset.path} has {len(self.names)}.")

    def add(self, split: str, photo: Path, record: Record) -> None:
        if self.has_masks:
            self.write_stored_mask(split, photo, record)
            self.lost["boxes beside the masks"] += len(record.labels)
        else:
            mask = rasterise(record.shapes(self.names), record.size_wh, self._values)
            write_image(self.folder / "masks" / split / f"{photo.stem}.png", mask)
            self.lost["objects' own boxes (their pixels are kept, by class)"] += len(record.labels)

    def finish(self, splits: list[str]) -> None:
        self.write_yaml(splits, mask_names=list(self._mask_names), ignore_value=IGNORE_VALUE)


WRITERS: dict[str, type[Writer]] = {"coco": CocoWriter, "yolo": YoloWriter, "masks": MaskWriter}
