"""Ending a run on photos that are not mixed."""

import logging
import math
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.datasets.transforms import MixUp, Mosaic
from supermarket.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class CloseMosaicHook(Hook):
    """Turns Mosaic and MixUp off for good in the last ``epochs``, or the last ``max_fraction`` of a short run.

    mmdet's ``PipelineSwitchHook`` takes a second pipeline and a fixed epoch, which goes stale with ``--epochs``.
    """

    def __init__(self, epochs: int = 10, max_fraction: float = 0.25) -> None:
        self.epochs = epochs
        self.max_fraction = max_fraction
        self.closed = False

    @override
    def before_train_epoch(self, runner: Runner) -> None:
        last_epochs = min(self.epochs, math.ceil(self.max_fraction * runner.max_epochs))
        if not self.closed and runner.epoch >= runner.max_epochs - last_epochs:
            self.closed = True
            if any(isinstance(step, Mosaic | MixUp) for step in runner.train_dataloader.dataset.pipeline.transforms):
                logger.info("Mosaic and MixUp are off from epoch %d on.", runner.epoch + 1)
        runner.train_dataloader.batch_sampler.sampler.mixing = not self.closed

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["mosaic_closed"] = self.closed

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.closed = checkpoint.get("mosaic_closed", False)
