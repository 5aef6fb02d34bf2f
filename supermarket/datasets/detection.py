"""Photos with boxes, in any format that ``supermarket.formats`` reads, for the Runner."""

import logging
import math
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.compat.upstream import DetDataSample
from supermarket.datasets.photo_dataset import PhotoDataset, Sample
from supermarket.datasets.rarity import repeat_factors
from supermarket.evaluation.detection import scoring_filter
from supermarket.formats.dataset import read_split
from supermarket.formats.records import Record
from supermarket.registry import DATASETS
from supermarket.runtime.processing.letterbox import scaled_size
from supermarket.support.memory import collector_paused

logger = logging.getLogger(__name__)


@DATASETS.register_module()
class DetectionDataset(PhotoDataset):
    """One ``split`` of the dataset at ``path``, as photos with boxes.

    A pipeline gets mmdet's ``gt_bboxes``, ``(n, 4)`` float32 ``x0, y0, x1, y1`` in the pixels of ``img``, and
    ``gt_bboxes_labels``, ``(n,)`` int64. Crowd regions are not among them. Its ``input_size`` is the side of a square.

    ``class_names`` and ``leave_out`` are as for ``read_split``. ``rarity_power`` is the power of ``repeat_factors``,
    and 0 draws all photos equally often. ``img_size`` and ``loading`` go to ``PhotoDataset``.
    """

    @collector_paused()
    def __init__(
        self,
        path: str | PathLike[str],
        split: str,
        img_size: int,
        class_names: Sequence[str] | None = None,
        leave_out: Sequence[str] = (),
        rarity_power: float = 0.0,
        **loading: Any,
    ) -> None:
        photos = read_split(path, split, class_names, leave_out)
        logger.info("%s", photos.summary())
        self.box_filter = scoring_filter(photos)
        self.photos_per_class = photos.photos_per_class()
        weights = repeat_factors([record.labels for record in photos.records], self.photos_per_class, rarity_power)
        # Bytes and text pickle ten times as fast as arrays and paths.
        rows = [
            {"arrays": (record.boxes.tobytes(), record.labels.tobytes(), record.crowd.tobytes())}
            for record in photos.records
        ]
        super().__init__(photos, rows, weights, {"classes": photos.class_names}, img_size, **loading)

    def record(self, index: int) -> Record:
        """A photo's path and boxes at its full size, without outlines or a mask. The arrays are read-only."""
        info = self.get_data_info(index)
        boxes, labels, crowd = info["arrays"]
        return Record(
            image=Path(info["img_path"]),
            size_wh=info["size_wh"],
            boxes=np.frombuffer(boxes, np.float32).reshape(-1, 4),
            labels=np.frombuffer(labels, np.int64),
            crowd=np.frombuffer(crowd, bool),
        )

    @override
    def plain_sample(self, index: int) -> Sample:
        record = self.record(index)
        return {
            "img": self.photos[index],
            "gt_bboxes": scaled_boxes(record, self.img_size),
            "gt_bboxes_labels": record.labels[~record.crowd],
        }

    @override
    def pipeline_settings(self) -> Sample:
        return {"input_size": math.ceil(self.img_size / self.stride) * self.stride}

    @override
    def data_sample(self, index: int, metainfo: dict[str, Any]) -> DetDataSample:
        return DetDataSample(metainfo=metainfo, record=self.record(index), box_filter=self.box_filter)


def scaled_boxes(record: Record, img_size: int) -> np.ndarray:
    """A photo's ``(n, 4)`` boxes once its longer side is scaled to ``img_size``, without crowd regions."""
    scale_xy = np.divide(scaled_size(record.size_wh, img_size), record.size_wh, dtype=np.float32)
    return record.boxes[~record.crowd] * np.tile(scale_xy, 2)


def scaled_box_sizes(records: Iterable[Record], img_size: int) -> np.ndarray:
    """The ``(n, 2)`` widths and heights of all the photos' ``scaled_boxes``, each at least one pixel."""
    boxes = np.concatenate([scaled_boxes(record, img_size) for record in records])
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
