"""Filling in the keys that a config leaves as ``None``."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from supermarket.errors import UserError

DATASETS = ("train_dataloader.dataset", "val_dataloader.dataset")
# The nested keys that a top-level setting decides, unless the config sets them itself.
NESTED_KEYS = {
    "data": [f"{dataset}.path" for dataset in DATASETS],
    "img_size": [f"{dataset}.img_size" for dataset in DATASETS],
    "cache": [f"{dataset}.cache" for dataset in DATASETS],
    "cache_ram_gb": [f"{dataset}.cache_ram_gb" for dataset in DATASETS],
    "rarity_power": ["train_dataloader.dataset.rarity_power"],
    "unlabelled": [f"{dataset}.unlabelled" for dataset in DATASETS],
    "epochs": ["train_cfg.max_epochs"],
    "batch_size": ["train_dataloader.batch_size", "val_dataloader.batch_size"],
}
_MISSING = object()


def require_training_config(config: Config) -> None:
    """Raise a ``UserError`` for another kind of config, such as one for ``deploy``."""
    if "schedules" not in config:
        raise UserError(
            f"{config.filename} is not a training config. Inherit one, such as configs/yolov5s_supermarket.py."
        )


def stated_config(config: Config) -> Config:
    """Return a copy of a training config with only what its author stated.

    What an earlier ``fill`` derived is ``None`` again, so that a prepared config can be changed and prepared anew.
    """
    # Without a file name, the Runner dumps it into the work dir under the time, where it replaces nothing.
    stated = Config(copy.deepcopy(config.to_dict()), cfg_text=config.text or " ")
    stated.model = stated.model.get("architecture", stated.model)
    for key, value in stated.get("derived", ()):
        if _value_at(stated, key) == value:
            _set(stated, key, None)
    stated.derived = []
    return stated


def stated_setting(config: Config, setting: str) -> Any:
    """Return a top-level setting, or the first of its nested keys where the config sets that."""
    nested = _value_at(config, NESTED_KEYS[setting][0])
    return config.get(setting) if nested is None or nested is _MISSING else nested


def fill(config: Config, key: str, value: Any) -> Any:
    """Set a dotted ``key`` to ``value`` if it is ``None``, and list it in the config's ``derived``.

    Returns the key's value afterwards, or ``value`` if the config has no such key.
    """
    stated = _value_at(config, key)
    if stated is _MISSING:
        return value
    if stated is None and value is not None:
        _set(config, key, copy.deepcopy(value))
        config.derived.append((key, _value_at(config, key)))
    return _value_at(config, key)


def fill_nested(config: Config, setting: str, value: Any) -> Any:
    """Hand a setting's value to its nested keys, and return it. The first key, if the config sets it, decides."""
    first_key, *other_keys = NESTED_KEYS[setting]
    decided = fill(config, first_key, value)
    for key in other_keys:
        fill(config, key, decided)
    return decided


def fill_from(config: Config, key: str, defaults: Mapping[str, Any]) -> None:
    """``fill`` each entry of the dict at the dotted ``key``, at any depth, from ``defaults``. Adds missing ones."""
    if _value_at(config, key) in (None, _MISSING):
        _set(config, key, {})
    part = _value_at(config, key)
    if part.get("type") not in (None, defaults.get("type")):
        return  # Another type takes other arguments.
    for name, value in defaults.items():
        if isinstance(value, Mapping):
            fill_from(config, f"{key}.{name}", value)
        else:
            part.setdefault(name, None)
            fill(config, f"{key}.{name}", value)


def _value_at(config: Config, key: str) -> Any:
    part: Any = config
    for name in key.split("."):
        part = part.get(name, _MISSING) if isinstance(part, Mapping | Config) else _MISSING
    return part


def _set(config: Config, key: str, value: Any) -> None:
    parent_key, _, name = key.rpartition(".")
    parent = _value_at(config, parent_key) if parent_key else config
    parent[name] = value
