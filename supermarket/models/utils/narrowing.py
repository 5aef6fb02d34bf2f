"""Giving a network's layers the widths that pruning left them."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

Widths = Mapping[str, Sequence[int | None]]


def narrow(model: nn.Module, widths: Widths) -> None:
    """``widths`` maps a convolution's or BatchNorm's name to its input and output channels. ``None`` keeps them."""
    for name, (inputs, outputs) in widths.items():
        layer: Any = model.get_submodule(name)
        if isinstance(layer, nn.Conv2d):
            depthwise = layer.groups > 1 and layer.groups == layer.in_channels
            layer.in_channels, layer.out_channels = inputs or layer.in_channels, outputs or layer.out_channels
            layer.groups = layer.in_channels if depthwise else layer.groups
            layer.weight = nn.Parameter(layer.weight.data[:, : layer.in_channels // layer.groups].clone())
        else:
            layer.num_features = outputs
        for tensor in layer.state_dict(keep_vars=True).values():
            if tensor.ndim:
                tensor.data = tensor.data[:outputs].clone()
