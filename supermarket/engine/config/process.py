"""Readying this process for a training run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import mmengine.device.utils
import torch
from mmengine.config import Config

from supermarket.compat.cpu_training import join_process_group, make_runner_use
from supermarket.engine.config.hardware import choose_device, machine_for

logger = logging.getLogger(__name__)

_MIXED_PRECISIONS = {"cuda": "mixed float16", "cpu": "mixed bfloat16"}


def set_up_process(config: Config) -> None:
    """Give mmengine the training config's device, join torchrun's process group, and set PyTorch's threads."""
    device = choose_device(config.device)
    make_runner_use(device)
    join_process_group(device, config.env_cfg.get("dist_cfg", {}).get("timeout"))
    machine = machine_for(config.device, config.precision)
    torch.set_num_threads(machine.threads)
    stated_workers = config.train_dataloader.get("num_workers")
    logger.info(
        "Device %s, %s; processes: %d, each with %d threads and %d loader workers.",
        device,
        _MIXED_PRECISIONS[device.type] if machine.is_mixed else "float32",
        machine.world_size,
        machine.threads,
        machine.workers if stated_workers is None else stated_workers,
    )


@contextmanager
def restoring_process() -> Iterator[None]:
    """Afterwards, give the program back the settings that ``set_up_process`` and the Runner change."""
    device = mmengine.device.utils.DEVICE
    torch_threads = torch.get_num_threads()
    opencv_threads = cv2.getNumThreads()
    cudnn_benchmark = torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        mmengine.device.utils.DEVICE = device
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)
        torch.backends.cudnn.benchmark = cudnn_benchmark
