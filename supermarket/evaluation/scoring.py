"""Scoring a model on a split, as ``test`` does and as training does at its end."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.evaluation import detection, segmentation
from supermarket.evaluation.unseen import AllTrainedOnError, with_photos_listed, without_training_photos
from supermarket.formats.dataset import ALL, Dataset, read_split
from supermarket.formats.paths import split_named
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.formats.records import Split
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.support.files import write_json

logger = logging.getLogger(__name__)


def score(
    predictor: DetectionPredictor | SegmentationPredictor,
    out: Path,
    plots: Path | None,
    data: str | None = None,
    split: str = "val",
    ends_training: bool = False,
) -> dict[str, Any]:
    """Write the metrics to ``out`` and their pictures into ``plots``. ``data`` defaults to what was trained on.

    Photos that the model was trained on count only in the ``train`` split. Without ``plots``, only the headline figure
    is shown. With ``ends_training``, a detector's confidence is chosen here, as the one of the best F1.
    """
    data = predictor.trained_on.path if data is None else data
    if data is None:
        raise UserError("The model does not say what it was trained on. Name the dataset with --data.")
    dataset = _dataset_for(predictor.trained_on, data, split)
    if isinstance(predictor, DetectionPredictor):
        return _score_boxes(predictor, out, plots, dataset, split, ends_training)
    return _score_masks(predictor, out, plots, dataset, split, ends_training)


def _dataset_for(trained_on: TrainingData, data: str, split: str) -> Dataset:
    """A set that is only for testing often names one folder for both splits. To a model from elsewhere, all is val."""
    dataset = Dataset(data)
    if split_named(split) != "val" or not dataset.val_overlaps_train or trained_on.path == str(dataset.path):
        return dataset
    stated = Dataset(data, as_stated=True)
    return dataset if trained_on.photos_among([record.image for record in stated.split("val").records]) else stated


def _photos_to_score(photos: Split, trained_on: TrainingData, ends_training: bool) -> Split:
    if photos.name == ALL:
        trained_on = with_photos_listed(trained_on)
    if photos.name != "train":
        try:
            photos = without_training_photos(photos, [trained_on])
        except AllTrainedOnError:
            if not ends_training:
                raise
            logger.warning("Every validation photo has been trained on, now or before, so these scores flatter.")
    return photos


def _score_boxes(
    predictor: DetectionPredictor, out: Path, plots: Path | None, dataset: Dataset, split: str, ends_training: bool
) -> dict[str, Any]:
    from supermarket.evaluation.detection_plots import plot_report  # matplotlib is slow to import

    photos = read_split(dataset, split, predictor.class_names, predictor.trained_on.leave_out)
    photos = _photos_to_score(photos, predictor.trained_on, ends_training)
    if not photos.box_count:
        raise UserError(f"{photos.source}: only photos that the model was trained on have boxes, so none is scored.")
    logger.info("Testing on %s", photos.summary())
    report = detection.evaluate(predictor, photos, choose_conf=ends_training)
    metrics = report.to_dict(predictor.trained_on.photos_per_class)
    write_json(out, metrics)
    logger.info("%s", detection.format_table(metrics) if plots else "mAP {mAP:.4f}".format(**metrics))
    if plots:
        plot_report(report, plots)
    return metrics


def _score_masks(
    predictor: SegmentationPredictor, out: Path, plots: Path | None, dataset: Dataset, split: str, ends_training: bool
) -> dict[str, Any]:
    from supermarket.evaluation.segmentation_plots import plot_report

    trained_on = predictor.trained_on
    masks = PixelLabels(dataset).split(split, predictor.class_names, trained_on.leave_out, trained_on.unlabelled)
    masks = replace(masks, photos=_photos_to_score(masks.photos, trained_on, ends_training))
    logger.info("Testing on %s", masks.summary())
    report = segmentation.evaluate(predictor, masks)
    metrics = report.to_dict()
    write_json(out, metrics)
    logger.info("%s", segmentation.format_table(metrics) if plots else "mIoU {mIoU:.4f}".format(**metrics))
    if plots:
        plot_report(report, plots)
    return metrics
