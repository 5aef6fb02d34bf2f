"""The classic UNet's contracting path."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from supermarket.compat.upstream import BaseModule
from supermarket.models.layers.blocks import Conv
from supermarket.registry import MODELS


@MODELS.register_module()
class UNetEncoder(BaseModule):
    """Two 3x3 convolutions for each of ``channels``, with max pooling between (Ronneberger et al., 2015)."""

    def __init__(
        self, channels: Sequence[int], activation: str = "ReLU", init_cfg: dict[str, Any] | None = None
    ) -> None:
        super().__init__(init_cfg)
        self.levels = nn.ModuleList()
        in_channels = 3
        for level, width in enumerate(channels):
            pooling = nn.Identity() if level == 0 else nn.MaxPool2d(2)
            first = Conv(in_channels, width, 3, activation=activation)
            second = Conv(width, width, 3, activation=activation)
            self.levels.append(nn.Sequential(pooling, first, second))
            in_channels = width

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return a feature map for each level, at strides 1, 2, 4 and up, for ``(batch, 3, height, width)`` images."""
        features = []
        for level in self.levels:
            x = level(x)
            features.append(x)
        return tuple(features)
