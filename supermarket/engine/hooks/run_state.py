"""Telling a validation within training from a call of ``Runner.val``."""

import logging

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner
from typing_extensions import override

from supermarket.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class RunStateHook(Hook):
    """Keeps what ``is_training`` and ``has_trained`` read. ``prepare_config`` adds it to every config.

    mmengine's own ``loop_stage`` is ``val`` in both kinds of validation, and stays ``train`` after an interrupt.
    """

    priority = "HIGHEST"

    @override
    def before_run(self, runner: Runner) -> None:
        runner.message_hub.update_info("is_training", False)

    @override
    def before_train(self, runner: Runner) -> None:
        runner.message_hub.update_info("is_training", True)

    @override
    def after_train_epoch(self, runner: Runner) -> None:
        runner.message_hub.update_info("has_trained", True)

    @override
    def after_train(self, runner: Runner) -> None:
        runner.message_hub.update_info("has_trained", True)  # A resumed run may have had no epoch left.

    @override
    def before_val(self, runner: Runner) -> None:
        _warn_if_untrained(runner, runner.val_loop)

    @override
    def before_test(self, runner: Runner) -> None:
        _warn_if_untrained(runner, runner.test_loop)


def is_training(runner: Runner) -> bool:
    """Return whether the Runner's latest call is ``train``, and not ``val`` or ``test``."""
    return runner.message_hub.get_info("is_training", True)


def has_trained(runner: Runner) -> bool:
    """Return whether this Runner has finished an epoch or a run."""
    return runner.message_hub.get_info("has_trained", False)


def _warn_if_untrained(runner: Runner, loop: BaseLoop) -> None:
    if not (is_training(runner) or has_trained(runner) or getattr(loop, "scores_checkpoint", False)):
        logger.warning(
            "%s scores the Runner's model, which is untrained: only training loads the config's weights into it. "
            "Leave the loop's type out to score a checkpoint.",
            type(loop).__name__,
        )
