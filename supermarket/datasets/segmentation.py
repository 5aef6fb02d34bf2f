"""Photos with a class for each pixel, from PNG masks or outlines, for the Runner."""

import logging
import zlib
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from typing_extensions import override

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
    palette = [[red, green, blue] for blue, green, red in mask_colours(class_names)]
    return {"classes": tuple(class_names), "palette": palette}


@DATASETS.register_module()
class SupermarketDataset(PhotoDataset):
    """One ``split`` of the dataset at ``path``, as photos with a class for each pixel.

    A pipeline gets mmseg's ``gt_seg_map``, a ``(height, width)`` uint8 mask in which 255 is ignored, and
    ``seg_fields``. Its ``input_size`` is the smallest ``(width, height)`` that holds every photo, so a set of wide
    photos pads little. Validation masks keep their photo's full size.

    ``class_names``, ``leave_out`` and ``unlabelled`` are as for ``MaskSplit``; by default the classes come from the
    data. ``img_size``, ``test_mode`` and ``loading`` go to ``PhotoDataset``.
    """

    METAINFO = _metainfo(SHELF_CLASSES)

    @collector_paused()
    def __init__(
        self,
        path: str | PathLike[str],
        split: str,
        img_size: int,
        class_names: Sequence[str] | None = None,
        leave_out: Sequence[str] = (),
        unlabelled: str = "auto",
        test_mode: bool = False,
        **loading: Any,
    ) -> None:
        labels = PixelLabels(Dataset(path))
        if not class_names:
            class_names = labels.classes_to_train(labels.class_names, unlabelled)
            leave_out = labels.class_names  # Whichever of them were not chosen.
        masks = labels.split(split, class_names, leave_out, unlabelled)
        records = masks.photos.records

        def packed(record: Record) -> tuple[dict[str, Any], np.ndarray]:
            if test_mode:
                mask = masks.mask(record)
            else:
                mask = resize_mask(masks.training_mask(record), scaled_size(record.size_wh, img_size))
            # Masks shrink about a hundredfold, so all of them stay in memory.
            return {"mask": zlib.compress(mask.tobytes(), 1), "mask_shape": mask.shape}, count_values(mask)

        class_count = len(class_names)
        rows = []
        pixels_per_value = np.zeros(IGNORE_VALUE + 1, np.int64)
        self.photos_per_class = np.zeros(class_count, np.int64)
        for row, counts in track(map_in_threads(packed, records), "Preparing masks", len(records)):
            rows.append(row)
            pixels_per_value += counts
            self.photos_per_class[counts[:class_count] > 0] += 1
        self.pixels_per_class = pixels_per_value[:class_count]
        if not self.photos_per_class.any():
            raise UserError(f"{masks.photos.source}: every pixel of the {masks.photos.name} masks is 255, or ignored.")
        logger.info("%s. Pixels: %s.", masks.summary(), _shares_text(pixels_per_value, class_names))

        weights = np.ones(len(records))
        super().__init__(masks.photos, rows, weights, _metainfo(class_names), img_size, test_mode=test_mode, **loading)
        photo_sizes = {record.size_wh for record in records}
        padded_sizes = [Letterbox.fit(size, img_size, self.stride).padded_wh for size in photo_sizes]
        self.input_wh = tuple(np.max(padded_sizes, axis=0).tolist())

    def mask(self, index: int) -> np.ndarray:
        """A photo's ``(height, width)`` uint8 mask: at the training size, or in ``test_mode`` at the photo's own."""
        info = self.get_data_info(index)
        pixels = bytearray(zlib.decompress(info["mask"]))  # Unlike bytes, this gives an array that can be written to.
        return np.frombuffer(pixels, np.uint8).reshape(info["mask_shape"])

    @override
    def plain_sample(self, index: int) -> Sample:
        return {"img": self.photos[index], "gt_seg_map": self.mask(index)}

    @override
    def pipeline_settings(self) -> Sample:
        return {"input_size": self.input_wh, "seg_fields": ["gt_seg_map"]}

    @override
    def data_sample(self, index: int, metainfo: dict[str, Any]) -> SegDataSample:
        mask = torch.from_numpy(self.mask(index)).unsqueeze(0)
        return SegDataSample(metainfo=metainfo, gt_sem_seg=PixelData(data=mask))


def _shares_text(pixels_per_value: np.ndarray, class_names: Sequence[str]) -> str:
    """Each class's share of all pixels, such as ``goods 61.0%, gap 4.2%``."""
    names = dict(enumerate(class_names[:_MAX_NAMED]))
    if pixels_per_value[IGNORE_VALUE]:
        names[IGNORE_VALUE] = "ignored"
    shares = pixels_per_value / pixels_per_value.sum()
    return ", ".join(f"{name} {shares[value]:.1%}" for value, name in names.items())
