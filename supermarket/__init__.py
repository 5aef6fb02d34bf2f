"""From labelled shelf photos to small, fast models."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from supermarket.runtime import DetectionPredictor

__version__ = "0.1.0"


def load(
    model: str | PathLike[str],
    *,
    device: str = "auto",
    img_size: int | None = None,
    conf: float | None = None,
    iou: float | None = None,
    max_boxes: int | None = None,
) -> DetectionPredictor:
    """Open a checkpoint or an official YOLOv5 ``.pt`` file. Call the result with a path or a BGR array.

    Settings left as ``None`` take the model's own values.
    """
    from supermarket.engine.inference import load_predictor

    return load_predictor(model, device=device, img_size=img_size, conf=conf, iou=iou, max_boxes=max_boxes)
