"""An exponential moving average (EMA) of the weights."""

from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.engine.hooks.run_state import is_training
from supermarket.engine.hooks.runner_parts import network_of
from supermarket.registry import HOOKS


@HOOKS.register_module()
class AdaptiveEMAHook(Hook):
    """Keeps a moving average of the weights for validation and checkpoints. Training goes on from the raw weights.

    The average reaches back over about ``span`` of the steps taken so far, and at most ``max_steps``, so it serves a
    run of two hundred steps as well as one of a million.

    mmengine's ``EMAHook`` has a momentum that must be fitted to the run's length. It also copies the whole model, a
    teacher included, and updates it tensor by tensor: that takes 4 ms of CPU time a step on YOLOv5n, to this 1.
    """

    priority = "NORMAL"

    def __init__(self, span: float = 0.05, max_steps: int = 10_000) -> None:
        self.span = span
        self.max_steps = max_steps

    @override
    def before_train(self, runner: Runner) -> None:
        weights = network_of(runner).state_dict()
        self.live = {name: value for name, value in weights.items() if value.is_floating_point()}
        self.average = {name: value.clone() for name, value in self.live.items()}

    @override
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        share = 1 / min(1 + self.span * runner.iter, self.max_steps)
        torch._foreach_lerp_(list(self.average.values()), list(self.live.values()), share)

    @override
    def before_val_epoch(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        # Each process has its own BatchNorm statistics; all must score the model that gets saved.
        for value in self.average.values():
            broadcast(value)
        self._swap()

    @override
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if is_training(runner):
            self._swap()

    def _swap(self) -> None:
        # All are copied first, since layers may share a tensor.
        held = {name: value.clone() for name, value in self.live.items()}
        for name, value in self.live.items():
            value.copy_(self.average[name])
        self.average = held

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["raw_weights"] = checkpoint["state_dict"]
        checkpoint["state_dict"] = {**checkpoint["state_dict"], **self.average}

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not is_training(runner):  # The Runner's own load_from.
            return
        for name, value in self.average.items():
            value.copy_(checkpoint["state_dict"][name])
        network_of(runner).load_state_dict(checkpoint.get("raw_weights", checkpoint["state_dict"]))
