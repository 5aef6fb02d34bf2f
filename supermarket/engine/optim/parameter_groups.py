"""The optimizer's parameter groups and the learning-rate schedule."""

import math
from fnmatch import fnmatchcase
from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.optim.scheduler.lr_scheduler import LRSchedulerMixin
from mmengine.optim.scheduler.param_scheduler import _ParamScheduler
from mmengine.registry import OPTIM_WRAPPERS
from torch import nn

import supermarket.compat.cpu_training  # noqa: F401
from supermarket.engine.optim.muon import Muon
from supermarket.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS, PARAM_SCHEDULERS

OPTIMIZERS.register_module(module=Muon)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedOptimWrapperConstructor:
    """Decays kernels only, and marks those before the output layer for Muon, which other optimizers ignore.

    ``paramwise_cfg["lr_mult"]`` maps the start of a parameter's name, such as ``backbone`` or ``*norm``, to a factor
    on its rate. mmengine's own constructor makes a group of each parameter, which keeps an optimizer from
    batching its work.
    """

    def __init__(self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None) -> None:
        self.wrapper = dict(optim_wrapper_cfg)
        self.optimizer = dict(self.wrapper.pop("optimizer"))
        self.lr_mult = (paramwise_cfg or {}).get("lr_mult", {})

    def __call__(self, model: nn.Module) -> OptimWrapper:
        groups: dict[tuple[Any, ...], dict[str, Any]] = {}
        network = model.get_submodule("module") if is_model_wrapper(model) else model
        architecture: Any = getattr(network, "architecture", network)
        output_layers = tuple(f"{layer}." for layer in architecture.output_layers())
        for full_name, parameter in network.named_parameters():
            name = full_name.removeprefix("architecture.")
            multiple = next((value for start, value in self.lr_mult.items() if fnmatchcase(name, f"{start}*")), 1.0)
            is_kernel = parameter.ndim > 1
            settings = {"lr": self.optimizer["lr"] * multiple, **({} if is_kernel else {"weight_decay": 0.0})}
            settings["orthogonalise"] = is_kernel and not name.startswith(output_layers)
            settings["mixed"] = self.wrapper.get("type", "OptimWrapper") != "OptimWrapper"
            if parameter.requires_grad:
                groups.setdefault(tuple(settings.items()), {"params": [], **settings})["params"].append(parameter)
        optimizer = OPTIMIZERS.build({**self.optimizer, "params": list(groups.values())})
        return OPTIM_WRAPPERS.build(self.wrapper, default_args={"optimizer": optimizer})


@PARAM_SCHEDULERS.register_module()
class WarmupDecayLR(LRSchedulerMixin, _ParamScheduler):
    """Rises over the first ``warmup`` of the run's steps, holds until ``hold``, then falls linearly to ``final``.

    All are fractions, so the schedule follows the number of epochs and photos.
    """

    def __init__(self, optimizer: OptimWrapper, warmup: float, hold: float, final: float, **kwargs: Any) -> None:
        self.warmup, self.hold, self.final = warmup, hold, final
        super().__init__(optimizer, **kwargs)

    def _get_value(self) -> list[float]:
        steps = self.end - self.begin
        rising = (self.last_step + 1) / max(1, math.ceil(self.warmup * steps))
        falling = 1 - (1 - self.final) * (self.last_step / steps - self.hold) / max(1 - self.hold, 1e-9)
        return [value * min(rising, 1, falling) for value in self.base_values]
