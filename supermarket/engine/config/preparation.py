"""The three steps from a config as it is written to one that mmengine's Runner can run."""

import logging

from mmengine.config import Config

from supermarket.engine.config.facts import gather_facts
from supermarket.engine.config.files import adopted
from supermarket.engine.config.filling import require_training_config
from supermarket.engine.config.process import set_up_process
from supermarket.engine.config.resolution import resolve_config
from supermarket.support.messages import show_messages

logger = logging.getLogger(__name__)


def prepare_config(config: Config) -> Config:
    """Return a complete copy of ``config`` for ``Runner.from_cfg``, and set this process's device and threads.

    It calls ``set_up_process``, ``gather_facts`` and ``resolve_config``. The process comes first because under torchrun
    only one process writes generated data, and the others wait for it. From here on the package's messages are printed,
    as they tell of the Runner's progress.
    """
    show_messages()
    return set_up_and_resolve(config)


def set_up_and_resolve(config: Config) -> Config:
    """Do all that ``prepare_config`` does, but leave the printing of messages to the caller."""
    config = adopted(config)
    require_training_config(config)
    set_up_process(config)
    resolved = resolve_config(config, gather_facts(config))
    for note in resolved.pop("notes"):
        logger.info("%s", note)
    return resolved
