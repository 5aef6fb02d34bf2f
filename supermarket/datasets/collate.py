"""Joining samples into a batch.

mmdet's ``PackDetInputs`` with mmengine's ``pseudo_collate`` builds a data sample for each training photo. For eight
photos of 640 pixels that takes 4.7 ms of CPU time, stacking included, to these functions' 0.9.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from mmengine.registry import FUNCTIONS

from supermarket.datasets.photo_dataset import Sample
from supermarket.runtime.processing.letterbox import stack_rgb


class Batch(TypedDict):
    """What a model's data preprocessor takes.

    ``inputs`` is ``(batch, height, width, 3)`` uint8 RGB. ``data_samples`` is one tensor of targets for training, and
    a list of mmdet's or mmseg's data samples for validation.
    """

    inputs: torch.Tensor
    data_samples: torch.Tensor | list[Any]


@FUNCTIONS.register_module()
def collate_detection(samples: Sequence[Sample]) -> Batch:
    """A batch of ``DetectionDataset``'s samples.

    For training, ``data_samples`` is ``(boxes, 6)`` float32: the photo's index in the batch, the class id, and
    ``x0, y0, x1, y1`` in the input's pixels.
    """
    if "data_sample" in samples[0]:
        return _validation_batch(samples)
    tables = []
    for index, sample in enumerate(samples):
        photo_indices = np.full(len(sample["gt_bboxes"]), index)
        tables.append(np.column_stack([photo_indices, sample["gt_bboxes_labels"], sample["gt_bboxes"]]))
    targets = np.concatenate(tables, dtype=np.float32)
    return Batch(inputs=_inputs_of(samples), data_samples=torch.from_numpy(targets))


@FUNCTIONS.register_module()
def collate_segmentation(samples: Sequence[Sample]) -> Batch:
    """A batch of ``SupermarketDataset``'s samples.

    For training, ``data_samples`` is the ``(batch, height, width)`` uint8 masks.
    """
    if "data_sample" in samples[0]:
        return _validation_batch(samples)
    inputs = _inputs_of(samples)
    masks = np.stack([sample["gt_seg_map"] for sample in samples])
    return Batch(inputs=inputs, data_samples=torch.from_numpy(masks))


def _validation_batch(samples: Sequence[Sample]) -> Batch:
    return Batch(inputs=_inputs_of(samples), data_samples=[sample["data_sample"] for sample in samples])


def _inputs_of(samples: Sequence[Sample]) -> torch.Tensor:
    return torch.from_numpy(stack_rgb([sample["img"] for sample in samples]))
