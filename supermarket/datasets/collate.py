"""Samples into a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.registry import FUNCTIONS

from supermarket.runtime.letterbox import stack_rgb


@FUNCTIONS.register_module()
def collate_detection(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """RGB bytes, with data samples for validation or one table of targets for training."""
    inputs = torch.from_numpy(stack_rgb([sample["img"] for sample in samples]))
    if "data_sample" in samples[0]:
        return {"inputs": inputs, "data_samples": [sample["data_sample"] for sample in samples]}
    tables = [
        np.column_stack([np.full(len(sample["gt_bboxes"]), index), sample["gt_bboxes_labels"], sample["gt_bboxes"]])
        for index, sample in enumerate(samples)
    ]
    return {"inputs": inputs, "data_samples": torch.from_numpy(np.concatenate(tables, dtype=np.float32))}
