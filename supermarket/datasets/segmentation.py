"""Photos with a class for each pixel, from PNG masks or outlines, for the Runner."""

import logging
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample

from supermarket.datasets.photo_dataset import PhotoDataset, Sample
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.masks import SHELF_CLASSES, count_values
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.formats.records import Record
from supermarket.formats.shapes import IGNORE_VALUE
from supermarket.registry import DATASETS
from supermarket.runtime.outputs.drawing import mask_colours
from supermarket.runtime.processing.letterbox import Letterbox, resize_mask, scaled_size
from supermarket.support.memory import collector_paused
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
_MAX_NAMED = 12


def _metainfo(class_names: Sequence[str]) -> dict[str, Any]:
    return {"classes": tuple(class_names), "palette": [list(colour[::-1]) for colour in mask_colours(class_names)]}


@DATASETS.register_module()
class SupermarketDataset(PhotoDataset):
    """A pipeline gets mmseg's ``gt_seg_map`` and ``seg_fields``.

    ``input_size`` is the smallest ``(width, height)`` that holds every photo, so a set of wide photos pads little.
    Validation masks keep their photo's size.
    """

    METAINFO = _metainfo(SHELF_CLASSES)

    @collector_paused()
    def __init__(
        self,
        path: str,
        split: str,
        img_size: int,
        class_names: Sequence[str] | None = None,
        leave_out: Sequence[str] = (),
        unlabelled: str = "auto",
        test_mode: bool = False,
        **loading: Any,
    ) -> None:
        labels = PixelLabels(Dataset(path))
        names = class_names or labels.classes_to_train(labels.class_names, unlabelled)
        masks = labels.split(split, names, leave_out if class_names else labels.class_names, unlabelled)
        records = masks.photos.records

        def packed(record: Record) -> tuple[dict[str, Any], np.ndarray]:
            if test_mode:
                mask = masks.mask(record)
            else:
                mask = resize_mask(masks.training_mask(record), scaled_size(record.size_wh, img_size))
            # Masks shrink about a hundredfold, so all of them stay in memory.
            return {"mask": zlib.compress(mask.tobytes(), 1), "mask_shape": mask.shape}, count_values(mask)

        rows, pixels, photos = [], np.zeros(IGNORE_VALUE + 1, np.int64), np.zeros(len(names), np.int64)
        for row, counts in track(map_in_threads(packed, records), "Preparing masks", len(records)):
            rows.append(row)
            pixels += counts
            photos += counts[: len(names)] > 0
        self.pixels_per_class, self.photos_per_class = pixels[: len(names)], photos
        if not photos.any():
            raise UserError(f"{masks.photos.source}: every pixel of the {masks.photos.name} masks is 255, or ignored.")
        logger.info("%s. Pixels: %s.", masks.summary(), _shares(pixels, names))
        weights = np.ones(len(records))
        super().__init__(masks.photos, rows, weights, _metainfo(names), img_size, test_mode=test_mode, **loading)
        shapes = [Letterbox.fit(size, img_size, self.stride).padded_wh for size in {r.size_wh for r in records}]
        self.input_wh = tuple(np.max(shapes, axis=0).tolist())

    def mask(self, index: int) -> np.ndarray:
        info = self.get_data_info(index)
        return np.frombuffer(bytearray(zlib.decompress(info["mask"])), np.uint8).reshape(info["mask_shape"])

    def plain_sample(self, index: int) -> Sample:
        return {"img": self.photos[index], "gt_seg_map": self.mask(index)}

    def pipeline_settings(self) -> Sample:
        return {"input_size": self.input_wh, "seg_fields": ["gt_seg_map"]}

    def data_sample(self, index: int, metainfo: dict[str, Any]) -> SegDataSample:
        return SegDataSample(metainfo=metainfo, gt_sem_seg=PixelData(data=torch.from_numpy(self.mask(index))[None]))


def _shares(pixels: np.ndarray, class_names: Sequence[str]) -> str:
    named = [*enumerate(class_names[:_MAX_NAMED]), *[(IGNORE_VALUE, "ignored")] * bool(pixels[IGNORE_VALUE])]
    return ", ".join(f"{name} {pixels[value] / pixels.sum():.1%}" for value, name in named)
