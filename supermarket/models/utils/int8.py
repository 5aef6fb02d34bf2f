"""INT8 arithmetic, simulated in floats: a convolution rounds its input and its weights to -127..127 times a scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

LIMIT = 127
_SMALLEST = 1e-12


class _RoundInput(torch.autograd.Function):
    """Rounding with a learnt step (Esser et al., 2020). PyTorch's own takes no bfloat16, and is slow on a CPU."""

    @staticmethod
    def forward(context: Any, x: Tensor, log_scale: Tensor) -> Tensor:
        scale = log_scale.exp()
        steps = x / scale
        context.save_for_backward(steps, scale)
        return steps.round().clamp_(-LIMIT, LIMIT).mul_(scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        steps, scale = context.saved_tensors

        def where_unclipped(values: Tensor) -> Tensor:
            return torch.ops.aten.hardtanh_backward(values, steps, -LIMIT - 0.5, LIMIT + 0.5)

        by_scale = steps.round().clamp_(-LIMIT, LIMIT).sub_(where_unclipped(steps)).mul_(gradient)
        return where_unclipped(gradient), by_scale.sum().float() * scale


def weight_scales(weight: Tensor, per_channel: bool) -> Tensor:
    """A scale for each output channel, at which the largest weight is 127 steps."""
    peaks = weight.detach().abs().flatten(1).amax(1)
    return (peaks if per_channel else peaks.max().expand_as(peaks)).clamp_min(_SMALLEST) / LIMIT


class Int8Conv2d(nn.Conv2d):
    """Its weights are rounded as they will be once its BatchNorm is folded in, so BatchNorm can go on training."""

    # In a tuple, so that they stay their own parents' children.
    links: tuple["Int8Simulation", Any]
    scale_index: int
    folded = False

    def rounded_weight(self) -> Tensor:
        (simulation, norm), weight = self.links, self.weight
        gain = weight.new_ones(len(weight), 1, 1, 1)
        if norm is not None and not simulation.per_channel:
            gain = (norm.weight.detach().abs() * (norm.running_var + norm.eps).rsqrt()).clamp_min(_SMALLEST)
            gain = gain.view(-1, 1, 1, 1)
        step = weight_scales(weight * gain, simulation.per_channel).view(-1, 1, 1, 1) / gain
        return weight + ((weight / step).round() * step - weight).detach()

    def forward(self, x: Tensor) -> Tensor:
        if self.links[0].rounds_inputs:
            x = _RoundInput.apply(x, self.links[0].log_scales[self.scale_index])
        return self._conv_forward(x, self.weight if self.folded else self.rounded_weight(), self.bias)


class Int8Simulation(nn.Module):
    """Turns a model's convolutions into ``Int8Conv2d``, and holds the scales of their inputs.

    ``layers`` maps a convolution's name to the index of its input's scale and the name of its BatchNorm, if any.
    """

    def __init__(self, model: nn.Module, layers: Mapping[str, Sequence[Any]], per_channel: bool) -> None:
        super().__init__()
        self.layers, self.per_channel, self.rounds_inputs = dict(layers), per_channel, True
        self.log_scales = nn.Parameter(torch.zeros(len({index for index, _ in layers.values()})))
        for name, (index, norm) in layers.items():
            conv: Any = model.get_submodule(name)
            if type(conv) is not nn.Conv2d or not 0 <= index < len(self.log_scales):
                raise ValueError(f"{name} is not a convolution with a scale")
            layer: Any = conv
            layer.__class__ = Int8Conv2d
            layer.links, layer.scale_index = (self, model.get_submodule(norm) if norm else None), index

    def input_scales(self) -> dict[str, float]:
        scales = self.log_scales.exp().tolist()
        return {name: scales[index] for name, (index, _) in self.layers.items()}

    @torch.no_grad()
    def fold(self, model: nn.Module) -> None:
        """Round the weights for good and fold BatchNorm into them, for inference only."""
        for name, (_, norm_name) in self.layers.items():
            conv: Any = model.get_submodule(name)
            norm, conv.weight.data = conv.links[1], conv.rounded_weight()
            if norm is not None:
                statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                model.set_submodule(norm_name, nn.Identity())
            conv.links, conv.folded = (self, None), True
