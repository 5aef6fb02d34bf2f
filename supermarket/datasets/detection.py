"""Photos with boxes, in any format that ``supermarket.formats`` reads, for the Runner."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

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
    """A pipeline gets mmdet's ``gt_bboxes`` (``x0, y0, x1, y1``) and ``gt_bboxes_labels``. Its input is square."""

    @collector_paused()
    def __init__(
        self,
        path: str,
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
        info = self.get_data_info(index)
        boxes, labels, crowd = map(np.frombuffer, info["arrays"], (np.float32, np.int64, bool))
        return Record(Path(info["img_path"]), info["size_wh"], boxes.reshape(-1, 4), labels, crowd)

    def plain_sample(self, index: int) -> Sample:
        record = self.record(index)
        return {
            "img": self.photos[index],
            "gt_bboxes": scaled_boxes(record, self.img_size),
            "gt_bboxes_labels": record.labels[~record.crowd],
        }

    def pipeline_settings(self) -> Sample:
        return {"input_size": self.img_size + -self.img_size % self.stride}

    def data_sample(self, index: int, metainfo: dict[str, Any]) -> DetDataSample:
        return DetDataSample(metainfo=metainfo, record=self.record(index), box_filter=self.box_filter)


def scaled_boxes(record: Record, img_size: int) -> np.ndarray:
    """A photo's boxes at the training size. Crowd regions are not trained on."""
    return record.boxes[~record.crowd] * np.divide(
        scaled_size(record.size_wh, img_size) * 2, record.size_wh * 2, dtype=np.float32
    )


def scaled_box_sizes(records: Iterable[Record], img_size: int) -> np.ndarray:
    boxes = np.concatenate([scaled_boxes(record, img_size) for record in records])
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
