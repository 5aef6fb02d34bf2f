"""What every task's evaluator provides."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from supermarket.errors import UserError
from supermarket.evaluation.unseen import AllTrainedOnError, with_photos_listed, without_training_photos
from supermarket.formats.dataset import ALL, Dataset
from supermarket.formats.records import Split
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.tasks import task_named
from supermarket.support.plugins import imported

logger = logging.getLogger(__name__)

Scorer = Callable[[Any], dict[str, Any]]
"""Gives a predictor's metrics on some labelled photos."""


class NoLabelsError(UserError):
    """A sound dataset has nothing to score this model on."""


class ModelScores(NamedTuple):
    """A model's scores on a split, in a form that compares across models that know different classes.

    ``by_class`` has the AP or IoU of each class that the split labels, and 0 where the model does not know the class.
    ``photos`` counts those that were scored, and ``trained_photos`` those that were left out as training photos.
    """

    metric: str
    by_class: dict[str, float]
    photos: int
    trained_photos: int

    @property
    def score(self) -> float:
        """The mean over the classes, from 0 to 1."""
        return fmean(self.by_class.values())


class Evaluator(ABC):
    """Scores one task's predictors. Only ``score`` is needed; the other methods serve further commands."""

    @abstractmethod
    def score(
        self, predictor: Any, dataset: Dataset, split: str, plots: Path | None, ends_training: bool
    ) -> dict[str, Any]:
        """Return the metrics that ``test`` writes, among them the task's ``metric``, and draw them into ``plots``.

        Without ``plots``, only the headline figure is shown. ``ends_training`` is true for the scoring that ends a run.
        """

    def class_scores(
        self, predictor: Any, dataset: Dataset, split: str, trainings: Sequence[TrainingData]
    ) -> ModelScores:
        """Score the photos of a split that are in none of ``trainings``, for ``versions`` and the monitor."""
        raise UserError(f"Models of the task {predictor.task} cannot be compared class by class.")

    def sample_scorer(self, dataset: Dataset, bundle: Bundle, max_photos: int) -> Scorer:
        """Return what scores a predictor on up to ``max_photos`` validation photos, for INT8's accuracy budget."""
        raise NoLabelsError(f"The task {bundle.task} does not score INT8 exports.")

    def chance_drop(self, metrics: dict[str, Any]) -> float:
        """Return how far a sound INT8 export's score may fall by chance, on the sample that gave ``metrics``."""
        return 0.1 / metrics["photos"] ** 0.5

    def photos_to_score(self, photos: Split, trained_on: TrainingData, ends_training: bool) -> Split:
        """Return ``photos`` without those that the model was trained on, which count only in the ``train`` split."""
        if photos.name == "train":
            return photos
        if photos.name == ALL:
            trained_on = with_photos_listed(trained_on)
        try:
            return without_training_photos(photos, [trained_on])
        except AllTrainedOnError:
            if not ends_training:
                raise
            logger.warning("Every validation photo has been trained on, now or before, so these scores flatter.")
            return photos


def evaluator_of(task: str) -> Evaluator:
    """Return the evaluator of the task of this name."""
    return imported(task_named(task).evaluator)()
