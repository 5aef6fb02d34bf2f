"""A config of mmdet's or mmseg's as a training config of this package.

It gives the model with its losses, and the optimizer. Its loaders, schedule and hooks are written for one public
dataset and its size, so this package's take their place. What the user's own config changes is kept wherever it can
apply.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.config import Config

from supermarket.compat.config_bases import StockBases, stock_bases_of
from supermarket.engine.checkpoints.description import entries_of
from supermarket.engine.config.files import OPTIONAL_KEYS, SHIPPED_CONFIGS
from supermarket.engine.config.stock.models import is_used, wrapped_model

logger = logging.getLogger(__name__)

_REPLACED = (
    "default_scope",
    "train_dataloader",
    "val_dataloader",
    "test_dataloader",
    "val_evaluator",
    "test_evaluator",
    "train_cfg",
    "val_cfg",
    "test_cfg",
    "log_processor",
    "tta_model",
    "visualizer",
    "default_hooks.timer",
    "default_hooks.param_scheduler",
    "default_hooks.checkpoint",
    "default_hooks.sampler_seed",
    "default_hooks.visualization",
    "default_hooks.logger.log_metric_by_epoch",
)
# Within the replaced keys, these mean the same here.
_KEPT = (
    "train_dataloader.batch_size",
    "train_dataloader.num_workers",
    "val_dataloader.batch_size",
    "val_dataloader.num_workers",
    "train_cfg.max_epochs",
    "train_cfg.val_interval",
    "test_dataloader.dataset.path",
    "test_dataloader.dataset.split",
    "test_dataloader.dataset.img_size",
    "visualizer.vis_backends",
)
_TAKEN_WHOLE = ("model", "optim_wrapper", "param_scheduler", "custom_hooks")
_DATA_LOCATIONS = ("ann_file", "data_root", "data_prefix")
# These average the weights, which this package does itself, or act on the library's own datasets.
_REPLACED_HOOKS = ("EMAHook", "PipelineSwitchHook", "YOLOXModeSwitchHook", "NumClassCheckHook")


def adopt_config(config: Config, library: str) -> Config:
    """Return the training config that a config of ``library``, ``mmdet`` or ``mmseg``, stands for.

    It logs a warning that lists the user's own keys which have no effect.
    """
    own = _without_scopes(config.to_dict())
    bases = stock_bases_of(config.filename, SHIPPED_CONFIGS.parent)
    stock = replace(bases, values=_without_scopes(bases.values))
    model = wrapped_model(own["model"], library, stock)
    changes = dict(_changes(own, stock.values, stock))
    unused = [key for key in changes if key.startswith("model.") and not is_used(key.removeprefix("model."), library)]

    if "schedules" in own:  # It inherits the rest from this package already.
        adopted = Config({**own, "model": model, "stock": None}, cfg_text=config.text, filename=config.filename)
    else:
        base = Config.fromfile(SHIPPED_CONFIGS / "_base_" / f"{library}.py").to_dict()
        adopted = Config({**base, "model": model}, cfg_text=config.text or " ", filename=config.filename)
        adopted.find_unused_parameters = own.get("find_unused_parameters", False)
        _take_optimizer(adopted, own, changes, library)
        unused += _take_hooks(adopted, own, stock, library)
        unused += _take_settings(adopted, own, changes)
    if unused:
        logger.warning(
            "%s: these have no effect, as the data, its augmentation, NMS, the metrics and the checkpoints are "
            "supermarket's: %s.",
            Path(config.filename or "The config").name,
            ", ".join(dict.fromkeys(unused)),
        )
    return adopted


def _take_optimizer(adopted: Config, own: Mapping[str, Any], changes: Mapping[str, Any], library: str) -> None:
    if "param_scheduler" in own and any(_is_within(key, ["param_scheduler"]) for key in changes):
        adopted.param_scheduler = _in_scope(own["param_scheduler"], library, "PARAM_SCHEDULERS")
    if "optim_wrapper" not in own:
        adopted.stock = None
        return
    # The wrapper's type follows `precision` and the device.
    optim_wrapper = {key: value for key, value in own["optim_wrapper"].items() if key != "loss_scale"} | {"type": None}
    optim_wrapper = _in_scope(optim_wrapper, library, "OPTIM_WRAPPER_CONSTRUCTORS", key="constructor")
    is_changed = any(_is_within(key, ["optim_wrapper"]) for key in changes)
    adopted.stock = {"optim_wrapper": optim_wrapper, "from_scratch": None if is_changed else adopted.optim_wrapper}
    adopted.optim_wrapper = optim_wrapper


def _take_hooks(adopted: Config, own: Mapping[str, Any], stock: StockBases, library: str) -> list[str]:
    """Give ``adopted`` the user's own ``custom_hooks``. Returns the types of those that cannot apply."""
    hooks = own.get("custom_hooks") or []
    if not stock.states("custom_hooks"):
        hooks = [hook for hook in hooks if hook not in (stock.values.get("custom_hooks") or [])]
    replaced = [hook for hook in hooks if str(hook.get("type")).rpartition(".")[2] in _REPLACED_HOOKS]
    adopted.custom_hooks = _in_scope([hook for hook in hooks if hook not in replaced], library, "HOOKS")
    return [hook["type"] for hook in replaced]


