"""The decoders of UNet and FCN. Each takes an encoder's feature maps, finest first, each half the one before."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from supermarket.compat.upstream import BaseDecodeHead
from supermarket.errors import UserError
from supermarket.models.layers.blocks import Conv
from supermarket.registry import MODELS


def doubling(kind: str, channels: int) -> nn.Module:
    """Twice the size. A transposed convolution starts as bilinear upsampling (Long et al., 2015)."""
    if kind == "bilinear":
        return nn.Upsample(scale_factor=2, mode="bilinear")
    if kind != "transposed":
        raise UserError(f"upsample must be bilinear or transposed, not {kind!r}.")
    layer, taps = nn.ConvTranspose2d(channels, channels, 4, 2, 1, bias=False), torch.tensor([1, 3, 3, 1]) / 4
    layer.weight.data.copy_(torch.eye(channels)[:, :, None, None] * torch.outer(taps, taps))
    return layer


class PyramidHead(BaseDecodeHead):
    """An mmseg head over all of an encoder's levels."""

    def __init__(self, in_channels: Sequence[int], channels: int, dropout_ratio: float = 0, **arguments: Any) -> None:
        levels = {"in_index": list(range(len(in_channels))), "input_transform": "multiple_select"}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "For binary segmentation")
            super().__init__(in_channels, channels, dropout_ratio=dropout_ratio, **levels, **arguments)


@MODELS.register_module()
class UNetHead(PyramidHead):
    """UNet's expanding path (Ronneberger et al., 2015), with a 1x1 reduction on each skip.

    ``channels`` has a width for each level below the coarsest, finest first. A level joins the doubled coarser one
    with its skip, each reduced to that width, and applies ``num_convs`` 3x3 convolutions.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: Sequence[int],
        num_convs: int = 1,
        upsample: str = "bilinear",
        activation: str = "ReLU",
        **arguments: Any,
    ) -> None:
        if len(channels) != len(in_channels) - 1:
            raise UserError(
                f"The encoder gives {len(in_channels)} feature maps, so decode_head.channels needs "
                f"{len(in_channels) - 1} widths, not {len(channels)}."
            )
        super().__init__(in_channels, channels[0], **arguments)
        self.ups, self.skips, self.blocks = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for width, skip, coarser in zip(channels, in_channels, [*channels[1:], in_channels[-1]], strict=False):
            self.ups.append(nn.Sequential(Conv(coarser, width, activation=activation), doubling(upsample, width)))
            self.skips.append(Conv(skip, width, activation=activation))
            inputs = [2 * width, *[width] * (num_convs - 1)]
            self.blocks.append(nn.Sequential(*(Conv(count, width, 3, activation=activation) for count in inputs)))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        x = inputs[len(self.blocks)]
        for level in reversed(range(len(self.blocks))):
            x = self.blocks[level](torch.cat([self.ups[level](x), self.skips[level](inputs[level])], dim=1))
        return self.cls_seg(x)


@MODELS.register_module()
class SkipFCNHead(PyramidHead):
    """FCN's skip architecture (Long et al., 2015): each coarser level is doubled and added to a 1x1 view of the next.

    ``upsample`` is ``bilinear``, with a 1x1 convolution, or ``transposed``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int,
        upsample: str = "bilinear",
        activation: str = "ReLU",
        **arguments: Any,
    ) -> None:
        super().__init__(in_channels, channels, **arguments)
        self.skips = nn.ModuleList(Conv(count, channels, activation=activation) for count in in_channels)
        self.ups = nn.ModuleList()
        for _ in in_channels[1:]:
            # Before doubling, the convolution has a quarter of the pixels to do.
            mixing = [Conv(channels, channels, activation=activation)] if upsample == "bilinear" else []
            self.ups.append(nn.Sequential(*mixing, doubling(upsample, channels)))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        x = self.skips[-1](inputs[len(self.ups)])
        for level in reversed(range(len(self.ups))):
            x = self.ups[level](x) + self.skips[level](inputs[level])
        return self.cls_seg(x)
