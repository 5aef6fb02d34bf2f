"""The learning-rate schedule."""

import math
from typing import Any

from mmengine.optim import OptimWrapper
from mmengine.optim.scheduler.lr_scheduler import LRSchedulerMixin
from mmengine.optim.scheduler.param_scheduler import _ParamScheduler

from supermarket.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class WarmupDecayLR(LRSchedulerMixin, _ParamScheduler):
    """Raises the rate over the first ``warmup`` of the steps, holds it until ``hold``, then lowers it linearly.

    ``warmup`` and ``hold`` are fractions of the run, and ``final`` is the fraction of the rate that is left at its end.
    Two of mmengine's ``LinearLR`` draw the same curve, but from counts of steps, which go stale with other epochs,
    photos or batches.
    """

    def __init__(self, optimizer: OptimWrapper, warmup: float, hold: float, final: float, **kwargs: Any) -> None:
        self.warmup = warmup
        self.hold = hold
        self.final = final
        super().__init__(optimizer, **kwargs)

    def _get_value(self) -> list[float]:
        steps = self.end - self.begin
        rising = (self.last_step + 1) / max(1, math.ceil(self.warmup * steps))
        falling = 1 - (1 - self.final) * (self.last_step / steps - self.hold) / max(1 - self.hold, 1e-9)
        return [value * min(rising, 1, falling) for value in self.base_values]
