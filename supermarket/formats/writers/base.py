"""What the writers of whole datasets share."""

import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from supermarket.formats.dataset import Dataset
from supermarket.formats.images.masks import read_mask
from supermarket.formats.images.reading import check_whole, open_encoded, open_image, write_image
from supermarket.formats.records import Record
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME, IGNORE_VALUE, Shape, encode_pixels, outlined_shape
from supermarket.support.progress import track


class DatasetWriter(ABC):
    """Writes photos of ``dataset``, with their labels, into the empty ``folder``.

    Photos go to ``images/SPLIT``, byte for byte, or as symbolic links with ``link``. Afterwards, ``lost`` counts what
    the format could not hold, by kind.
    """

    def __init__(self, dataset: Dataset, folder: Path, link: bool = False) -> None:
        self.dataset = dataset
        self.folder = folder
        self.link = link
        self.lost: Counter[str] = Counter()
        self.has_masks = any(record.mask for record in dataset.records)
        self.has_only_masks = self.has_masks and not dataset.class_names
        # The classes of objects. Those of a set of masks alone are its masks' classes.
        self.class_names = dataset.class_names
        if self.has_only_masks:
            mask_names = dataset.mask_legend.names
            self.class_names = tuple(name for name in mask_names if name not in (BACKGROUND, BACKGROUND_NAME))
        self.class_ids = {name: index for index, name in enumerate(self.class_names)}

    def write(self, splits: Mapping[str, Sequence[Record]]) -> None:
        """Write these records of the dataset, by the name of their split. An empty split is left out."""
        splits = {name: records for name, records in splits.items() if records}
        for split, records in splits.items():
            (self.folder / "images" / split).mkdir(parents=True)
            taken_stems: set[str] = set()
            for record in track(records, f"Writing {split}", len(records)):
                photo = self._copy_photo(record.image, split, taken_stems)
                self.add(split, photo, record)
        self.finish(list(splits))

    @abstractmethod
    def add(self, split: str, photo: Path, record: Record) -> None:
        """Write or collect the labels of ``record``, whose photo has been copied to ``photo``."""

    @abstractmethod
    def finish(self, splits: list[str]) -> None:
        """Write the files that describe these splits, once all their photos have been added."""

    def objects(self, record: Record) -> list[Shape]:
        """The photo's objects. From a set of masks alone, each connected area of a class is one."""
        shapes: Sequence[Shape]
        if self.has_only_masks and record.mask:
            shapes = list(self._connected_areas(record))
        else:
            shapes = record.shapes(self.class_names)
        objects = [shape for shape in shapes if shape.name in self.class_ids]
        self.lost["areas marked as ignored or erased"] += len(shapes) - len(objects)
        return objects

    def write_mask(self, split: str, photo: Path, mask: np.ndarray) -> None:
        """Write the ``(height, width)`` uint8 class ids of ``photo`` to ``masks/SPLIT``."""
        write_image(self.folder / "masks" / split / f"{photo.stem}.png", mask)

    def copy_mask(self, split: str, photo: Path, record: Record) -> None:
        """Write the record's own mask as class ids, if it has one."""
        if record.mask:
            self.write_mask(split, photo, read_mask(record, self.dataset.mask_legend))

    def write_yaml(self, splits: list[str], **fields: Any) -> None:
        """Write ``data.yaml``, with each split's folder and then ``fields``."""
        description = {split: f"images/{split}" for split in splits} | fields
        text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True)
        (self.folder / "data.yaml").write_text(text, encoding="utf-8")

    def _copy_photo(self, image: Path, split: str, taken_stems: set[str]) -> Path:
        """Copy or link a photo under a stem that no other photo of the split has, and return its new path."""
        check_whole(image)
        stem = image.stem
        number = 1
        while stem.casefold() in taken_stems:
            number += 1
            stem = f"{image.stem}_{number}"
        taken_stems.add(stem.casefold())
        target = self.folder / "images" / split / f"{stem}{image.suffix}"
        if image.suffix.lower() == ".json":  # A labelme file that holds its photo.
            with open_encoded(image) as embedded:
                image_format = str(open_image(embedded, image).format).lower()
                target = target.with_suffix(".jpg" if image_format == "jpeg" else f".{image_format}")
                embedded.seek(0)
                target.write_bytes(embedded.read())
        elif self.link:
            target.symlink_to(image)
        else:
            shutil.copyfile(image, target)
        return target

    def _connected_areas(self, record: Record) -> Iterator[Shape]:
        legend = self.dataset.mask_legend
        mask = read_mask(record, legend)
        self.lost["masks' ignored pixels"] += int(np.count_nonzero(mask == IGNORE_VALUE))
        for value, name in enumerate(legend.names):
            if name in self.class_ids:
                id_count, area_ids = cv2.connectedComponents((mask == value).astype(np.uint8))
                for area_id in range(1, id_count):  # 0 is everything else.
                    yield outlined_shape(name, encode_pixels(area_ids == area_id))
