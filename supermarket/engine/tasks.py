"""The two kinds of model, told apart by their head."""

from collections.abc import Mapping
from typing import Any

DETECTION, SEGMENTATION = "detection", "segmentation"
HEADS = {DETECTION: "bbox_head", SEGMENTATION: "decode_head"}
MODEL_KINDS = {DETECTION: "detector", SEGMENTATION: "segmentor"}


def task_of(model: Mapping[str, Any]) -> str:
    """The task of a model's config or description."""
    return SEGMENTATION if HEADS[SEGMENTATION] in model else DETECTION
