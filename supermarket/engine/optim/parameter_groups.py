"""Sorting a network's parameters into the optimizer's groups."""

from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from torch import nn

from supermarket.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS


class _GroupKey(NamedTuple):
    lr: float
    is_kernel: bool
    orthogonalise: bool


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedOptimWrapperConstructor:
    """Builds the optimizer, with one group for all parameters that share their settings.

    Only kernels decay. Those before the output layers are marked for Muon, which other optimizers ignore.
    ``paramwise_cfg["lr_mult"]`` maps the start of a parameter's name, such as ``backbone`` or ``*norm``, to a factor
    on its rate. The first that matches applies.

    mmengine's ``DefaultOptimWrapperConstructor`` cannot mark kernels, and makes a group of each parameter, which keeps
    an optimizer from batching its work: in mixed precision, a step of Muon on YOLOv5n then takes 79 ms of CPU time,
    not 47.
    """

    def __init__(self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None) -> None:
        self.wrapper = dict(optim_wrapper_cfg)
        self.optimizer = dict(self.wrapper.pop("optimizer"))
        self.lr_mult = (paramwise_cfg or {}).get("lr_mult", {})

    def __call__(self, model: nn.Module) -> OptimWrapper:
        """Return the wrapped optimizer of a network, which may lie in DDP's wrapper and a compression algorithm."""
        is_mixed = self.wrapper.get("type", "OptimWrapper") != "OptimWrapper"
        groups = []
        for key, parameters in self._parameters_by_group(model).items():
            group = {"params": parameters, "lr": key.lr, "orthogonalise": key.orthogonalise, "mixed": is_mixed}
            if not key.is_kernel:
                group["weight_decay"] = 0.0
            groups.append(group)
        optimizer = OPTIMIZERS.build({**self.optimizer, "params": groups})
        return OPTIM_WRAPPERS.build(self.wrapper, default_args={"optimizer": optimizer})

    def _parameters_by_group(self, model: nn.Module) -> dict[_GroupKey, list[nn.Parameter]]:
        module = model.get_submodule("module") if is_model_wrapper(model) else model
        network: Any = getattr(module, "architecture", module)
        output_layers = tuple(f"{layer}." for layer in network.output_layers())
        parameters = defaultdict(list)
        for full_name, parameter in module.named_parameters():
            if parameter.requires_grad:
                name = full_name.removeprefix("architecture.")
                is_kernel = parameter.ndim > 1
                orthogonalise = is_kernel and not name.startswith(output_layers)
                parameters[_GroupKey(self._rate_of(name), is_kernel, orthogonalise)].append(parameter)
        return parameters

    def _rate_of(self, name: str) -> float:
        for start, factor in self.lr_mult.items():
            if fnmatchcase(name, f"{start}*"):
                return self.optimizer["lr"] * factor
        return self.optimizer["lr"]
