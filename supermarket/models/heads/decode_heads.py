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
    """Return a layer that doubles height and width. ``kind`` is ``bilinear`` or ``transposed``.

    A transposed convolution starts as bilinear upsampling (Long et al., 2015).
    """
    if kind == "bilinear":
        return nn.Upsample(scale_factor=2, mode="bilinear")
    if kind != "transposed":
        raise UserError(f"upsample must be bilinear or transposed, not {kind!r}.")
    layer = nn.ConvTranspose2d(channels, channels, kernel_size=4, stride=2, padding=1, bias=False)
    taps = torch.tensor([1, 3, 3, 1]) / 4
    layer.weight.data.copy_(torch.eye(channels)[:, :, None, None] * torch.outer(taps, taps))
    return layer


class PyramidHead(BaseDecodeHead):
    """An mmseg decode head that takes all of an encoder's feature maps. ``in_channels`` has their widths."""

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
        self.ups = nn.ModuleList()
        self.skips = nn.ModuleList()
        self.blocks = nn.ModuleList()
        coarser_widths = [*channels[1:], in_channels[-1]]
        for level, width in enumerate(channels):
            reduction = Conv(coarser_widths[level], width, activation=activation)
            self.ups.append(nn.Sequential(reduction, doubling(upsample, width)))
            self.skips.append(Conv(in_channels[level], width, activation=activation))
            convs = [Conv(2 * width, width, 3, activation=activation)]
            convs += [Conv(width, width, 3, activation=activation) for _ in range(num_convs - 1)]
            self.blocks.append(nn.Sequential(*convs))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return ``(batch, classes, height, width)`` logits, at the size of the finest feature map."""
        x = inputs[len(self.blocks)]
        for level in reversed(range(len(self.blocks))):
            doubled = self.ups[level](x)
            skip = self.skips[level](inputs[level])
            x = self.blocks[level](torch.cat([doubled, skip], dim=1))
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
        """Return ``(batch, classes, height, width)`` logits, at the size of the finest feature map."""
        x = self.skips[-1](inputs[len(self.ups)])
        for level in reversed(range(len(self.ups))):
            x = self.ups[level](x) + self.skips[level](inputs[level])
        return self.cls_seg(x)
