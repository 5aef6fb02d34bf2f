"""Giving a network's layers the widths that pruning left them."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

Widths = Mapping[str, Sequence[int | None]]


def narrow(model: nn.Module, widths: Widths) -> None:
    """Cut a model's layers down to their first channels, in place, so that a pruned model's weights fit it.

    ``widths`` maps a convolution's or BatchNorm's name to its input and output channels. ``None`` keeps them.
    """
    for name, (in_channels, out_channels) in widths.items():
        layer: Any = model.get_submodule(name)
        if isinstance(layer, nn.Conv2d):
            is_depthwise = layer.groups > 1 and layer.groups == layer.in_channels
            layer.in_channels = in_channels or layer.in_channels
            layer.out_channels = out_channels or layer.out_channels
            if is_depthwise:
                layer.groups = layer.in_channels
            layer.weight = nn.Parameter(layer.weight.data[:, : layer.in_channels // layer.groups].clone())
        else:
            layer.num_features = out_channels
        for tensor in layer.state_dict(keep_vars=True).values():
            if tensor.ndim > 0:  # All but BatchNorm's count of batches have the output channels first.
                tensor.data = tensor.data[:out_channels].clone()
