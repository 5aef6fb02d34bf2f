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
    out: str | Path,
    plots: str | Path | None,
    data: str | Path | None = None,
    split: str = "val",
    ends_training: bool = False,
) -> dict[str, Any]:
    """Score a model on a split of ``data``, write the metrics to the JSON file ``out``, and return them.

    ``data`` defaults to what the model was trained on. Its training photos count only in the ``train`` split.
    Pictures go into the folder ``plots``; without that, only the headline figure is shown. With ``ends_training``, a
    detector's confidence is chosen here, as the one of the best F1.
    """
    data = predictor.trained_on.path if data is None else data
    if data is None:
        raise UserError("The model does not say what it was trained on. Name the dataset with --data.")
    dataset = _dataset_for(predictor.trained_on, data, split)
    plots_folder = None if plots is None else Path(plots)
    metrics = evaluator_of(predictor.task).score(predictor, dataset, split, plots_folder, ends_training)
    write_json(Path(out), metrics)
    return metrics


def _dataset_for(trained_on: TrainingData, data: str | Path, split: str) -> Dataset:
    """Return the dataset to score on, with a validation split that suits this model.

    A set that is only for testing often names one folder for both splits, and ``Dataset`` then holds out a part of it.
    A model that was trained on none of its photos is scored on them all.
    """
    dataset = Dataset(data)
    if split_named(split) != "val" or not dataset.val_overlaps_train or trained_on.path == str(dataset.path):
        return dataset
    stated = Dataset(data, as_stated=True)
    val_photos = [record.image for record in stated.split("val").records]
    return dataset if trained_on.photos_among(val_photos) else stated
