"""The layers that a backbone's or neck's table can name.

All take and give ``(batch, channels, height, width)`` tensors. ``channels`` is the width of a layer's output.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.registry import LAYERS

ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "hardswish": nn.Hardswish}


def activation_class(name: str) -> Any:
    """Return the class of ``SiLU``, ``ReLU`` or ``HardSwish``, in any case. Raises a ``UserError`` for another name."""
    if str(name).lower() not in ACTIVATIONS:
        raise UserError(f"The activation must be SiLU, ReLU or HardSwish, not {name!r}.")
    return ACTIVATIONS[name.lower()]


@LAYERS.register_module()
class Conv(nn.Module):
    """Convolution, BatchNorm and activation. The output is the input's size over ``stride``."""

    def __init__(
        self, in_channels: int, channels: int, kernel_size: int = 1, stride: int = 1, activation: str = "SiLU"
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
        # Official weights were trained with this epsilon.
        self.norm: nn.Module = nn.BatchNorm2d(channels, eps=1e-3)
        self.activation: Any = activation_class(activation)(inplace=activation.lower() == "relu")

    def forward(self, x: Tensor) -> Tensor:
        """Return ``(batch, channels, height / stride, width / stride)`` features."""
        return self.activation(self.norm(self.conv(x)))

    def fold_norm(self) -> None:
        """Fold BatchNorm into the convolution, for inference only."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()
        self.activation.inplace = True


@LAYERS.register_module()
class Focus(nn.Module):
    """Halves the size by moving each 2x2 block of pixels into channels, then convolves."""

    # (row, column) within a block, in the order of the channels that they fill.
    OFFSETS = ((0, 0), (1, 0), (0, 1), (1, 1))

    def __init__(self, in_channels: int, channels: int, kernel_size: int = 3, activation: str = "SiLU") -> None:
        super().__init__()
        self.conv = Conv(4 * in_channels, channels, kernel_size, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        """Return ``(batch, channels, height / 2, width / 2)`` features."""
        return self.conv(torch.cat([x[:, :, row::2, column::2] for row, column in self.OFFSETS], dim=1))

    @classmethod
    def kernel_from_strided(cls, weight: Tensor) -> Tensor:
        """Return the ``(n, 4c, k, k)`` kernel with which Focus equals an ``(n, c, 2k, 2k)`` convolution of stride 2."""
        return torch.cat([weight[:, :, row::2, column::2] for row, column in cls.OFFSETS], dim=1)

    @classmethod
    def kernel_to_strided(cls, weight: Tensor) -> Tensor:
        """Return the ``(n, c, 2k, 2k)`` kernel of stride 2 that equals Focus with this ``(n, 4c, k, k)`` one."""
        count, channels, height, width = weight.shape
        strided = weight.new_empty(count, channels // 4, 2 * height, 2 * width)
        for (row, column), part in zip(cls.OFFSETS, weight.chunk(4, dim=1), strict=True):
            strided[:, :, row::2, column::2] = part
        return strided


@LAYERS.register_module()
class Bottleneck(nn.Module):
    """A 1x1 convolution to ``expansion`` times ``channels``, and then a 3x3 convolution.

    With ``shortcut``, the input is added to the result if both have the same width.
    """

    def __init__(
        self, in_channels: int, channels: int, shortcut: bool = True, expansion: float = 0.5, activation: str = "SiLU"
    ) -> None:
        super().__init__()
        hidden = int(channels * expansion)
        self.pointwise = Conv(in_channels, hidden, activation=activation)
        self.spatial = Conv(hidden, channels, 3, activation=activation)
        self.shortcut = shortcut and in_channels == channels

    def forward(self, x: Tensor) -> Tensor:
        """Return ``(batch, channels, height, width)`` features, of the input's height and width."""
        y = self.spatial(self.pointwise(x))
        return x + y if self.shortcut else y


@LAYERS.register_module()
class C3(nn.Module):
    """A cross-stage partial block (Wang et al., 2019): half the width passes through bottlenecks, half around them."""

    def __init__(
        self, in_channels: int, channels: int, repeats: int = 1, shortcut: bool = True, activation: str = "SiLU"
    ) -> None:
        super().__init__()
        hidden = channels // 2
        self.reduce = Conv(in_channels, hidden, activation=activation)
        self.blocks = nn.Sequential(*(Bottleneck(hidden, hidden, shortcut, 1, activation) for _ in range(repeats)))
        self.bypass = Conv(in_channels, hidden, activation=activation)
        self.merge = Conv(2 * hidden, channels, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        """Return ``(batch, channels, height, width)`` features, of the input's height and width."""
        return self.merge(torch.cat([self.blocks(self.reduce(x)), self.bypass(x)], dim=1))


@LAYERS.register_module()
class SPP(nn.Module):
    """Spatial pyramid pooling (He et al., 2014) with pools side by side."""

    def __init__(
        self, in_channels: int, channels: int, kernel_sizes: Sequence[int] = (5, 9, 13), activation: str = "SiLU"
    ) -> None:
        super().__init__()
        hidden = in_channels // 2
        self.reduce = Conv(in_channels, hidden, activation=activation)
        self.pools = nn.ModuleList(nn.MaxPool2d(size, 1, size // 2) for size in kernel_sizes)
        self.merge = Conv(hidden * (len(kernel_sizes) + 1), channels, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        """Return ``(batch, channels, height, width)`` features, of the input's height and width."""
        x = self.reduce(x)
        return self.merge(torch.cat([x, *(pool(x) for pool in self.pools)], dim=1))


@LAYERS.register_module()
class SPPF(SPP):
    """Three small pools in a row, which give what SPP's pools of 5, 9 and 13 do for less work."""

    def __init__(self, in_channels: int, channels: int, kernel_size: int = 5, activation: str = "SiLU") -> None:
        super().__init__(in_channels, channels, (kernel_size,) * 3, activation)

    @override
    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.reduce(x)]
        for pool in self.pools:
            pyramid.append(pool(pyramid[-1]))
        return self.merge(torch.cat(pyramid, dim=1))


@LAYERS.register_module()
class Upsample(nn.Upsample):
    """Enlarges height and width by ``scale_factor``, with one of PyTorch's modes of interpolation."""

    def __init__(self, scale_factor: int = 2, mode: str = "nearest") -> None:
        super().__init__(scale_factor=scale_factor, mode=mode)


@LAYERS.register_module()
class Concat(nn.Module):
    """Joins the outputs that a row lists as its ``inputs``."""

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return tensors of one height and width joined along their channels."""
        return torch.cat(inputs, dim=1)
