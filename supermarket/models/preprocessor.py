"""From a batch of RGB bytes to the network's input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from supermarket.compat.upstream import BaseDataPreprocessor
from supermarket.registry import MODELS


@MODELS.register_module()
class ImagePreprocessor(BaseDataPreprocessor):
    """Moves a batch of RGB bytes to the model's device and normalises it. ``mean`` and ``std`` are on the 0-255 scale.

    It takes the batch as one array, in the pixels' own layout. mmdet's and mmengine's preprocessors took four times as
    long on a CPU: about 100 ms against 22, for eight images of 640x640.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (255, 255, 255)) -> None:
        super().__init__(non_blocking=True)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return float32 ``(batch, 3, height, width)`` inputs for uint8 ``(batch, height, width, 3)`` RGB pixels.

        The result is channels-last in memory, as the pixels are.
        """
        # Broadcasting over whole rows vectorises; over the last three values it does not.
        width = pixels.shape[2]
        rows = pixels.to(self.mean.device, non_blocking=True).flatten(2).float()
        rows.sub_(self.mean.repeat(width))
        rows.div_(self.std.repeat(width))
        return rows.view(pixels.shape).permute(0, 3, 1, 2)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """Return the batch with its ``inputs`` normalised and, in training, its ``data_samples`` on the device."""
        samples = data.get("data_samples")
        return {
            "inputs": self.normalise(data["inputs"]),
            "data_samples": self.cast_data(samples) if training else samples,
        }
