"""From NVIDIA's Ampere on, PyTorch rounds the inputs of float32 convolutions to 10 bits (TF32), unless told not to."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# The setting is the whole process's, so two threads must not interleave changing and restoring it.
_LOCK = threading.RLock()
# The value of each switch that turns TF32 off.
_OFF = {"fp32_precision": "ieee", "allow_tf32": False}


@contextmanager
def without_tf32() -> Iterator[None]:
    """Convolutions that run or are traced in this block compute in full float32 on a GPU."""
    cudnn: Any = torch.backends.cudnn
    # PyTorch 2.9 brought a new switch. The old one, and `cudnn.flags`, raise in a program that has used it.
    if hasattr(cudnn, "conv"):
        owner = cudnn.conv
        switch = "fp32_precision"
    else:
        owner = cudnn
        switch = "allow_tf32"
    with _LOCK:
        before = getattr(owner, switch)
        setattr(owner, switch, _OFF[switch])
        try:
            yield
        finally:
            setattr(owner, switch, before)
