"""A simulated convolution's weights as the integers and scales that go into a file."""

from dataclasses import dataclass

import numpy as np
import torch

from supermarket.models.utils.int8 import weight_scales


@dataclass(frozen=True)
class Int8Weights:
    """A convolution's weights in INT8. A weight is its integer times its output channel's scale.

    ``integers`` is int8 ``(outputs, inputs, height, width)``, and ``scales`` is float32 ``(outputs,)``.
    ``input_scale`` is the size of one step of the convolution's input.
    """

    integers: np.ndarray
    scales: np.ndarray
    input_scale: float

    @classmethod
    def of(
        cls, weight: np.ndarray, input_scale: float, per_channel: bool, min_scales: np.ndarray | float = 0
    ) -> "Int8Weights":
        """Return float weights in INT8, with no scale below ``min_scales``, which is one number or one a channel.

        ``weight`` is already rounded and folded, so this finds the very integers that were trained.
        """
        if not per_channel:
            min_scales = np.max(min_scales)
        scales = weight_scales(torch.tensor(weight), per_channel).numpy()
        scales = np.maximum(scales, min_scales).astype(np.float32)
        integers = np.rint(weight / scales[:, None, None, None]).astype(np.int8)
        return cls(integers, scales, input_scale)
