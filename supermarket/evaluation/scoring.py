"""Scoring a model on a split, as ``test`` does and as training does at its end."""

from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.evaluation.evaluators import evaluator_of
from supermarket.formats.dataset import Dataset
from supermarket.formats.paths import split_named
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.support.files import write_json


def score(
    predictor: Predictor[Any],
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
    metrics = evaluator_of(predictor.task).score(predictor, dataset, split, plots, ends_training)
    write_json(out, metrics)
    return metrics


def _dataset_for(trained_on: TrainingData, data: str, split: str) -> Dataset:
    """A set that is only for testing often names one folder for both splits. To a model from elsewhere, all is val."""
    dataset = Dataset(data)
    if split_named(split) != "val" or not dataset.val_overlaps_train or trained_on.path == str(dataset.path):
        return dataset
    stated = Dataset(data, as_stated=True)
    return dataset if trained_on.photos_among([record.image for record in stated.split("val").records]) else stated
