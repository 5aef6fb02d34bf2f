"""Samples into a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.registry import FUNCTIONS

from supermarket.runtime.processing.letterbox import stack_rgb


def _collate(samples: Sequence[dict[str, Any]], targets: Callable[[], np.ndarray]) -> dict[str, Any]:
    """RGB bytes, with data samples for validation or one tensor of targets for training."""
    validating = "data_sample" in samples[0]
    return {
        "inputs": torch.from_numpy(stack_rgb([sample["img"] for sample in samples])),
        "data_samples": [sample["data_sample"] for sample in samples] if validating else torch.from_numpy(targets()),
    }


@FUNCTIONS.register_module()
def collate_detection(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Targets have a row for each box: image index, class id and corners."""
    tables = (
        np.column_stack([np.full(len(sample["gt_bboxes"]), index), sample["gt_bboxes_labels"], sample["gt_bboxes"]])
        for index, sample in enumerate(samples)
    )
    return _collate(samples, lambda: np.concatenate(list(tables), dtype=np.float32))


@FUNCTIONS.register_module()
def collate_segmentation(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return _collate(samples, lambda: np.stack([sample["gt_seg_map"] for sample in samples]))
