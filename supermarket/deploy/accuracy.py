"""What INT8 costs in accuracy: a bundle against its float model, on labelled validation photos."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from supermarket.deploy.parity import checked_predictor, predictor_like
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import build_model
from supermarket.errors import UserError
from supermarket.evaluation.evaluators import NoLabelsError, evaluator_of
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
                raise NoLabelsError(f"{dataset.path} has no val split.")
            scorer = evaluator_of(bundle.task).sample_scorer(dataset, bundle, max_photos)
            break
        except UserError as error:
            # A faulty label must not switch the budget off. Training data that is gone is no fault.
            if Path(source).exists() and not isinstance(error, NotADatasetError | NoLabelsError):
                raise
            reasons.append(str(error))
    else:
        return {"measured": False, "reason": reasons[0] if reasons else "The model does not name its data."}

    logger.info("Scoring the float model and the INT8 bundle on the validation split of %s.", dataset.path)
    metric = task_named(bundle.task).metric
    # Without tiles, both models see the same pixels.
    in_floats = scorer(_float_predictor(checkpoint, path, bundle))
    in_int8 = scorer(replace(checked_predictor(bundle, device), tile=0))
    figures = {
        "measured": True,
        "data": str(dataset.path),
        "photos": in_floats["photos"],
        "metric": metric,
        "float": in_floats[metric],
        "int8": in_int8[metric],
        "drop": in_floats[metric] - in_int8[metric],
        "max_drop": default_max_drop(bundle.task, in_floats) if max_drop is None else max_drop,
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


def _float_predictor(checkpoint: Checkpoint, path: Path, bundle: Bundle) -> Predictor[Any]:
    """A quantized checkpoint keeps its weights unrounded, so without its scales it is a float model."""
    weights = {name: value for name, value in checkpoint.state_dict.items() if not name.startswith("int8.")}
    model = build_model(replace(checkpoint, model={**checkpoint.model, "int8": None}, state_dict=weights), path)
    fold_norms(model)
    return predictor_like(bundle, model, checkpoint)
