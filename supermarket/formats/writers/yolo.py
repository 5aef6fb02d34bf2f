"""Writing a YOLO dataset."""

from pathlib import Path

import cv2
import numpy as np
from typing_extensions import override

from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.records import Record
from supermarket.formats.shapes import IGNORE_VALUE, Shape, decode_pixels, extent
from supermarket.formats.writers.base import DatasetWriter

# Tools round boxes to whole pixels, so an outline this near its box is stretched to fit it.
_MAX_OUTLINE_OFFSET_PX = 1.5


class YoloWriter(DatasetWriter):
    """Writes ``data.yaml``, a text file for each photo in ``labels/SPLIT``, and any masks in ``masks/SPLIT``."""

    @override
    def add(self, split: str, photo: Path, record: Record) -> None:
        rows = []
        for shape in self.objects(record):
            if shape.crowd:
                self.lost["crowd regions"] += 1
            else:
                row_shape = self._as_one_row(shape, record.size_wh)
                rows.append(format_row(self.class_ids[shape.name], row_shape, record.size_wh))
        labels = self.folder / "labels" / split
        labels.mkdir(parents=True, exist_ok=True)
        (labels / f"{photo.stem}.txt").write_text("".join(rows))
        self.copy_mask(split, photo, record)

    @override
    def finish(self, splits: list[str]) -> None:
        names = list(self.class_names)
        if self.has_masks:
            mask_names = list(self.dataset.mask_legend.names)
            self.write_yaml(splits, names=names, mask_names=mask_names, ignore_value=IGNORE_VALUE)
        else:
            self.write_yaml(splits, names=names)

    def _as_one_row(self, shape: Shape, size_wh: tuple[int, int]) -> Shape:
        """The shape as one polygon or one box. Detectors learn the box, so an outline that would move it goes."""
        if not shape.parts:
            return shape
        polygon = shape.parts[0] if len(shape.parts) == 1 else None
        if isinstance(polygon, dict):
            polygon = self._traced(decode_pixels(polygon))
        if polygon is None:
            self.lost["outlines in several pieces (their boxes are kept)"] += 1
            return shape._replace(parts=())
        polygon = polygon.clip(0, size_wh)
        outline_box = np.array(extent([polygon]))
        box = np.array(shape.box)
        outline_wh = outline_box[2:] - outline_box[:2]
        if np.abs(outline_box - box).max() > _MAX_OUTLINE_OFFSET_PX or not outline_wh.all():
            self.lost["outlines that differ from their boxes (the boxes are kept)"] += 1
            return shape._replace(parts=())
        box_wh = box[2:] - box[:2]
        stretched = box[:2] + (polygon - outline_box[:2]) * box_wh / outline_wh
        return shape._replace(parts=(stretched,))

    def _traced(self, pixels: np.ndarray) -> np.ndarray | None:
        """The ``(points, 2)`` polygon around the set pixels, or ``None`` if they are not one piece."""
        contours, hierarchy = cv2.findContours(pixels.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        # An outer contour has no parent. The others are holes.
        outer = [contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] < 0]
        if len(outer) != 1 or len(outer[0]) < 3:
            return None
        self.lost["holes in outlines"] += len(contours) - 1
        return outer[0].reshape(-1, 2).astype(np.float64)
