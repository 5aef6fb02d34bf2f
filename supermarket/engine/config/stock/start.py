"""Fitting a stock model's config to how its run starts: from pretrained parts, from given weights or from scratch."""

from copy import deepcopy
from typing import Any

from mmengine.config import Config

from supermarket.engine.config.start import Start
from supermarket.engine.config.stock.models import BOX_SELECTION_KEYS, dicts_in
from supermarket.models.stock import pretrained_files


def fit_stock_model_to_start(config: Config, start: Start) -> list[str]:
    """Change an adopted config for a start from given weights or from scratch. Returns a sentence on each change."""
    notes = _take_model_options(config.model)
    pretrained_parts = _pretrained_parts(config.model)
    if start.source:
        for part in pretrained_parts:
            part["init_cfg"] = None  # Its download would only be overwritten.
    if pretrained_parts or start.weights:
        return notes

    if _unfreeze(config.model.backbone):
        notes.append("The backbone has no pretrained weights to keep, so none of its layers is frozen.")
    if _has_replaceable_optimizer(config):
        config.optim_wrapper = config.stock.from_scratch
        notes.append(
            f"Without pretrained weights, {config.optim_wrapper.optimizer.type} replaces the stock optimizer. "
            "To keep that, change any of its settings or set stock.from_scratch=None."
        )
    return notes


def search_the_optimizer_in_use(config: Config) -> None:
    """Point the ``search`` of a stock model that starts from scratch at the optimizer which replaces the stock one."""
    if not _has_replaceable_optimizer(config):
        return
    model = deepcopy(config.model)
    _take_model_options(model)
    if _pretrained_parts(model) or config.weights or config.get("load_from"):
        return
    for entry in filter(None, config.search.values()):
        if entry["key"].startswith("optim_wrapper."):
            entry["key"] = entry["key"].replace("optim_wrapper.", "stock.from_scratch.")


def _pretrained_parts(model: Any) -> list[dict[str, Any]]:
    return [part for part in dicts_in(model) if pretrained_files(part.get("init_cfg"))]


def _has_replaceable_optimizer(config: Config) -> bool:
    stock = config.get("stock")
    return bool(stock and stock.from_scratch) and config.optim_wrapper == stock.optim_wrapper


def _take_model_options(model: Any) -> list[str]:
    """Deal with the library's own keys that ``--cfg-options`` has set on the adopted model."""
    if "pretrained" in model:
        file = model.pop("pretrained")
        model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": file} if file else None
    unused = [f"model.test_cfg.{key}" for key in model.get("test_cfg") or () if key in BOX_SELECTION_KEYS]
    return [f"These have no effect, as NMS is supermarket's: {', '.join(unused)}."] if unused else []


def _unfreeze(backbone: Any) -> bool:
    """Let every layer of a backbone's config learn. Returns whether any was frozen."""
    stated = backbone.to_dict()
    for part in dicts_in(backbone):
        if part.get("frozen_stages", -1) >= 0:
            part["frozen_stages"] = -1
        if part.get("norm_eval"):
            part["norm_eval"] = False
        if part.get("requires_grad") is False:
            part["requires_grad"] = True
    return backbone.to_dict() != stated
