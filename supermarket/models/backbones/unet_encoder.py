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
        self.levels = nn.ModuleList(
            nn.Sequential(
                nn.MaxPool2d(2) if level else nn.Identity(),
                Conv(finer, width, 3, activation=activation),
                Conv(width, width, 3, activation=activation),
            )
            for level, (finer, width) in enumerate(zip([3, *channels], channels, strict=False))
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        features = []
        for level in self.levels:
            x = level(x)
            features.append(x)
        return tuple(features)
