"""Training on a CPU. mmengine assumes CUDA for distributed training, and wherever a GPU is visible."""

import os
from datetime import timedelta

import mmengine.device.utils
import torch

# The other processes wait while the first labels, calibrates or scores alone, which can take hours. NCCL's own limit
# is 10 minutes. A long one costs little, since torchrun stops all processes as soon as one fails.
_TIMEOUT_SECONDS = 24 * 3600
_VECTOR_CHANNELS = 64


def make_gradients_dense(model: torch.nn.Module) -> None:
    """Speed up ``model``'s backward pass on a CPU, by hooks that make its activations' gradients contiguous.

    A concatenation hands back slices of its gradient, on which the CPU's activation kernels take six times as long.
    They vectorise only runs of 64 channels or more.
    """

    def on_output(module: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
        if output.requires_grad and output.is_cpu and output.ndim == 4 and output.shape[1] % _VECTOR_CHANNELS != 0:
            output.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))

    for module in model.modules():
        if isinstance(module, torch.nn.SiLU | torch.nn.Hardswish | torch.nn.ReLU):
            module.register_forward_hook(on_output)


def make_runner_use(device: torch.device) -> None:
    """Make every mmengine Runner in this process use ``device``.

    The Runner has no device setting: it takes the one that mmengine found on import.
    """
    mmengine.device.utils.DEVICE = device.type
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)


def join_process_group(device: torch.device, timeout_seconds: float | None = None) -> None:
    """Join torchrun's group before the Runner does, since its ``init_dist`` always selects a GPU.

    A process waits for the others for up to ``timeout_seconds``, by default a day.
    """
    if "WORLD_SIZE" in os.environ and not torch.distributed.is_initialized():
        timeout = timedelta(seconds=timeout_seconds or _TIMEOUT_SECONDS)
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timeout)


def ddp_settings(device: torch.device) -> dict[str, object]:
    """A ``model_wrapper_cfg`` for distributed training on ``device``.

    The Runner's default names a GPU even where there is none.
    """
    return {"device_ids": [device.index] if device.type == "cuda" else None, "broadcast_buffers": False}
