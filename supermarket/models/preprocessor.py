"""From a batch of RGB bytes to the network's input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from supermarket.compat.upstream import BaseDataPreprocessor
from supermarket.registry import MODELS


@MODELS.register_module()
class ImagePreprocessor(BaseDataPreprocessor):
    """Takes ``(batch, height, width, 3)`` RGB bytes. Their layout is already channels-last, so nothing is moved."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (255, 255, 255)) -> None:
        super().__init__(non_blocking=True)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        # Broadcasting over whole rows vectorises; over the last three values it does not.
        width = pixels.shape[2]
        rows = pixels.to(self.mean.device, non_blocking=True).flatten(2).float()
        return rows.sub_(self.mean.repeat(width)).div_(self.std.repeat(width)).view(pixels.shape).permute(0, 3, 1, 2)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        samples = data.get("data_samples")
        return {
            "inputs": self.normalise(data["inputs"]),
            "data_samples": self.cast_data(samples) if training else samples,
        }
