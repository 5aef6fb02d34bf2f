"""The device, precision, threads and workers that suit this machine."""

import os
from dataclasses import dataclass

import torch
from mmengine.dist import get_world_size, is_distributed

from supermarket.errors import UserError
from supermarket.runtime.backends.devices import gpu_index
from supermarket.support.parallel import usable_cores

PRECISIONS = ("auto", "float32", "mixed")


@dataclass(frozen=True)
class Machine:
    """How one process of a run uses the machine.

    ``is_mixed`` means mixed precision. ``threads`` compute, ``workers`` load data, and ``world_size`` counts the
    processes that torchrun has started.
    """

    device: torch.device
    is_mixed: bool
    threads: int
    workers: int
    is_distributed: bool = False
    world_size: int = 1


def machine_for(device_name: str | int, precision: str) -> Machine:
    """Return how a config with this ``device`` and ``precision`` runs here. Nothing is set."""
    device = choose_device(device_name)
    threads, workers = share_cores(device)
    return Machine(device, use_mixed_precision(precision, device), threads, workers, is_distributed(), get_world_size())


def choose_device(name: str | int) -> torch.device:
    """Return the device named ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``N``. Raises a ``UserError`` if it is absent.

    Under torchrun, each process takes its own GPU.
    """
    text = str(name).strip().lower()
    if text == "cpu" or (text == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = gpu_index(text)
    if index >= torch.cuda.device_count():
        raise UserError(f"There is no GPU {index}: PyTorch sees {torch.cuda.device_count()}. Try --device cpu.")
    return torch.device("cuda", index)


def use_mixed_precision(precision: str, device: torch.device) -> bool:
    """Return whether a config's ``precision`` means mixed precision on ``device``.

    ``auto`` does on a GPU and on CPUs with bfloat16 instructions. Emulated bfloat16 is slower than float32.
    """
    if precision not in PRECISIONS:
        raise UserError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision == "auto":
        return device.type == "cuda" or (torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())
    return precision == "mixed"


def share_cores(device: torch.device) -> tuple[int, int]:
    """Return this process's numbers of compute threads and of loader workers, which together fit its cores.

    OpenMP threads spin while they wait, so a worker that takes one's core stalls them all.
    """
    cores = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    workers = min(8, cores - 1) if device.type == "cuda" else min(8, cores // 6)
    threads = cores - workers
    # torchrun sets OMP_NUM_THREADS to 1 for safety; anyone else who sets it means it.
    if "LOCAL_WORLD_SIZE" not in os.environ:
        threads = min(threads, torch.get_num_threads())
    return threads, workers
