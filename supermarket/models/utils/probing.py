"""Measuring a part's channels and strides by running it, so that no config has to state them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

PROBE_SIZE = 128


@torch.no_grad()
def probe(part: nn.Module, inputs: Any = None) -> Sequence[Tensor]:
    """Return a part's outputs for ``inputs``, by default one blank image with sides of ``PROBE_SIZE`` pixels.

    The part runs in evaluation mode, and is left in training mode.
    """
    part.eval()
    outputs = part(torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE) if inputs is None else inputs)
    part.train()
    return outputs
