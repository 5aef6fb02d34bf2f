"""Training on mmengine's Runner, checkpoints, and running them."""

from supermarket.engine.config_files import load_config
from supermarket.engine.preparation import prepare_config
from supermarket.engine.training import train

__all__ = ["load_config", "prepare_config", "train"]