def _take_settings(adopted: Config, own: Mapping[str, Any], changes: Mapping[str, Any]) -> list[str]:
    """Give ``adopted`` the user's other changes that mean the same here. Returns the keys of the rest."""
    changes = {key: value for key, value in changes.items() if not _is_within(key, _TAKEN_WHOLE)}
    class_keys = [key for key in changes if key.startswith("train_dataloader.") and key.endswith(".metainfo.classes")]
    if class_keys and "class_names" not in changes:
        changes["class_names"] = changes.pop(class_keys[0])

    unused = [key for key in changes if _is_within(key, _REPLACED) and not _is_within(key, _KEPT)]
    if own.get("train_cfg", {}).get("max_iters") and "train_cfg.val_interval" in changes:
        unused.append("train_cfg.val_interval")  # It counts steps there, and epochs here.
    known = [*adopted, *OPTIONAL_KEYS]
    variables = [key for key in changes if key not in unused and not _is_within(key, [*known, *_KEPT])]
    if any(name in key.split(".") for key in changes for name in _DATA_LOCATIONS):
        adopted.demo_store = None  # The user means data of their own.

    applied = {key: value for key, value in changes.items() if key not in unused + variables}
    adopted.merge_from_dict(applied)
    unused += _idle_variables({key: changes[key] for key in variables}, applied, own)
    return [".".join(key.split(".")[:2]) for key in unused]


def _idle_variables(variables: Mapping[str, Any], applied: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    """The user's own variables, such as ``base_lr``, whose value has gone into none of the settings that apply."""
    in_use = {**applied, **{key: own[key] for key in _TAKEN_WHOLE if key in own}}
    values_in_use = [value for _, value in entries_of(in_use)]
    return [name for name, value in variables.items() if value not in values_in_use]


def _in_scope(parts: Any, library: str, registry_name: str, key: str = "type") -> Any:
    """Name the library before each type that is its own, since a bare name is looked up in mmdet's registries."""
    if isinstance(parts, list | tuple):
        return [_in_scope(part, library, registry_name, key) for part in parts]
    name = parts.get(key) if isinstance(parts, Mapping) else None
    if not isinstance(name, str) or library == "mmdet":
        return parts
    registry = getattr(import_module(f"{library}.registry"), registry_name)
    registry.import_from_location()
    return {**parts, key: f"{library}.{name}"} if name in registry.module_dict else parts


def _changes(
    own: Mapping[str, Any], inherited: Mapping[str, Any], stock: StockBases, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Each dotted key that the user states, or whose value is not the ``inherited`` one, with its value."""
    for name, value in own.items():
        key = f"{prefix}{name}"
        if name in inherited and value == inherited[name] and not stock.states(key):
            continue
        if isinstance(value, Mapping) and value and all(isinstance(inner, str) and "." not in inner for inner in value):
            parent = inherited.get(name)
            yield from _changes(value, parent if isinstance(parent, Mapping) else {}, stock, f"{key}.")
        else:
            yield key, value


def _is_within(key: str, parents: Sequence[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def _without_scopes(config: Any) -> Any:
    """mmengine marks each part of another package's config with that package's scope."""
    if isinstance(config, Mapping):
        return {key: _without_scopes(value) for key, value in config.items() if key != "_scope_"}
    if isinstance(config, list | tuple):
        return type(config)(map(_without_scopes, config))
    return config
