"""From labelled shelf photos to small, fast models."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from supermarket.runtime import DetectionPredictor, SegmentationPredictor

__version__ = "0.1.0"


def load(
    model: str | PathLike[str],
    *,
    device: str = "auto",
    img_size: int | None = None,
    tta: bool = False,
    tile: int | None = None,
    conf: float | None = None,
    iou: float | None = None,
    max_boxes: int | None = None,
) -> DetectionPredictor | SegmentationPredictor:
    """Open a checkpoint or an official YOLOv5 ``.pt`` file. Call the result with a path or a BGR array.

    Settings left as ``None`` take the model's own values. Those from ``conf`` on are a detector's.
    """
    from supermarket.engine.inference import checkpoint_predictor

    predictor = checkpoint_predictor(model, device)
    return predictor.with_settings(img_size=img_size, tta=tta, tile=tile, conf=conf, iou=iou, max_boxes=max_boxes)
