"""One figure for a model on a split, which compares across models that know different classes."""

from collections.abc import Sequence
from typing import Any

from supermarket.evaluation.evaluators import ModelScores, evaluator_of
from supermarket.formats.dataset import Dataset
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.training_data import TrainingData


def model_scores(
    predictor: Predictor[Any],
    dataset: Dataset,
    split: str,
    rivals: Sequence[TrainingData] = (),
) -> ModelScores:
    """Score a model on those photos of a split that it was not trained on.

    To compare two models, give each the other's ``trained_on`` in ``rivals``: both then get the same photos.
    """
    return evaluator_of(predictor.task).class_scores(predictor, dataset, split, [predictor.trained_on, *rivals])
