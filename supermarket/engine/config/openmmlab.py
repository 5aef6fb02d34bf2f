"""A config of mmdet's or mmseg's as a training config of this package.

It gives the model with its losses, and the optimizer. Its loaders, schedule and hooks are written for one public
dataset and its size, so this package's take their place. What the user's own config changes is kept wherever it can
apply.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from supermarket.compat.config_bases import stock_bases_of
from supermarket.engine.config.files import SHIPPED_CONFIGS
from supermarket.engine.config.start import Start
from supermarket.engine.config.stock_models import wrapped_model
from supermarket.models.stock import pretrained_files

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
    "visualizer.vis_backends",
)
_TAKEN_WHOLE = ("model", "optim_wrapper", "param_scheduler", "custom_hooks")
_DATA_LOCATIONS = ("ann_file", "data_root", "data_prefix")


def adopt_config(config: Config, library: str) -> Config:
    """Return the training config that a config of ``library``, ``mmdet`` or ``mmseg``, stands for."""
    own = _without_scopes(config.to_dict())
    stock = _without_scopes(stock_bases_of(config.filename, SHIPPED_CONFIGS.parent))
    model = wrapped_model(own["model"], library, stock.get("model", {}))
    if "schedules" in own:  # It inherits the rest from this package already.
        return Config({**own, "model": model, "stock": None}, cfg_text=config.text, filename=config.filename)

    base = Config.fromfile(SHIPPED_CONFIGS / "_base_" / f"{library}.py").to_dict()
    adopted = Config({**base, "model": model}, cfg_text=config.text or " ", filename=config.filename)
    _take_optimizer(adopted, own, stock)
    if own.get("param_scheduler") != stock.get("param_scheduler"):
        adopted.param_scheduler = own["param_scheduler"]
    adopted.custom_hooks = [hook for hook in own.get("custom_hooks") or [] if hook not in stock.get("custom_hooks", [])]

    changes = {key: value for key, value in _changes(own, stock) if not _is_within(key, _TAKEN_WHOLE)}
    unused = [key for key in changes if _is_within(key, _REPLACED) and not _is_within(key, _KEPT)]
    if "max_iters" in own.get("train_cfg", {}) and "train_cfg.val_interval" in changes:
        unused.append("train_cfg.val_interval")  # It counts steps there, and epochs here.
    adopted.merge_from_dict({key: value for key, value in changes.items() if key not in unused})
    if any(name in key.split(".") for key in unused for name in _DATA_LOCATIONS):
        adopted.demo_store = None  # The user means data of their own.
    if unused:
        logger.warning(
            "%s: these keys have no effect, as the data, its augmentation, the metrics and the checkpoints are "
            "supermarket's: %s.",
            Path(config.filename or "The config").name,
            ", ".join(dict.fromkeys(".".join(key.split(".")[:2]) for key in unused)),
        )
    return adopted


def fit_stock_model_to_start(config: Config, start: Start) -> list[str]:
    """Change an adopted config for a start from given weights or from scratch. Returns a sentence on each change."""
    parts = [config.model, config.model.backbone]
    pretrained_parts = [part for part in parts if pretrained_files(part.get("init_cfg"))]
    if start.source:
        for part in pretrained_parts:
            part.init_cfg = None  # Its download would only be overwritten.
    if pretrained_parts or start.weights:
        return []

    notes = []
    if _unfreeze(config.model.backbone):
        notes.append("The backbone has no pretrained weights to keep, so none of its layers is frozen.")
    if config.stock and config.optim_wrapper == config.stock.optim_wrapper and config.stock.from_scratch:
        config.optim_wrapper = config.stock.from_scratch
        notes.append(
            f"Without pretrained weights, {config.optim_wrapper.optimizer.type} replaces the stock optimizer. "
            "To keep that, change any of its settings or set stock.from_scratch=None."
        )
    return notes


def _take_optimizer(adopted: Config, own: Mapping[str, Any], stock: Mapping[str, Any]) -> None:
    if "optim_wrapper" not in own:
        adopted.stock = None
        return
    # The wrapper's type follows `precision` and the device.
    optim_wrapper = {key: value for key, value in own["optim_wrapper"].items() if key != "loss_scale"} | {"type": None}
    is_unchanged = own["optim_wrapper"] == stock.get("optim_wrapper")
    adopted.stock = {"optim_wrapper": optim_wrapper, "from_scratch": adopted.optim_wrapper if is_unchanged else None}
    adopted.optim_wrapper = optim_wrapper


def _unfreeze(backbone: Any) -> bool:
    """Returns whether anything was frozen."""
    stated = backbone.to_dict()
    if backbone.get("frozen_stages", -1) >= 0:
        backbone.frozen_stages = -1
    if backbone.get("norm_eval"):
        backbone.norm_eval = False
    if (backbone.get("norm_cfg") or {}).get("requires_grad") is False:
        backbone.norm_cfg.requires_grad = True
    return backbone.to_dict() != stated


def _changes(own: Mapping[str, Any], stock: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key whose value is not the stock config's."""
    for key, value in own.items():
        if key in stock and value == stock[key]:
            continue
        if isinstance(value, Mapping) and value and all(isinstance(name, str) and "." not in name for name in value):
            inherited = stock.get(key)
            yield from _changes(value, inherited if isinstance(inherited, Mapping) else {}, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _is_within(key: str, parents: Sequence[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def _without_scopes(config: Any) -> Any:
    """mmengine marks each part of another package's config with that package's scope."""
    if isinstance(config, Mapping):
        return {key: _without_scopes(value) for key, value in config.items() if key != "_scope_"}
    if isinstance(config, list | tuple):
        return type(config)(map(_without_scopes, config))
    return config
