"""A labelled dataset, in any format that ``supermarket.formats`` reads, for the Runner."""

import logging
import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.structures import DetDataSample
from mmengine.dataset import BaseDataset

from supermarket.datasets.photo_store import PhotoStore
from supermarket.datasets.samplers import Ticket
from supermarket.evaluation.detection import scoring_protocol
from supermarket.formats.dataset import read_split
from supermarket.formats.records import Record
from supermarket.registry import DATASETS
from supermarket.runtime.letterbox import Letterbox, scaled_size

logger = logging.getLogger(__name__)


@DATASETS.register_module()
class DetectionDataset(BaseDataset):
    """Training samples pass through ``pipeline``; with ``test_mode`` they are letterboxed as in prediction.

    A pipeline gets mmdet's keys: ``img`` (BGR, its longer side ``img_size``), ``gt_bboxes`` (``x0, y0, x1, y1``) and
    ``gt_bboxes_labels``. It also gets ``dataset``, ``input_size`` and ``mixing``, which is false in the last epochs.
    The global random generators are seeded for each sample.
    """

    def __init__(
        self,
        path: str,
        split: str,
        img_size: int,
        class_names: Sequence[str] | None = None,
        leave_out: Sequence[str] = (),
        pipeline: Sequence[Any] = (),
        stride: int = 32,
        cache_gb: float = 2.0,
        test_mode: bool = False,
    ) -> None:
        self.img_size, self.stride = img_size, stride
        self._split = read_split(path, split, class_names, leave_out)
        self.protocol = scoring_protocol(self._split)
        cache_bytes = cache_gb * 2**30 / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self.photos = PhotoStore(self._split.records, img_size, cache_bytes, exact=test_mode)
        logger.info("%s", self._split.summary())
        if cache_gb and not self.photos.cached:
            logger.info(
                "Its %.1f GB of pixels exceed cache_gb, so photos are read as needed.", self.photos.size_bytes / 2**30
            )
        super().__init__(metainfo={"classes": self._split.class_names}, pipeline=list(pipeline), test_mode=test_mode)
        # From here on records are serialised in one array, which workers read without copying pages.
        del self._split

    def load_data_list(self) -> list[dict[str, Any]]:
        return [{"record": record} for record in self._split.records]

    def record(self, index: int) -> Record:
        return self.get_data_info(index)["record"]

    def letterbox(self, index: int) -> Letterbox:
        return Letterbox.fit(self.record(index).size_wh, self.img_size, self.stride)

    def scaled_labels(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A photo's boxes at the training size, and their classes. Crowd regions are not trained on."""
        record = self.record(index)
        scale = np.divide(scaled_size(record.size_wh, self.img_size) * 2, record.size_wh * 2, dtype=np.float32)
        return record.boxes[~record.crowd] * scale, record.labels[~record.crowd]

    def plain_sample(self, index: int) -> dict[str, Any]:
        boxes, labels = self.scaled_labels(index)
        input_size = self.img_size + -self.img_size % self.stride
        return {
            "img": self.photos[index],
            "gt_bboxes": boxes,
            "gt_bboxes_labels": labels,
            "dataset": self,
            "input_size": input_size,
            "mixing": True,
        }

    def __getitem__(self, ticket: Ticket | int) -> dict[str, Any]:
        if not isinstance(ticket, Ticket):
            return self._test_sample(ticket) if self.test_mode else self[Ticket(ticket, np.random.randint(2**31), True)]
        np.random.seed(ticket.seed)
        random.seed(ticket.seed)
        sample = self.pipeline({**self.plain_sample(ticket.photo), "mixing": ticket.mixing})
        return {key: sample[key] for key in ("img", "gt_bboxes", "gt_bboxes_labels")}

    def _test_sample(self, index: int) -> dict[str, Any]:
        record, letterbox = self.record(index), self.letterbox(index)
        sample = DetDataSample(
            metainfo={"img_id": index, "img_path": str(record.image), "ori_shape": record.size_wh[::-1]}
        )
        sample.set_data({"record": record, "letterbox": letterbox, "protocol": self.protocol})
        return {"img": letterbox.apply(self.photos[index]), "data_sample": sample}
