"""INT8 arithmetic, simulated in floats: a convolution rounds its input and its weights to -127..127 times a scale."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

LIMIT = 127
_EPS = 1e-12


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

        # The derivative by the scale is the rounding error, in steps, and the limit where a value is clipped.
        rounded = steps.round().clamp_(-LIMIT, LIMIT)
        by_scale = rounded.sub_(where_unclipped(steps)).mul_(gradient)
        return where_unclipped(gradient), by_scale.sum().float() * scale


def weight_scales(weight: Tensor, per_channel: bool) -> Tensor:
    """Return a scale for each output channel of a convolution's weights, at which the largest weight is 127 steps.

    Without ``per_channel``, that is the largest of the whole layer, and the scales are equal.
    """
    peaks = weight.detach().abs().flatten(1).amax(1)
    if not per_channel:
        peaks = peaks.max().expand_as(peaks)
    return peaks.clamp_min(_EPS) / LIMIT


class _Links(NamedTuple):
    """The modules that an ``Int8Conv2d`` refers to. In a tuple, PyTorch does not take them for its children."""

    simulation: "Int8Simulation"
    norm: Any


class Int8Conv2d(nn.Conv2d):
    """A convolution that rounds its input and its weights to INT8 steps. ``Int8Simulation`` makes these.

    Its weights are rounded as they will be once its BatchNorm is folded in, so BatchNorm can go on training.
    """

    links: _Links
    scale_index: int
    folded = False

    def rounded_weight(self) -> Tensor:
        """Return the weights rounded to their steps, as floats. Gradients pass straight through the rounding."""
        simulation, norm = self.links
        weight = self.weight
        # Folding multiplies each channel by a gain, which changes the rounding only where channels share a scale.
        gain = weight.new_ones(len(weight), 1, 1, 1)
        if norm is not None and not simulation.per_channel:
            gain = norm.weight.detach().abs() * (norm.running_var + norm.eps).rsqrt()
            gain = gain.clamp_min(_EPS).view(-1, 1, 1, 1)
        step = weight_scales(weight * gain, simulation.per_channel).view(-1, 1, 1, 1) / gain
        rounded = (weight / step).round() * step
        return weight + (rounded - weight).detach()

    def forward(self, x: Tensor) -> Tensor:
        """Return the convolution with rounded weights. The input is rounded if the simulation ``rounds_inputs``."""
        simulation = self.links.simulation
        if simulation.rounds_inputs:
            x = _RoundInput.apply(x, simulation.log_scales[self.scale_index])
        weight = self.weight if self.folded else self.rounded_weight()
        return self._conv_forward(x, weight, self.bias)


class Int8Simulation(nn.Module):
    """Turns a model's convolutions into ``Int8Conv2d``, and holds the scales of their inputs.

    ``layers`` maps a convolution's name to the index of its input's scale and the name of its BatchNorm, if any.
    ``per_channel`` gives each output channel's weights a scale of their own.
    """

    def __init__(self, model: nn.Module, layers: Mapping[str, Sequence[Any]], per_channel: bool) -> None:
        super().__init__()
        self.layers = dict(layers)
        self.per_channel = per_channel
        self.rounds_inputs = True
        scale_count = len({index for index, _ in layers.values()})
        self.log_scales = nn.Parameter(torch.zeros(scale_count))
        for name, (index, norm_name) in layers.items():
            conv: Any = model.get_submodule(name)
            if type(conv) is not nn.Conv2d or not 0 <= index < len(self.log_scales):
                raise ValueError(f"{name} is not a convolution with a scale")
            layer: Any = conv
            layer.__class__ = Int8Conv2d
            layer.links = _Links(self, model.get_submodule(norm_name) if norm_name else None)
            layer.scale_index = index

    def input_scales(self) -> dict[str, float]:
        """Return the size of one step of each INT8 convolution's input, by the convolution's name."""
        scales = self.log_scales.exp().tolist()
        return {name: scales[index] for name, (index, _) in self.layers.items()}

    @torch.no_grad()
    def fold(self, model: nn.Module) -> None:
        """Round the weights for good and fold BatchNorm into them, for inference only."""
        for name, (_, norm_name) in self.layers.items():
            conv: Any = model.get_submodule(name)
            conv.weight.data = conv.rounded_weight()
            norm = conv.links.norm
            if norm is not None:
                statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                model.set_submodule(norm_name, nn.Identity())
            conv.links = _Links(self, None)
            conv.folded = True
