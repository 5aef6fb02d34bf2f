"""Finding the network, its config and its classes in a Runner."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.runner import Runner


def network_of(runner: Runner) -> Any:
    """Return the Runner's ``Network``, from inside DDP's wrapper and a compression algorithm."""
    module = trained_module_of(runner)
    return getattr(module, "architecture", module)


def trained_module_of(runner: Runner) -> Any:
    """Return the Runner's model without DDP's wrapper: a network, or the compression algorithm around it."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def device_of(runner: Runner) -> str:
    """Return the name of the device that the Runner's model lies on, such as ``cpu`` or ``cuda:0``."""
    return str(next(runner.model.parameters()).device)


def model_config_of(runner: Runner) -> Any:
    """Return the config of the Runner's network, without that of a compression algorithm around it."""
    return runner.cfg.model.get("architecture", runner.cfg.model)


def class_names_of(runner: Runner) -> tuple[str, ...]:
    """Return the classes that the Runner trains, in the order of their ids. This builds its training loader."""
    return tuple(runner.train_dataloader.dataset.metainfo["classes"])
