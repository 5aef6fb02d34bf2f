"""Opening any model as a predictor. It imports its work only when called, so that ``import supermarket`` is instant."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike

    from supermarket.runtime import Predictor

# The half that needs torch, named as the seams name theirs.
_OPEN_CHECKPOINT = "supermarket.engine.inference:checkpoint_predictor"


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
) -> Predictor[Any]:
    """Open a checkpoint, an official YOLOv5 ``.pt`` file or a bundle's folder, and return its predictor.

    Call the predictor with a photo. Loading and predicting leave the settings of the calling program as they are.
    An argument that is left as ``None`` takes the model's own value.

    Args:
        model: The path of the file or folder.
        device: "auto", "cpu", "cuda" or "cuda:N".
        img_size: The longer side, in pixels, at which the model sees a photo.
        tta: Whether to add a mirrored pass, and for a segmentor two more scales.
        tile: The side in pixels of the tiles that photos are cut into, or 0 for none. By default, only panoramas
            and photos of tiny products are cut.
        precision: For a bundle, "float32", "float16" or "bfloat16". "auto" takes the fastest that is right here.
        threads: For a bundle, how many threads its back end computes on.
        conf: For a detector, as all that follow, the lowest score of a box that is kept, from 0 to 1.
        iou: The overlap of two boxes, from 0 to 1, above which the weaker one goes.
        max_boxes: The most boxes that are kept in a photo.
        nms: How overlapping boxes are suppressed: "standard", "diou" or "cluster".
        class_aware: Whether boxes compete only within their class.
        classes: The names of the only products to keep.

    Raises:
        UserError: If the model cannot be opened, or an argument does not suit it.
    """
    from supermarket.errors import UserError
    from supermarket.formats.paths import absolute
    from supermarket.runtime.bundles.bundle import Bundle, is_bundle
    from supermarket.support.host import undoing_model_building
    from supermarket.support.memory import collector_paused
    from supermarket.support.plugins import imported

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
            checkpoint_predictor = imported(_OPEN_CHECKPOINT)
        with undoing_model_building():
            predictor = checkpoint_predictor(path, device)
    for_boxes = {"conf": conf, "iou": iou, "max_boxes": max_boxes, "nms": nms, "class_aware": class_aware}
    return predictor.with_settings(img_size=img_size, tta=tta, tile=tile, classes=classes, **for_boxes)
