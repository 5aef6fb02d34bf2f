"""Running one stage in its own folder, or carrying it on."""

import copy
import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mmengine.dist import barrier, is_main_process

from supermarket.chain.planning import Plan, PlannedStage
from supermarket.compression.rewriting import build_stage, rewritten, stage_class
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import with_training_parts
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.run_folder import BEST, METRICS
from supermarket.engine.training import train
from supermarket.evaluation.scoring import score
from supermarket.support.files import write_json

STATE = "stage.json"
BEFORE_TRAINING = "before_training.pth"
_MAX_VALIDATIONS = 30


@dataclass(frozen=True)
class StageState:
    """The ``fingerprint`` of the stage that a folder holds, and whether that has ``finished``."""

    fingerprint: str | None = None
    finished: bool = False


def state_in(folder: Path) -> StageState:
    """Return the state in a stage's folder. If that is missing or damaged, it has no fingerprint."""
    try:
        return StageState(**json.loads((folder / STATE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return StageState()


def is_finished(stage: PlannedStage) -> bool:
    """Return whether the stage's folder holds its whole result, made with the same settings, weights and data."""
    has_results = (stage.folder / BEST).exists() and (stage.folder / METRICS).exists()
    return has_results and state_in(stage.folder) == StageState(stage.fingerprint, finished=True)


def run_stage(plan: Plan, stage: PlannedStage, earlier: Path | None, origin: dict[str, str]) -> None:
    """Change the checkpoint ``earlier``, which the stage before left, train it, and score it.

    The first stage has no ``earlier``. The result is ``best.pth`` in the stage's folder, marked with ``origin``.
    """
    first = stage.folder / (BEFORE_TRAINING if stage.epochs else BEST)
    if is_main_process():
        write_json(stage.folder / STATE, asdict(StageState(stage.fingerprint, finished=False)))
        if not first.exists():
            checkpoint = _rewritten(plan, stage, earlier) if earlier else plan.start
            checkpoint.save(first)
    barrier()
    if stage.epochs:
        _train(plan, stage, first)
    if is_main_process():
        best = stage.folder / BEST
        predictor = checkpoint_predictor(best, plan.config.device)
        metrics = score(predictor, stage.folder / METRICS, None, plan.data, ends_training=True)
        result = read_checkpoint(best)
        replace(result, conf=metrics.get("conf", result.conf), origin=origin).save(best)
        write_json(stage.folder / STATE, asdict(StageState(stage.fingerprint, finished=True)))
    barrier()


def _rewritten(plan: Plan, stage: PlannedStage, earlier: Path) -> Checkpoint:
    checkpoint = read_checkpoint(earlier)
    algorithm = build_stage(stage.algorithm, checkpoint, earlier)
    return rewritten(algorithm, checkpoint, plan.data, plan.config.calibration_photos)


def _train(plan: Plan, stage: PlannedStage, weights: Path) -> None:
    assert stage.training is not None
    start = read_checkpoint(weights)
    config = copy.deepcopy(stage.training)
    config.model = with_training_parts(start.model, config.model)
    config.algorithm = stage.algorithm
    config.train_cfg.val_interval = max(config.train_cfg.val_interval, math.ceil(stage.epochs / _MAX_VALIDATIONS))
    if not stage_class(stage.algorithm).keeps_best_epoch:
        config.default_hooks.checkpoint.metric = None
    if start.model.get("int8"):
        config.val_cfg.fp16 = False  # The best epoch is the one that scores best as the back end computes it.
    if "unlabelled" in config:
        config.unlabelled = start.trained_on.unlabelled
    options = {"weights": weights, "epochs": stage.epochs, "device": plan.config.device, "work_dir": stage.folder}
    train(config, {**options, "resume": True})
