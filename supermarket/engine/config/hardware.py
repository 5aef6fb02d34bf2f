"""The device, precision, threads and workers that suit this machine."""

import os

import torch

from supermarket.errors import UserError
from supermarket.runtime.backends.devices import gpu_index
from supermarket.support.parallel import usable_cores

PRECISIONS = ("auto", "float32", "mixed")


def choose_device(name: str | int) -> torch.device:
    """``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``N``. Under torchrun, each process takes its own GPU."""
    text = str(name).strip().lower()
    if text == "cpu" or (text == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = gpu_index(text)
    if index >= torch.cuda.device_count():
        raise UserError(f"There is no GPU {index}: PyTorch sees {torch.cuda.device_count()}. Try --device cpu.")
    return torch.device("cuda", index)


def use_mixed_precision(precision: str, device: torch.device) -> bool:
    """``auto`` is mixed on a GPU and on CPUs with bfloat16 instructions; emulated bfloat16 is slower than float32."""
    if precision not in PRECISIONS:
        raise UserError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision == "auto":
        return device.type == "cuda" or (torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())
    return precision == "mixed"


def share_cores(device: torch.device) -> tuple[int, int]:
    """This process's compute threads and loader workers. Together they never exceed its cores.

    OpenMP threads spin while they wait, so a worker that takes one's core stalls them all.
    """
    cores = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    workers = min(8, cores - 1) if device.type == "cuda" else min(8, cores // 6)
    threads = cores - workers
    # torchrun sets OMP_NUM_THREADS to 1 for safety; anyone else who sets it means it.
    return threads if "LOCAL_WORLD_SIZE" in os.environ else min(threads, torch.get_num_threads()), workers
