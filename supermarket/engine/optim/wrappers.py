"""Optimizer wrappers that mmengine lacks."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.optim import OptimWrapper

from supermarket.registry import OPTIM_WRAPPERS


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """Mixed precision on a CPU, which ``AmpOptimWrapper`` refuses. It uses bfloat16, which needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        """The context of one training step's forward pass, which autocasts to bfloat16."""
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield
