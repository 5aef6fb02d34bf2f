"""From labelled shelf photos to small, fast models."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike

    from supermarket.runtime import DetectionPredictor, SegmentationPredictor

__version__ = "0.5.0"


def load(
    model: str | PathLike[str],
    *,
    device: str = "auto",
    img_size: int | None = None,
    tta: bool = False,
    tile: int | None = None,
    precision: str = "auto",
    threads: int | None = None,
    conf: float | None = None,
    iou: float | None = None,
    max_boxes: int | None = None,
    nms: str | None = None,
    class_aware: bool | None = None,
    classes: Sequence[str] | None = None,
) -> DetectionPredictor | SegmentationPredictor:
    """Open a checkpoint, an official YOLOv5 ``.pt`` file or a bundle. Call the result with a path or a BGR array.

    Settings left as ``None`` take the model's own values. ``precision`` and ``threads`` are a bundle's, and those
    from ``conf`` on a detector's. Panoramas and photos of tiny products are cut into tiles, unless ``tile`` is 0 or
    gives their size.
    """
    from supermarket.errors import UserError
    from supermarket.formats.paths import absolute
    from supermarket.runtime.bundles.bundle import Bundle, is_bundle
    from supermarket.support.host import undoing_model_building
    from supermarket.support.memory import collector_paused

    path = absolute(model)
    if is_bundle(path):
        from supermarket.runtime.bundles.precision import runners_for
        from supermarket.runtime.bundles.predictor import predictor_on

        predictor = predictor_on(runners_for(Bundle.read(path), device, precision, threads))
    elif not path.exists():
        raise UserError(f"The model {path} does not exist.")
    elif precision not in ("auto", "float32") or threads is not None:
        raise UserError(f"precision and threads are a bundle's settings, and {path} is not one. Deploy it first.")
    else:
        with collector_paused():
            from supermarket.engine.inference import checkpoint_predictor

        with undoing_model_building():
            predictor = checkpoint_predictor(path, device)
    for_boxes = {"conf": conf, "iou": iou, "max_boxes": max_boxes, "nms": nms, "class_aware": class_aware}
    return predictor.with_settings(img_size=img_size, tta=tta, tile=tile, classes=classes, **for_boxes)
