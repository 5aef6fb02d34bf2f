"""A simulated convolution's weights as the integers and scales that go into a file."""

from dataclasses import dataclass

import numpy as np
import torch

from supermarket.models.utils.int8 import weight_scales


@dataclass(frozen=True)
class Int8Weights:
    """A value is an integer times its scale. ``scales`` has one for each output channel."""

    integers: np.ndarray
    scales: np.ndarray
    input_scale: float

    @classmethod
    def of(
        cls, weight: np.ndarray, input_scale: float, per_channel: bool, least_scales: np.ndarray | float = 0
    ) -> "Int8Weights":
        """``weight`` is already rounded and folded, so this finds the very integers that were trained."""
        least = least_scales if per_channel else np.max(least_scales)
        scales = np.maximum(weight_scales(torch.tensor(weight), per_channel).numpy(), least).astype(np.float32)
        return cls(np.rint(weight / scales[:, None, None, None]).astype(np.int8), scales, input_scale)
