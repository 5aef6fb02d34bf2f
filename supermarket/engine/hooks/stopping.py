"""Hooks that stop a run before its last epoch: when it no longer improves, and when it diverges."""

import logging
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.engine.hooks.run_state import is_training
from supermarket.engine.run_folder import LAST
from supermarket.errors import UserError
from supermarket.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class ResumableEarlyStoppingHook(Hook):
    """Stops the run when the validation's ``metric`` has not risen for ``epochs``.

    mmengine's ``EarlyStoppingHook`` forgets its best score at a resume, and counts validations, not epochs. It also
    takes an equal score for a better one, so with no ``min_delta`` it never stops a run that is stuck at 0.
    """

    def __init__(self, epochs: int = 50, metric: str = "mAP") -> None:
        self.epochs = epochs
        self.metric = metric
        self.best_score = 0.0
        self.best_epoch = 0

    @override
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if not is_training(runner):
            return
        if metrics[self.metric] > self.best_score:
            self.best_score = metrics[self.metric]
            self.best_epoch = runner.epoch
        self._stop_if_stale(runner)

    def _stop_if_stale(self, runner: Runner) -> None:
        if runner.epoch - self.best_epoch >= self.epochs and runner.epoch < runner.max_epochs:
            runner.train_loop.stop_training = True
            logger.info("Stopping early: %s has not risen for %d epochs.", self.metric, runner.epoch - self.best_epoch)

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["patience"] = (self.best_score, self.best_epoch, runner.train_loop.stop_training)

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not is_training(runner):  # The Runner's own load_from.
            return
        self.best_score, self.best_epoch, had_stopped = checkpoint.get("patience", (0.0, runner.epoch, False))
        if had_stopped:
            self._stop_if_stale(runner)


class DivergedError(UserError):
    """A run's loss or weights have turned NaN or infinite."""


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Raises a ``DivergedError`` at a NaN or infinity, before it can reach a checkpoint.

    mmdet's ``CheckInvalidLossHook`` looks only at the loss, so it misses weights that an epoch's last step has ruined,
    and it ends in a bare ``AssertionError``.
    """

    priority = "HIGHEST"

    @override
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not torch.isfinite(outputs["loss"]):
            self._stop(runner, "The loss")

    @override
    def after_train_epoch(self, runner: Runner) -> None:
        # No loss has yet seen what the epoch's last step did.
        if not all(value.isfinite().all() for value in runner.model.state_dict().values()):
            self._stop(runner, "A weight")

    def _stop(self, runner: Runner, subject: str) -> None:
        kept = "No epoch was finished"
        if runner.epoch:
            kept = f"{runner.work_dir}/{LAST} still holds epoch {runner.epoch}"
        raise DivergedError(
            f"{subject} turned NaN or infinite in epoch {runner.epoch + 1}. {kept}. Try --resume with "
            "--cfg-options precision=float32 or a lower optim_wrapper.optimizer.lr."
        )
