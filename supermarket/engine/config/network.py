"""Resolving a config's ``model`` from the weights that it starts from."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from supermarket.engine.checkpoints.description import require_compressible, with_training_parts
from supermarket.engine.checkpoints.transfer import check_same_family
from supermarket.engine.config.filling import fill
from supermarket.engine.config.start import Start, StartingFile
from supermarket.engine.config.stock.start import fit_stock_model_to_start
from supermarket.engine.tasks import training_task_of


def resolve_network(config: Config, start: Start) -> list[str]:
    """Change ``config.model`` so that the starting weights fit it. Returns a sentence on each change to tell of."""
    notes = []
    if start.old_model:
        require_compressible(start.old_model.contents.model, start.old_model.path)
        check_same_family(config.model, start.old_model.contents.model, start.old_model.path)
        config.model = _with_layers_of(start.old_model.contents.model, config.model)
    if "stock" in config:
        notes += fit_stock_model_to_start(config, start)
    if start.source:
        notes += _follow(config, start.source)
    return notes


def _follow(config: Config, file: StartingFile) -> list[str]:
    source = file.contents.model
    check_same_family(config.model, source, file.path)
    task = training_task_of(config.model)
    notes = []

    stated = config.model.to_dict()
    adapted = task.follow_weights(stated, source, file.path)
    config.model = adapted
    if source.get("pruned_widths") and source["pruned_widths"] != stated.get("pruned_widths"):
        config.model = _with_layers_of(source, config.model)
        notes.append(f"{file.path} is pruned, so the model follows the file's layers.")
    elif adapted != stated:
        notes.append(f"{file.path} has another layout of layers than the config, so the model follows the file's.")

    for key, value in task.defaults_from_weights(config.model, source).items():
        fill(config, f"model.{key}", value)
    return notes


def _with_layers_of(source: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    # The scales of a quantized model are left behind: they suit its old weights and data.
    return with_training_parts({**source, "int8": None}, model)
