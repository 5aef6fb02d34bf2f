"""Hooks that steer a run: its random numbers, its last epochs, and when it must stop."""

import logging
import math
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from supermarket.datasets.transforms import MixUp, Mosaic
from supermarket.engine.run_folder import LAST
from supermarket.errors import UserError
from supermarket.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """Seeds torch from the run's seed and the epoch, so that dropout in a resumed run is what it would have been."""

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        # Not before the epoch: starting a loader draws a number, unless its workers are already running.
        if batch_idx == 0:
            torch.manual_seed(
                int(np.random.SeedSequence([runner.seed, runner.epoch, runner.rank]).generate_state(1)[0])
            )


@HOOKS.register_module()
class CloseMosaicHook(Hook):
    """Turns Mosaic and MixUp off for good in the last ``epochs``, or the last ``max_fraction`` of a short run."""

    def __init__(self, epochs: int = 10, max_fraction: float = 0.25) -> None:
        self.epochs, self.max_fraction = epochs, max_fraction
        self.closed = False

    def before_train_epoch(self, runner: Runner) -> None:
        last_epochs = min(self.epochs, math.ceil(self.max_fraction * runner.max_epochs))
        if not self.closed and runner.epoch >= runner.max_epochs - last_epochs:
            self.closed = True
            if any(isinstance(step, Mosaic | MixUp) for step in runner.train_dataloader.dataset.pipeline.transforms):
                logger.info("Mosaic and MixUp are off from epoch %d on.", runner.epoch + 1)
        runner.train_dataloader.batch_sampler.sampler.mixing = not self.closed

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["mosaic_closed"] = self.closed

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.closed = checkpoint.get("mosaic_closed", False)


@HOOKS.register_module()
class ResumableEarlyStoppingHook(Hook):
    """Stops when ``metric`` has not risen for ``epochs``. Unlike mmengine's early stopping, it survives a resume."""

    def __init__(self, epochs: int = 50, metric: str = "mAP") -> None:
        self.epochs, self.metric = epochs, metric
        self.best, self.best_epoch = 0.0, 0

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if metrics[self.metric] > self.best:
            self.best, self.best_epoch = metrics[self.metric], runner.epoch
        self._stop_if_stale(runner)

    def _stop_if_stale(self, runner: Runner) -> None:
        if runner.epoch - self.best_epoch >= self.epochs and runner.epoch < runner.max_epochs:
            runner.train_loop.stop_training = True
            logger.info("Stopping early: %s has not risen for %d epochs.", self.metric, runner.epoch - self.best_epoch)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["patience"] = (self.best, self.best_epoch, runner.train_loop.stop_training)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.best, self.best_epoch, had_stopped = checkpoint.get("patience", (0.0, runner.epoch, False))
        if had_stopped:
            self._stop_if_stale(runner)


class DivergedError(UserError):
    pass


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops the run at a NaN or infinity, before it can reach a checkpoint."""

    priority = "HIGHEST"

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not torch.isfinite(outputs["loss"]):
            self._stop(runner, "The loss")

    def after_train_epoch(self, runner: Runner) -> None:
        # No loss has yet seen what the epoch's last step did.
        if not all(value.isfinite().all() for value in runner.model.state_dict().values()):
            self._stop(runner, "A weight")

    def _stop(self, runner: Runner, subject: str) -> None:
        kept = f"{runner.work_dir}/{LAST} still holds epoch {runner.epoch}" if runner.epoch else "No epoch was finished"
        raise DivergedError(
            f"{subject} turned NaN or infinite in epoch {runner.epoch + 1}. {kept}. Try --resume with "
            "--cfg-options precision=float32 or a lower optim_wrapper.optimizer.lr."
        )
