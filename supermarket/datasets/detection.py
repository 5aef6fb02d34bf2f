"""A labelled dataset, in any format that ``supermarket.formats`` reads, for the Runner."""

import logging
import random
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.structures import DetDataSample
from mmengine.dataset import BaseDataset
from torch.utils.data import get_worker_info

from supermarket.datasets.photo_store import PhotoStore
from supermarket.datasets.rarity import repeat_factors
from supermarket.datasets.samplers import Ticket
from supermarket.evaluation.detection import scoring_protocol
from supermarket.formats.dataset import read_split
from supermarket.formats.records import Record
from supermarket.memory import collector_paused
from supermarket.parallel import map_in_threads
from supermarket.registry import DATASETS
from supermarket.runtime.letterbox import Letterbox, scaled_size

logger = logging.getLogger(__name__)
Sample = dict[str, Any]
_SLOW_TO_READ_PIXELS = 4_000_000


@DATASETS.register_module()
class DetectionDataset(BaseDataset):
    """Training samples pass through ``pipeline``; with ``test_mode`` they are letterboxed as in prediction.

    A pipeline gets mmdet's keys: ``img`` (BGR, its longer side ``img_size``), ``gt_bboxes`` (``x0, y0, x1, y1``) and
    ``gt_bboxes_labels``. It also gets ``input_size``, ``mixing``, which is false in the last epochs, and
    ``draw_partners``, which takes a count and returns that many other samples to mix in.
    The global random generators are seeded for each sample.
    """

    @collector_paused()
    def __init__(
        self,
        path: str,
        split: str,
        img_size: int,
        class_names: Sequence[str] | None = None,
        leave_out: Sequence[str] = (),
        pipeline: Sequence[Any] = (),
        stride: int = 32,
        cache: str = "ram",
        cache_ram_gb: float = 2.0,
        rarity_power: float = 0.0,
        test_mode: bool = False,
    ) -> None:
        self.img_size, self.stride = img_size, stride
        self._split = photos = read_split(path, split, class_names, leave_out)
        logger.info("%s", photos.summary())
        self.protocol = scoring_protocol(photos)
        self.photos = PhotoStore(photos, img_size, test_mode, cache, cache_ram_gb)
        self.photos_per_class = photos.photos_per_class()
        self.photo_weights = repeat_factors(
            [record.labels for record in photos.records], self.photos_per_class, rarity_power
        )
        self._weight_ends = self.photo_weights.cumsum()
        mean_pixels = np.mean([record.size_wh[0] * record.size_wh[1] for record in photos.records])
        self._slow_to_read = not self.photos.cached and mean_pixels >= _SLOW_TO_READ_PIXELS
        super().__init__(metainfo={"classes": photos.class_names}, pipeline=list(pipeline), test_mode=test_mode)
        # From here on records are serialised in one array, which workers read without copying pages.
        del self._split

    def load_data_list(self) -> list[dict[str, Any]]:
        # Bytes and text pickle ten times as fast as arrays and paths.
        return [
            {
                "img_path": str(record.image),
                "size_wh": record.size_wh,
                "arrays": (record.boxes.tobytes(), record.labels.tobytes(), record.crowd.tobytes()),
            }
            for record in self._split.records
        ]

    def record(self, index: int) -> Record:
        info = self.get_data_info(index)
        boxes, labels, crowd = map(np.frombuffer, info["arrays"], (np.float32, np.int64, bool))
        return Record(Path(info["img_path"]), info["size_wh"], boxes.reshape(-1, 4), labels, crowd)

    def letterbox(self, index: int) -> Letterbox:
        return Letterbox.fit(self.get_data_info(index)["size_wh"], self.img_size, self.stride)

    def plain_sample(self, index: int) -> Sample:
        """A photo and its labels at the training size. Its pixels may be the cache's own."""
        record = self.record(index)
        return {
            "img": self.photos[index],
            "gt_bboxes": scaled_boxes(record, self.img_size),
            "gt_bboxes_labels": record.labels[~record.crowd],
        }

    def __getitem__(self, ticket: Ticket | int) -> Sample:
        return self.__getitems__([ticket])[0]

    def __getitems__(self, wanted: Sequence[Any]) -> list[Sample]:
        """A batch, of indices or a ``TicketSampler``'s tickets. Without workers, threads decode its photos."""
        mapped: Any = map if self.photos.cached or get_worker_info() else map_in_threads
        if self.test_mode:
            return list(mapped(self._test_sample, wanted))
        tickets = [
            item if isinstance(item, Ticket) else Ticket(item, np.random.randint(2**31), True) for item in wanted
        ]
        plain = list(mapped(self.plain_sample, [ticket.photo for ticket in tickets]))
        samples = []
        for at, ticket in enumerate(tickets):
            np.random.seed(ticket.seed)
            random.seed(ticket.seed)
            setting = {
                "input_size": self.img_size + -self.img_size % self.stride,
                "mixing": ticket.mixing,
                "draw_partners": partial(self._partners, plain[:at] + plain[at + 1 :]),
            }
            sample = self.pipeline({**_own_copy(plain[at]), **setting})
            samples.append({key: sample[key] for key in plain[at]})
        return samples

    def _partners(self, rest_of_batch: list[Sample], count: int) -> list[Sample]:
        """From the whole set, which learns faster, unless each would cost the decoding of a large photo."""
        if self._slow_to_read and len(rest_of_batch) >= count:
            chosen = [rest_of_batch[index] for index in np.random.permutation(len(rest_of_batch))[:count]]
        else:
            marks = np.random.uniform(0, self._weight_ends[-1], count)
            chosen = [self.plain_sample(index) for index in np.searchsorted(self._weight_ends, marks).tolist()]
        return list(map(_own_copy, chosen))

    def _test_sample(self, index: int) -> Sample:
        record, letterbox = self.record(index), self.letterbox(index)
        sample = DetDataSample(
            metainfo={"img_id": index, "img_path": str(record.image), "ori_shape": record.size_wh[::-1]}
        )
        sample.set_data({"record": record, "letterbox": letterbox, "protocol": self.protocol})
        return {"img": letterbox.apply(self.photos[index]), "data_sample": sample}


def _own_copy(sample: Sample) -> Sample:
    return {key: value.copy() for key, value in sample.items()}


def scaled_boxes(record: Record, img_size: int) -> np.ndarray:
    """A photo's boxes at the training size. Crowd regions are not trained on."""
    return record.boxes[~record.crowd] * np.divide(
        scaled_size(record.size_wh, img_size) * 2, record.size_wh * 2, dtype=np.float32
    )


def scaled_box_sizes(records: Iterable[Record], img_size: int) -> np.ndarray:
    boxes = np.concatenate([scaled_boxes(record, img_size) for record in records])
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
