"""PyTorch as a back end of the predictors. It runs in float32, so that a checkpoint scores the same everywhere."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.config.hardware import choose_device
from supermarket.engine.tasks import training_task_of
from supermarket.models.network import Network
from supermarket.models.utils.folding import fold_norms
from supermarket.runtime.predictors.base import Predictor


def model_predictor(network: Network, checkpoint: Checkpoint, **settings: Any) -> Predictor[Any]:
    """Return a predictor that runs ``network``, which was built from ``checkpoint``, on the device where it lies.

    ``settings`` are for the predictor's constructor, and replace those that the checkpoint gives.
    """
    own_settings = {
        "class_names": checkpoint.class_names,
        "img_size": checkpoint.img_size,
        "stride": network.stride,
        "trained_on": checkpoint.trained_on,
        "origin": checkpoint.origin,
        "runs_on": f"PyTorch {torch.__version__}, float32, {next(network.parameters()).device}",
    }
    return training_task_of(checkpoint.model).predictor(network, checkpoint.conf, **own_settings | settings)


def checkpoint_predictor(path: str | PathLike[str], device: str = "auto") -> Predictor[Any]:
    """Open a checkpoint or an official YOLOv5 file as a predictor on ``device``: auto, cpu, cuda or cuda:N."""
    checkpoint = read_checkpoint(path)
    network = build_model(checkpoint, Path(path))
    fold_norms(network)
    return model_predictor(network.to(choose_device(device)), checkpoint)
