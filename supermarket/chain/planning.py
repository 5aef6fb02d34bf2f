"""What a compress config asks for, checked in full before any stage runs."""

import copy
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from pprint import pformat
from typing import Any

import joblib
from mmengine.config import Config

from supermarket.compression.distillation import Distillation
from supermarket.compression.rewriting import build_stage, stage_class
from supermarket.compression.stage import number_in
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import require_compressible
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.transfer import check_same_family
from supermarket.engine.config.files import load_config, merge_options
from supermarket.engine.config.recipe import apply_recipe, recipe_of
from supermarket.engine.config.recipe_checks import check_recipe
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError, did_you_mean
from supermarket.evaluation.unseen import without_training_photos
from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.formats.paths import absolute
from supermarket.runtime.predictors.base import check_img_size
from supermarket.support.files import sha256_of

logger = logging.getLogger(__name__)
STAGES = "stages"
START = "start"
# However gently the weights train, a distiller's connectors start from nothing, and INT8 scales are logarithms.
_OWN_RATES = {"distiller": 0.02, "int8": 0.003}


@dataclass(frozen=True)
class PlannedStage:
    """One stage of a chain: the config of its ``algorithm``, and the ``training`` config for its ``epochs``.

    ``fingerprint`` is a hash of all that decides the stage's result, earlier stages included.
    """

    name: str
    folder: Path
    fingerprint: str
    algorithm: dict[str, Any]
    epochs: int = 0
    training: Config | None = None


@dataclass(frozen=True)
class Plan:
    """A chain's ``config``, the checkpoint that it will ``start`` from, the path of its ``data``, and its ``stages``.

    The first stage changes nothing: it holds the starting checkpoint.
    """

    config: Config
    start: Checkpoint
    data: str
    data_fingerprint: str
    stages: list[PlannedStage]


def plan(config: Config, path: Path, work_dir: Path) -> Plan:
    """Return the plan of a compress ``config`` for the checkpoint at ``path``. Nothing is written to ``work_dir``.

    Each stage is built once on trial, so that a mistake in any of them raises its ``UserError`` at once.
    """
    start = _starting_checkpoint(config, path)
    data = str(start.trained_on.path)
    dataset = Dataset(data)
    training_task = training_task_of(start.model)
    task = training_task.task.name
    if task not in config:
        raise UserError(f"The compress config has no settings under {task!r}, which is the task of {path}.")
    if config.data is None:
        training_task.require_all_classes_shown(start.class_names, start.trained_on, dataset, path)
    without_training_photos(dataset.split("val"), [start.trained_on])  # Raises if no photo could hold it to a budget.

    task_settings = config.to_dict()[task]
    batch_size = config.batch_size or training_task.compression_batch_size(start.img_size)
    steps_per_epoch = math.ceil(len(dataset.split("train").records) / number_in("batch_size", batch_size, 1, 2**16))
    total_epochs = _total_epochs(config, task, steps_per_epoch)
    shared_options = {
        "data": data,
        "img_size": start.img_size,
        "batch_size": batch_size,
        "seed": config.seed,
        "class_names": list(start.class_names),
        # The nested key is taken as it is, so a segmentor gains no background class that its head lacks.
        "train_dataloader.dataset.class_names": list(start.class_names),
    }
    chain_training = _chain_training(config, start, path)
    teacher = absolute(str(config.teacher)) if config.teacher else None

    data_fingerprint = fingerprint_of(dataset)
    fingerprint = joblib.hash([sha256_of(path), data_fingerprint, start.img_size])
    stages = [PlannedStage(START, work_dir / STAGES / f"0_{START}", fingerprint, {})]
    for name, algorithm in _stage_configs(config).items():
        # Once the chain's own keys are taken out, the algorithm's arguments are left.
        epochs = _stage_epochs(algorithm.pop("epochs", None), algorithm.pop("share", 0), total_epochs)
        training = _stage_training(chain_training, algorithm.pop("training", {}), algorithm.pop("lr_scale", 1))
        merge_options(training, shared_options)
        teaching: dict[str, Any] = {}
        if _distils(algorithm):
            algorithm.setdefault("distiller", task_settings["distiller"])
            teaching = {"teacher": str(teacher or path), "class_names": list(start.class_names)}
        build_stage(algorithm | teaching, start, path)

        # Files count by their contents, so that they may move.
        settings = [name, algorithm, epochs, training.to_dict() | {"data": None}, config.calibration_photos]
        teacher_digest = sha256_of(teacher) if teaching and teacher else None
        fingerprint = joblib.hash([fingerprint, pformat(settings), teacher_digest])
        folder = work_dir / STAGES / f"{len(stages)}_{name}"
        stages.append(PlannedStage(name, folder, fingerprint, algorithm | teaching, epochs, training))
    if teacher and not any(_distils(stage.algorithm) for stage in stages):
        raise UserError("A teacher is given, but the config has no Distillation stage.")
    _check_and_name_recipe(stages, task_settings["train_config"], start, path)
    return Plan(config, start, data, data_fingerprint, stages)


