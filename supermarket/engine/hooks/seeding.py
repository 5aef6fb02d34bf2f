"""Random numbers that a resumed run repeats."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.registry import HOOKS


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """Seeds torch from the run's seed and the epoch, so that dropout in a resumed run is what it would have been."""

    @override
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        # Not before the epoch: starting a loader draws a number, unless its workers are already running.
        if batch_idx == 0:
            seeds = np.random.SeedSequence([runner.seed, runner.epoch, runner.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
