"""What INT8 costs in accuracy: a bundle against its float model, on labelled validation photos."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from supermarket.deploy.parity import checked_predictor
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import build_model
from supermarket.engine.inference import model_predictor
from supermarket.errors import UserError
from supermarket.evaluation import detection, segmentation
from supermarket.formats.dataset import Dataset, no_boxes_message
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.formats.readers.folder import NotADatasetError
from supermarket.formats.sample_photos import evenly_spaced
from supermarket.formats.shapes import BACKGROUND
from supermarket.models.utils.folding import fold_norms
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.predictor import settings_of

logger = logging.getLogger(__name__)
Scorer = Callable[[Any], dict[str, Any]]
"""Gives a predictor's metrics on some labelled photos."""


class _NoLabelsError(UserError):
    """A sound dataset has nothing to score this model on."""


def default_max_drop(metrics: dict[str, Any]) -> float:
    """The budget for a model with these metrics: what sound calibration may cost, and an allowance for chance.

    Between samples of one split, a sound export's drop in mAP varies by about 0.15 over the root of their boxes.
    """
    chance = 3 * 0.15 / math.sqrt(metrics["boxes"]) if "boxes" in metrics else 0.1 / math.sqrt(metrics["photos"])
    return round(0.02 + chance, 4)


def check_accuracy(
    checkpoint: Checkpoint,
    path: Path,
    bundle: Bundle,
    data: str | None,
    max_photos: int,
    max_drop: float | None,
    device: str,
) -> dict[str, Any]:
    """The figures for ``bundle.json``, on ``data`` or else the training data. Raises if the bundle loses too much.

    Without labels, they say only why nothing was ``measured``.
    """
    reasons = []
    for source in dict.fromkeys(filter(None, [data, checkpoint.trained_on.path])):
        try:
            dataset = Dataset(source)
            if "val" not in dataset.split_names:
                raise _NoLabelsError(f"{dataset.path} has no val split.")
            scorer = (_box_scorer if bundle.box_filter else _mask_scorer)(dataset, bundle, max_photos)
            break
        except UserError as error:
            # A faulty label must not switch the budget off. Training data that is gone is no fault.
            if Path(source).exists() and not isinstance(error, NotADatasetError | _NoLabelsError):
                raise
            reasons.append(str(error))
    else:
        return {"measured": False, "reason": reasons[0] if reasons else "The model does not name its data."}

    logger.info("Scoring the float model and the INT8 bundle on the validation split of %s.", dataset.path)
    metric = "mAP" if bundle.box_filter else "mIoU"
    # Without tiles, both models see the same pixels.
    in_floats = scorer(replace(_float_predictor(checkpoint, path, bundle), tile=0))
    in_int8 = scorer(replace(checked_predictor(bundle, device), tile=0))
    figures = {
        "measured": True,
        "data": str(dataset.path),
        "photos": in_floats["photos"],
        "metric": metric,
        "float": in_floats[metric],
        "int8": in_int8[metric],
        "drop": in_floats[metric] - in_int8[metric],
        "max_drop": default_max_drop(in_floats) if max_drop is None else max_drop,
    }
    if figures["drop"] > figures["max_drop"]:
        raise UserError(
            f"{accuracy_summary(figures)} No bundle was written. Calibrate on photos like those of the store, keep "
            "layers in floats with float_layers, train with configs/compress/qat.py, or raise max_drop."
        )
    return figures


def accuracy_summary(figures: dict[str, Any]) -> str:
    """``check_accuracy``'s figures as a message."""
    if not figures["measured"]:
        return (
            f"No labels are at hand, so what INT8 loses against the float model was not measured. {figures['reason']} "
            "To measure it, give a labelled dataset as --data."
        )
    return (
        "On {photos} validation photos, {metric} is {float:.4f} in floats and {int8:.4f} in INT8: "
        "a drop of {drop:.4f}, where max_drop allows {max_drop}."
    ).format(**figures)


def _float_predictor(checkpoint: Checkpoint, path: Path, bundle: Bundle) -> Any:
    """A quantized checkpoint keeps its weights unrounded, so without its scales it is a float model."""
    weights = {name: value for name, value in checkpoint.state_dict.items() if not name.startswith("int8.")}
    model = build_model(replace(checkpoint, model={**checkpoint.model, "int8": None}, state_dict=weights), path)
    fold_norms(model)
    return model_predictor(model, bundle.box_filter, **settings_of(bundle))


def _box_scorer(dataset: Dataset, bundle: Bundle, max_photos: int) -> Scorer:
    photos = dataset.split("val")
    photos = photos.renumbered(bundle.class_names, leave_out=photos.class_names)
    if not photos.box_count:
        raise _NoLabelsError(f"{no_boxes_message(photos, dataset)} Only the model's own classes count.")
    records = photos.records
    if len(records) > max_photos:
        # In a set of mostly bare photos, a sample of them all could hold no box.
        records = evenly_spaced([record for record in records if not record.crowd.all()], max_photos)
    return lambda predictor: detection.evaluate(predictor, replace(photos, records=records)).to_dict()


def _mask_scorer(dataset: Dataset, bundle: Bundle, max_photos: int) -> Scorer:
    labels = PixelLabels(dataset)
    if not any(name != BACKGROUND and name in bundle.class_names for name in labels.class_names):
        raise _NoLabelsError(f"{dataset.path} labels none of the model's classes.")
    masks = labels.split("val", bundle.class_names, labels.class_names, bundle.trained_on.unlabelled)
    masks = replace(masks, photos=replace(masks.photos, records=evenly_spaced(masks.photos.records, max_photos)))
    return lambda predictor: _over_labelled_classes(segmentation.evaluate(predictor, masks).to_dict())


def _over_labelled_classes(metrics: dict[str, Any]) -> dict[str, Any]:
    """Otherwise one stray pixel of a class that these photos lack would bring an IoU of 0 into one model's mean."""
    return {**metrics, "mIoU": fmean(scores["IoU"] for scores in metrics["per_class"].values() if scores["pixels"])}
