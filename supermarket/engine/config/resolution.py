"""Completing a config from its top-level settings and the facts of its run."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from supermarket.compat.cpu_training import ddp_settings
from supermarket.compat.runner import without_disabled
from supermarket.engine.config.facts import RunFacts
from supermarket.engine.config.filling import DATASETS, fill, fill_from, fill_nested, stated_config
from supermarket.engine.config.hardware import Machine
from supermarket.engine.config.network import resolve_network
from supermarket.engine.config.new_products import new_product_settings
from supermarket.engine.config.recipe import inherit_recipe
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError
from supermarket.runtime.predictors.base import check_img_size

_MIXED_OPTIM_WRAPPERS = {"cuda": "AmpOptimWrapper", "cpu": "CpuAmpOptimWrapper"}
_MIN_VALUES = {"epochs": 1, "batch_size": 1, "seed": 0}


def resolve_config(config: Config, facts: RunFacts) -> Config:
    """Return a complete copy of a training config. Raises a ``UserError`` for a setting that cannot work.

    This is a pure function: it reads none of the run's files, and changes neither ``config`` nor the process. The
    copy's ``notes`` are sentences for the user on what was decided.
    """
    config = stated_config(config)
    config.work_dir = str(facts.work_dir)
    config.default_hooks = without_disabled(config.default_hooks)
    config.default_hooks.run_state = {"type": "RunStateHook"}
    config.notes = []
    fill(config, "experiment_name", facts.experiment_name)
    if config.get("visualizer") is not None:
        config.visualizer.setdefault("type", "Visualizer")

    _resolve_start(config, facts)
    _resolve_machine(config, facts.machine)
    _resolve_schedule(config, config.schedules.demo if facts.is_demo else config.schedules.full, facts.machine)
    _resolve_data(config, facts)
    _resolve_testing(config)
    if config.get("algorithm"):
        config.model = {**config.algorithm, "architecture": config.model}
    return config


def _resolve_start(config: Config, facts: RunFacts) -> None:
    start = facts.start
    # The Runner would unpickle whatever its own `resume` and `load_from` name. Hooks load these two instead.
    config.pop("resume", None)
    config.pop("load_from", None)
    config.weights = start.weights
    config.checkpoint_to_test = start.load_from
    config.resume_from = start.resume_from

    if start.old_model and facts.combined:
        config.notes.append(inherit_recipe(config, start.old_model.contents, start.old_model.path))
        for key, value in new_product_settings(config, start.old_model, facts.combined).items():
            fill(config, key, value)
    config.notes += resolve_network(config, start)


def _resolve_machine(config: Config, machine: Machine) -> None:
    config.launcher = "pytorch" if machine.is_distributed else "none"
    if machine.is_distributed:
        unused = {"find_unused_parameters": config.get("find_unused_parameters", False)}
        fill(config, "model_wrapper_cfg", ddp_settings(machine.device) | unused)
    optim_wrapper = _MIXED_OPTIM_WRAPPERS[machine.device.type] if machine.is_mixed else "OptimWrapper"
    fill(config, "optim_wrapper.type", optim_wrapper)
    fill(config, "val_cfg.fp16", machine.is_mixed)
    for loader in ("train_dataloader", "val_dataloader"):
        workers = fill(config, f"{loader}.num_workers", machine.workers)
        fill(config, f"{loader}.persistent_workers", workers > 0)
        fill(config, f"{loader}.pin_memory", machine.device.type == "cuda")


def _resolve_schedule(config: Config, schedule: Mapping[str, Any], machine: Machine) -> None:
    for name, value in schedule.items():
        fill(config, name, value)
    for name, minimum in _MIN_VALUES.items():
        if not isinstance(config[name], int) or not minimum <= config[name] < 2**31:
            raise UserError(f"{name} must be a whole number from {minimum} up, not {config[name]!r}.")
    if config.batch_size % machine.world_size:
        raise UserError(f"The batch size, {config.batch_size}, must divide among {machine.world_size} processes.")
    if config.augmentation not in config.augmentations:
        raise UserError(f"augmentation must be one of {', '.join(config.augmentations)}, not {config.augmentation!r}.")

    fill_nested(config, "batch_size", config.batch_size // machine.world_size)
    fill_nested(config, "epochs", config.epochs)
    check_img_size(fill_nested(config, "img_size", config.img_size))
    fill(config, "randomness.seed", config.seed)
    fill(config, "train_dataloader.dataset.pipeline", config.augmentations[config.augmentation])


def _resolve_data(config: Config, facts: RunFacts) -> None:
    for name in ("cache_ram_gb", "rarity_power"):
        if name in config and not (isinstance(config[name], int | float) and config[name] >= 0):
            raise UserError(f"{name} must be a number from 0 up, not {config[name]!r}.")
    fill_nested(config, "data", facts.data)
    for name in ("cache", "cache_ram_gb", "rarity_power", "unlabelled"):
        if name in config:
            fill_nested(config, name, config[name])

    names = list(facts.classes.chosen)
    for dataset in DATASETS:
        names = fill(config, f"{dataset}.class_names", list(names))
        fill(config, f"{dataset}.leave_out", [name for name in facts.classes.offered if name not in names])
        fill(config, f"{dataset}.stride", facts.stride)
    class_count = fill(config, f"model.{training_task_of(config.model).head}.num_classes", len(names))
    if class_count != len(names):
        raise UserError(
            f"The config sets num_classes to {class_count}, but {facts.data} gives {len(names)} classes. "
            "Leave it out to follow the data, or list the classes to train in class_names."
        )


def _resolve_testing(config: Config) -> None:
    """Let ``Runner.val`` and ``Runner.test`` score checkpoints. What testing leaves unsaid is as in validation."""
    if config.get("val_cfg") is not None:
        _replace_plain_loop(config.val_cfg, "ValLoop", "CheckpointValLoop")
    if config.get("val_dataloader") is not None:
        defaults = config.val_dataloader.to_dict()
        if "cache" in defaults["dataset"]:
            defaults["dataset"]["cache"] = "none"  # A test reads each photo once.
        fill_from(config, "test_dataloader", defaults)
        config.setdefault("test_evaluator", None)
        fill(config, "test_evaluator", config.val_evaluator)
    if config.get("test_evaluator") is None:
        config.test_dataloader = None  # The Runner takes all of a loop's parts, or none.
        return
    config.test_cfg = config.get("test_cfg") or {}
    _replace_plain_loop(config.test_cfg, "TestLoop", "CheckpointTestLoop")


def _replace_plain_loop(loop: dict[str, Any], plain_type: str, own_type: str) -> None:
    if loop.get("type", plain_type) == plain_type:
        loop["type"] = own_type
