"""Training on mmengine's Runner, checkpoints, and running them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supermarket.engine.config.files import load_config
    from supermarket.engine.config.preparation import prepare_config
    from supermarket.engine.training import train

__all__ = ["load_config", "prepare_config", "train"]
_HOMES = {"load_config": "config.files", "prepare_config": "config.preparation", "train": "training"}


def __getattr__(name: str) -> Any:
    """Import a name when it is first used: running a checkpoint needs none of the Runner, which is slow to import."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
