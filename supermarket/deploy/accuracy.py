"""What INT8 costs in accuracy: a bundle against its float model, on labelled validation photos."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from supermarket.deploy.parity import checked_predictor, predictor_like
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import build_model
from supermarket.errors import UserError
from supermarket.evaluation.evaluators import NoLabelsError, Scorer, evaluator_of
from supermarket.formats.dataset import Dataset
from supermarket.formats.readers.folder import NotADatasetError
from supermarket.models.utils.folding import fold_norms
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.tasks import task_named

logger = logging.getLogger(__name__)
_DROP_BY_SOUND_CALIBRATION = 0.02


def default_max_drop(task: str, metrics: dict[str, Any]) -> float:
    """Return a model's budget, from its metrics: what sound calibration may cost, and an allowance for chance."""
    return round(_DROP_BY_SOUND_CALIBRATION + evaluator_of(task).chance_drop(metrics), 4)


@dataclass(frozen=True)
class Accuracy:
    """The ``metric`` of a float model and of its INT8 bundle, from 0 to 1, on ``photos`` validation photos of ``data``.

    ``max_drop`` is the most that INT8 may lose.
    """

    data: Path
    photos: int
    metric: str
    in_floats: float
    in_int8: float
    max_drop: float

    @property
    def drop(self) -> float:
        """What INT8 loses. It is negative where INT8 scores higher."""
        return self.in_floats - self.in_int8

    def summary(self) -> str:
        """Return the scores and the budget as a sentence."""
        return (
            f"On {self.photos} validation photos, {self.metric} is {self.in_floats:.4f} in floats and "
            f"{self.in_int8:.4f} in INT8: a drop of {self.drop:.4f}, where max_drop allows {self.max_drop}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the ``accuracy`` entry of the ``parity`` in ``bundle.json``."""
        return {
            "measured": True,
            "data": str(self.data),
            "photos": self.photos,
            "metric": self.metric,
            "float": self.in_floats,
            "int8": self.in_int8,
            "drop": self.drop,
            "max_drop": self.max_drop,
        }


@dataclass(frozen=True)
class UnmeasuredAccuracy:
    """Stands for the ``Accuracy`` where no labels are at hand. ``reason`` is a sentence that says why."""

    reason: str

    def summary(self) -> str:
        """Return a message that says that nothing was measured, and how to measure it."""
        return (
            f"No labels are at hand, so what INT8 loses against the float model was not measured. {self.reason} "
            "To measure it, give a labelled dataset as --data."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the ``accuracy`` entry of the ``parity`` in ``bundle.json``."""
        return {"measured": False, "reason": self.reason}


def check_accuracy(
    checkpoint: Checkpoint,
    path: Path,
    bundle: Bundle,
    data: str | None,
    max_photos: int,
    max_drop: float | None,
    device: str,
) -> Accuracy | UnmeasuredAccuracy:
    """Score a fresh INT8 bundle and its checkpoint, read from ``path``, on up to ``max_photos`` validation photos.

    The labels are those of ``data``, or else of the training data. Raises a ``UserError`` if the bundle loses more than
    ``max_drop``, for which ``None`` means ``default_max_drop``.
    """
    sources = [source for source in (data, checkpoint.trained_on.path) if source]
    try:
        dataset, scorer = _first_with_labels(sources, bundle, max_photos)
    except NoLabelsError as error:
        return UnmeasuredAccuracy(str(error))

    logger.info("Scoring the float model and the INT8 bundle on the validation split of %s.", dataset.path)
    metric = task_named(bundle.task).metric
    # Without tiles, both models see the same pixels.
    in_floats = scorer(_float_predictor(checkpoint, path, bundle))
    in_int8 = scorer(replace(checked_predictor(bundle, device), tile=0))
    if max_drop is None:
        max_drop = default_max_drop(bundle.task, in_floats)
    accuracy = Accuracy(dataset.path, in_floats["photos"], metric, in_floats[metric], in_int8[metric], max_drop)
    if accuracy.drop > max_drop:
        raise UserError(
            f"{accuracy.summary()} No bundle was written. Calibrate on photos like those of the store, keep "
            "layers in floats with float_layers, train with configs/compress/qat.py, or raise max_drop."
        )
    return accuracy


def _first_with_labels(sources: list[str], bundle: Bundle, max_photos: int) -> tuple[Dataset, Scorer]:
    """Return the first dataset that can score the bundle, and its scorer. Raises ``NoLabelsError`` if none can."""
    reasons = []
    for source in dict.fromkeys(sources):
        try:
            dataset = Dataset(source)
            if "val" not in dataset.split_names:
                raise NoLabelsError(f"{dataset.path} has no val split.")
            return dataset, evaluator_of(bundle.task).sample_scorer(dataset, bundle, max_photos)
        except UserError as error:
            # A faulty label must not switch the budget off. Training data that is gone is no fault.
            if Path(source).exists() and not isinstance(error, NotADatasetError | NoLabelsError):
                raise
            reasons.append(str(error))
    raise NoLabelsError(reasons[0] if reasons else "The model does not name its data.")


def _float_predictor(checkpoint: Checkpoint, path: Path, bundle: Bundle) -> Predictor[Any]:
    """Return the float model as a predictor with the bundle's settings.

    A quantized checkpoint keeps its weights unrounded, so without its scales it is a float model.
    """
    weights = {name: value for name, value in checkpoint.state_dict.items() if not name.startswith("int8.")}
    model = build_model(replace(checkpoint, model={**checkpoint.model, "int8": None}, state_dict=weights), path)
    fold_norms(model)
    return predictor_like(bundle, model, checkpoint)
