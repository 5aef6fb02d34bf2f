"""A checkpoint's recipe: the plain values that say how it was trained, so that training can go on in the same way.

Its sections are the ``head``'s losses, assigner and sampler, the ``augmentation``'s name and its ``pipeline``,
``optim_wrapper``, ``param_scheduler``, two ``hooks``, ``rarity_power`` and ``precision``. Any may be missing.
"""

import copy
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from mmengine.config import Config

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import training_parts
from supermarket.engine.config.files import SHIPPED_CONFIGS
from supermarket.engine.config.recipe_checks import check_recipe
from supermarket.engine.tasks import training_task_of

Recipe = dict[str, Any]
# The wrapper's own type follows the device, so it is no part of a recipe.
_OPTIMIZER_KEYS = ("constructor", "optimizer", "paramwise_cfg", "clip_grad", "accumulative_counts")
# Each hook's type, and the settings under which it does nothing. A stage can change those, unlike a hook set to None.
_HOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "ema": ("AdaptiveEMAHook", {"span": 0.0}),
    "close_mosaic": ("CloseMosaicHook", {"epochs": 0}),
}


def recipe_of(config: Config) -> Recipe:
    """Return the recipe of a training config, prepared or not. The sections in its ``saved_recipe`` replace its own."""
    model = config.model.get("architecture", config.model)  # A compression algorithm wraps the model.
    dataset = config.train_dataloader.dataset
    head = training_parts(model[training_task_of(model).head])
    augmentation = config.augmentation or config.schedules.full.augmentation
    recipe = {
        "head": {key: part for key, part in head.items() if key not in ("init_cfg", "pretrained")},
        "augmentation": augmentation,
        "pipeline": _first_set(dataset.get("pipeline"), config.augmentations.get(augmentation)),
        "optim_wrapper": _without_none({key: config.optim_wrapper.get(key) for key in _OPTIMIZER_KEYS}),
        # Other schedules count epochs or steps, which would not fit a run of another length.
        "param_scheduler": _settings_of(config.get("param_scheduler"), "WarmupDecayLR"),
        "hooks": _without_none({name: _hook_settings(config, name) for name in _HOOKS}),
        "rarity_power": _first_set(dataset.get("rarity_power"), config.get("rarity_power")),
        "precision": config.precision,
    }
    return _plain(_without_none({**recipe, **config.get("saved_recipe", {})}))


def apply_recipe(config: Config, recipe: Recipe) -> None:
    """Make a training config train by ``recipe``. Pass both to ``check_recipe`` before anything is built."""
    recipe = copy.deepcopy(recipe)
    if "head" in recipe:
        head = config.model[training_task_of(config.model).head]
        for key in training_parts(head).keys() - {"init_cfg"}:
            del head[key]
        head.update(training_parts(recipe["head"]))
    if "pipeline" in recipe:
        config.augmentation = recipe.get("augmentation", "recipe")
        config.augmentations[config.augmentation] = recipe["pipeline"]
    if "optim_wrapper" in recipe:
        stored = {key: value for key, value in recipe["optim_wrapper"].items() if key in _OPTIMIZER_KEYS}
        config.optim_wrapper = {"type": None, **stored}
    if "param_scheduler" in recipe:
        config.param_scheduler.update(recipe["param_scheduler"])
    for name, settings in recipe.get("hooks", {}).items():
        if name in _HOOKS:
            config.default_hooks[name].update(settings)
    for name in ("rarity_power", "precision"):
        if name in recipe:
            config[name] = recipe[name]


def inherit_recipe(config: Config, old: Checkpoint, path: str) -> str:
    """Give a config that adds products the old model's losses and augmentation, where it has none of its own.

    Its optimizer and rarity power serve only to keep old products, so its checkpoints record the old model's instead.
    ``old`` is that model, read from ``path``. Returns a sentence on what was inherited.
    """
    shipped = recipe_of(Config.fromfile(SHIPPED_CONFIGS / "yolov5s_supermarket.py"))
    passed_on = {**shipped, **(old.recipe or {})}
    config.saved_recipe = {section: passed_on[section] for section in ("optim_wrapper", "rarity_power")}
    if old.recipe is None:
        return f"{path} records no recipe, so losses and augmentation are the config's."
    if not config.get("inherit_recipe"):
        return f"{path} is not asked for its recipe, so losses and augmentation are the config's."

    own = recipe_of(config)
    # A part is the config's own where it differs from the shipped config's.
    own_parts = {
        key: part for key, part in config.model.bbox_head.items() if own["head"].get(key) != shipped["head"].get(key)
    }
    inherited = {"head": {key: part for key, part in passed_on["head"].items() if key not in own_parts}}
    if config.augmentation is None and own.get("pipeline") == shipped["pipeline"]:
        inherited |= {section: passed_on[section] for section in ("augmentation", "pipeline")}
    apply_recipe(config, inherited)
    config.model.bbox_head.update(own_parts)
    check_recipe(inherited, config, Path(path), "set inherit_recipe=False")
    return f"Losses and augmentation are those that {path} was trained with, unless the config changes them."


def _first_set(*values: Any) -> Any:
    """Return the first value that is not ``None``, if there is one."""
    return next((value for value in values if value is not None), None)


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _settings_of(part: Any, kind: str) -> dict[str, Any] | None:
    """Return a part's arguments if it is of the type ``kind``, or else ``None``."""
    if not isinstance(part, Mapping) or part.get("type") != kind:
        return None
    return {key: value for key, value in part.items() if key != "type"}


def _hook_settings(config: Config, name: str) -> Mapping[str, Any] | None:
    """Return the settings of one of the recipe's hooks, or ``None`` if the config has put another type in its place."""
    kind, doing_nothing = _HOOKS[name]
    hook = config.default_hooks.get(name)
    return doing_nothing if hook is None else _settings_of(hook, kind)


def _plain(value: Any) -> Any:
    """Return a value in the plain types that a checkpoint can hold.

    Any other object becomes a part named after its class, which ``check_recipe`` reports.
    """
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, PurePath):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    return {"type": f"{type(value).__module__}.{type(value).__qualname__}"}
