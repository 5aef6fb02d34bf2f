"""An exponential moving average (EMA) of the weights."""

from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner

from supermarket.engine.hooks.access import network_of
from supermarket.registry import HOOKS


@HOOKS.register_module()
class AdaptiveEMAHook(Hook):
    """Validation and checkpoints use the average; training goes on from the raw weights.

    The average reaches back over about ``span`` of the steps taken so far, and at most ``max_steps``,
    so it serves a run of two hundred steps as well as one of a million.
    """

    priority = "NORMAL"

    def __init__(self, span: float = 0.05, max_steps: int = 10_000) -> None:
        self.span, self.max_steps = span, max_steps

    def before_train(self, runner: Runner) -> None:
        self.live = {
            name: value for name, value in network_of(runner).state_dict().items() if value.is_floating_point()
        }
        self.average = {name: value.clone() for name, value in self.live.items()}

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        share = 1 / min(1 + self.span * runner.iter, self.max_steps)
        torch._foreach_lerp_(list(self.average.values()), list(self.live.values()), share)

    def before_val_epoch(self, runner: Runner) -> None:
        # Each process has its own BatchNorm statistics; all must score the model that gets saved.
        for value in self.average.values():
            broadcast(value)
        self._swap()

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._swap()

    def _swap(self) -> None:
        # All are copied first, since layers may share a tensor.
        held = {name: value.clone() for name, value in self.live.items()}
        for name, value in self.live.items():
            value.copy_(self.average[name])
        self.average = held

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["raw_weights"] = checkpoint["state_dict"]
        checkpoint["state_dict"] = {**checkpoint["state_dict"], **self.average}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for name, value in self.average.items():
            value.copy_(checkpoint["state_dict"][name])
        network_of(runner).load_state_dict(checkpoint.get("raw_weights", checkpoint["state_dict"]))