def _stage_configs(config: Config) -> dict[str, dict[str, Any]]:
    """A copy of each stage's settings by its name, without the stages that are ``None``."""
    stages = {name: given for name, given in config.to_dict()["stages"].items() if given is not None}
    if not stages:
        raise UserError("The config has no stages left to run.")
    for name, given in stages.items():
        if not isinstance(given, Mapping) or not re.fullmatch(r"\w+", name):
            raise UserError(f"stages.{name} needs a name of letters and digits, and a dict with a type, or None.")
        if "type" not in given:
            raise UserError(f"stages.{name} has no type.{did_you_mean(name, config.stages.keys() - {name})}")
    return {name: dict(given) for name, given in stages.items()}


def _total_epochs(config: Config, task: str, steps_per_epoch: int) -> float:
    if config.epochs is not None:
        return number_in("epochs", config.epochs, 1, 10**6)
    schedule = config[task].schedule
    if unknown := sorted(schedule.keys() - {"epochs", "min_steps"}):
        raise UserError(f"{task}.schedule takes epochs and min_steps, not {unknown[0]}.")
    return max(schedule.epochs, math.ceil(schedule.min_steps / max(steps_per_epoch, 1)))


def _stage_epochs(own_epochs: int | None, share: float, total_epochs: float) -> int:
    number_in("share", share, 0, 1)
    if own_epochs is not None:
        return int(number_in("epochs", own_epochs, 0, 10**6))
    if share == 0:
        return 0
    return max(round(share * total_epochs), 1)


def _distils(algorithm: Mapping[str, Any]) -> bool:
    return bool(algorithm) and issubclass(stage_class(algorithm), Distillation)


def _starting_checkpoint(config: Config, path: Path) -> Checkpoint:
    """The checkpoint at ``path``, with the config's data and image size in the place of its own."""
    start = read_checkpoint(path)
    require_compressible(start.model, path)
    data = start.trained_on.path if config.data is None else str(config.data)
    if data is None or (config.data is None and not Path(data).exists()):
        raise UserError(f"The data that {path} was trained on is not known, or not here. Name it with --data.")
    return replace(
        start,
        img_size=check_img_size(start.img_size if config.img_size is None else config.img_size),
        trained_on=replace(start.trained_on, path=str(absolute(data))),
        training=None,
    )


def _chain_training(config: Config, start: Checkpoint, path: Path) -> Config:
    """The training config that all stages share: ``train_config`` or the checkpoint's recipe, under ``training``."""
    training_task = training_task_of(start.model)
    task = training_task.task.name
    training = load_config(config[task].train_config or training_task.default_config)
    check_same_family(training.model, start.model, str(path))
    if start.recipe and not config[task].train_config:
        apply_recipe(training, start.recipe)
    hooks = {
        "default_hooks.anchors": None,
        "default_hooks.tracking": None,
        "default_hooks.early_stopping": None,
        "default_hooks.run_folder.score": False,
    }
    for options in (hooks, config.to_dict()["training"]):
        merge_options(training, options)
    # What one stage changes, such as its learning rate, is not handed on to a later chain.
    training.saved_recipe = recipe_of(training)
    return training


def _check_and_name_recipe(stages: list[PlannedStage], train_config: str | None, start: Checkpoint, path: Path) -> None:
    """Refuse a stored recipe that is unsafe, and say which recipe the stages train with."""
    trainings = [stage.training for stage in stages if stage.training and stage.epochs]
    if not trainings:
        return
    training_task = training_task_of(start.model)
    task = training_task.task.name
    way_out = f"name the config that it was trained with, by --cfg-options {task}.train_config=CONFIG"
    if train_config:
        logger.info("The stages train with the recipe of %s.", train_config)
    elif start.recipe:
        for training in trainings:
            check_recipe(start.recipe, training, path, way_out)
        logger.info("The stages train with the recipe that %s was trained with.", path)
    else:
        stock = training_task.default_config
        logger.info("%s records no recipe, so the stages train with that of %s. Otherwise, %s.", path, stock, way_out)


def _stage_training(chain_training: Config, changes: Mapping[str, Any], lr_scale: float) -> Config:
    training = copy.deepcopy(chain_training)
    merge_options(training, changes)
    training.optim_wrapper.optimizer.lr *= number_in("lr_scale", lr_scale, 1e-4, 1000)
    settings = training.optim_wrapper.setdefault("paramwise_cfg", {})
    own_rates = {name: rate / training.optim_wrapper.optimizer.lr for name, rate in _OWN_RATES.items()}
    training.optim_wrapper.paramwise_cfg.lr_mult = own_rates | dict(settings.get("lr_mult", {}))
    return training
